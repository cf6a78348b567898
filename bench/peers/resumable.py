"""A rank of a DDP job over Gloo that resumes from its checkpoint. Launchers run this as a script.

The checkpoint is the quickest kind that survives a killed process: one file from torch.save,
renamed into place on every step, never synced, and mapped from the page cache to be loaded.
"""

import os
import sys
from datetime import timedelta
from itertools import count
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.rendezvous import rendezvous
from torch.nn.parallel import DistributedDataParallel

from bench.events import record
from bench.peers.trainer import Trainer
from bench.presets import PRESETS

CHECKPOINT = Path("checkpoint.pt")


def join(attempt: int) -> None:
    # Without a prefix, Gloo finds the addresses of the last attempt's dead ranks in the store.
    store, rank, ranks = next(rendezvous("env://"))
    store = dist.PrefixStore(f"attempt-{attempt}", store)  # type: ignore[attr-defined]
    dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
    record("rank_started", rank=rank, pid=os.getpid())


def save(trainer: Trainer, step: int) -> None:
    draft = CHECKPOINT.with_suffix(".draft")
    torch.save({"step": step, **trainer.state_dict()}, draft)
    draft.replace(CHECKPOINT)


def restore(trainer: Trainer) -> int:
    if not CHECKPOINT.exists():
        return 0
    state = torch.load(CHECKPOINT, mmap=True)
    trainer.load_state_dict(state)
    return int(state["step"])


def train(trainer: Trainer, attempt: int, patience: timedelta | None = None) -> None:
    """A collective fails after `patience`, from the second step on."""
    torch.serialization.set_crc32_options(False)
    join(attempt)
    rank, ranks = dist.get_rank(), dist.get_world_size()
    restored = restore(trainer)
    if restored and rank == 0:
        record("restored", step=restored)
    # The ranks hold equal weights already, from the seed or from the checkpoint.
    model = DistributedDataParallel(trainer.model, init_sync=False, gradient_as_bucket_view=True)
    for step in count(restored + 1):
        loss = trainer.step(trainer.batch(step).chunk(ranks)[rank], model)
        if patience and step == restored + 1:
            dist.group.WORLD.set_timeout(patience)  # type: ignore[union-attr]
        if rank == 0:
            save(trainer, step)
            record("step", step=step, loss=loss)


if __name__ == "__main__":
    train(Trainer(PRESETS[sys.argv[1]]), int(os.environ["TORCHELASTIC_RESTART_COUNT"]))
