"""Trains on one rank and, from a given step on, calls DCP's async_save after every step."""

import argparse
import resource
import time
from concurrent.futures import Future
from itertools import count
from typing import Any

import torch.distributed as dist
from torch.distributed.checkpoint.default_planner import DefaultSavePlanner
from torch.distributed.checkpoint.filesystem import FileSystemWriter
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType, async_save

from bench.events import record
from bench.peers.trainer import Trainer
from bench.presets import PRESETS


class Saver:
    def __init__(self, writer: AsyncCheckpointerType) -> None:
        # Staging in the background would only move the wait: the next update must not overtake
        # the copy, and the copy takes its cores from the forward pass.
        options = StagingOptions(
            use_pinned_memory=False,
            use_shared_memory=writer is AsyncCheckpointerType.PROCESS,
            use_async_staging=False,
            use_non_blocking_copy=False,
        )
        self._writer = writer
        self._stager = DefaultStager(options)
        self._planner = DefaultSavePlanner(enable_plan_caching=True)
        self._pending: Future[Any] | None = None

    def save(self, state: dict[str, Any]) -> float:
        """Waits until the staging buffers are free, and returns the time in async_save alone."""
        if self._pending:
            self._pending.result()
        storage = FileSystemWriter("checkpoint", overwrite=True)
        began = time.perf_counter()
        pending = async_save(
            state,
            storage_writer=storage,
            planner=self._planner,
            async_stager=self._stager,
            async_checkpointer_type=self._writer,
        )
        blocked = time.perf_counter() - began
        assert isinstance(pending, Future)
        self._pending = pending
        return blocked


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=PRESETS)
    parser.add_argument("--writer", type=AsyncCheckpointerType, required=True)
    parser.add_argument("--first-save", type=int, required=True)
    arguments = parser.parse_args()

    # Each tensor in shared memory holds descriptors.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    store = dist.HashStore()  # type: ignore[attr-defined]
    dist.init_process_group("gloo", store=store, rank=0, world_size=1)
    trainer = Trainer(PRESETS[arguments.preset])
    saver = Saver(arguments.writer)
    for step in count(1):
        loss = trainer.step(trainer.batch(step))
        blocked = saver.save(trainer.state_dict()) if step >= arguments.first_save else None
        record("step", step=step, loss=loss, snapshot_seconds=blocked)


if __name__ == "__main__":
    main()
