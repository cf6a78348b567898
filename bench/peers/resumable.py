"""A rank of a DDP job over Gloo that resumes from its checkpoint. Launchers run this as a script.

The checkpoint is the quickest kind that survives a killed process: one file from torch.save,
renamed into place, never synced, and mapped from the page cache to be loaded.
"""

import argparse
import os
from datetime import timedelta
from importlib import import_module
from itertools import count
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.rendezvous import rendezvous
from torch.nn.parallel import DistributedDataParallel

from bench.events import record
from bench.peers.trainer import Trainer
from bench.presets import MODELS

CHECKPOINT = Path("checkpoint.pt")


def join(attempt: int) -> None:
    # Without a prefix, Gloo finds the addresses of the last attempt's dead ranks in the store.
    store, rank, ranks = next(rendezvous("env://"))
    store = dist.PrefixStore(f"attempt-{attempt}", store)  # type: ignore[attr-defined]
    dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
    record("rank_started", rank=rank, pid=os.getpid())


class Checkpoints:
    """`every` is in steps, and 0 for never."""

    def __init__(self, every: int) -> None:
        self.every = every

    def save(self, trainer: Trainer, step: int) -> None:
        if dist.get_rank() == 0:
            draft = CHECKPOINT.with_suffix(".draft")
            torch.save({"step": step, **trainer.state_dict()}, draft)
            draft.replace(CHECKPOINT)

    def restore(self, trainer: Trainer) -> int:
        if not CHECKPOINT.exists():
            return 0
        state = torch.load(CHECKPOINT, mmap=True)
        trainer.load_state_dict(state)
        return int(state["step"])


def train(
    trainer: Trainer, attempt: int, checkpoints: Checkpoints, patience: timedelta | None = None
) -> None:
    """A collective fails after `patience`, from the second step on."""
    torch.serialization.set_crc32_options(False)
    join(attempt)
    rank, ranks = dist.get_rank(), dist.get_world_size()
    restored = checkpoints.restore(trainer)
    if restored and rank == 0:
        record("restored", step=restored)
    # The ranks hold equal weights already, from the seed or from the checkpoint.
    model = DistributedDataParallel(trainer.model, init_sync=False, gradient_as_bucket_view=True)
    for step in count(restored + 1):
        loss = trainer.step(trainer.batch(step).chunk(ranks)[rank], model)
        if patience and step == restored + 1:
            dist.group.WORLD.set_timeout(patience)  # type: ignore[union-attr]
        if checkpoints.every and step % checkpoints.every == 0:
            checkpoints.save(trainer, step)
        if rank == 0:
            record("step", step=step, loss=loss)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--dcp", action="store_true")
    arguments = parser.parse_args()
    # Only then, since importing DCP is part of a restart.
    kind = import_module("bench.peers.resumable_dcp").AsyncSaves if arguments.dcp else Checkpoints
    attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    train(Trainer(MODELS[arguments.model]), attempt, kind(arguments.every))


if __name__ == "__main__":
    main()
