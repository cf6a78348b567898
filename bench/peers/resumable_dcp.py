"""The resumable job's checkpoints by DCP's async_save, with a reused stager and a cached plan."""

import shutil
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch.distributed.checkpoint import state_dict_loader, state_dict_saver
from torch.distributed.checkpoint.default_planner import DefaultSavePlanner
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict

from bench.peers.resumable import Checkpoints
from bench.peers.trainer import Trainer


def committed() -> list[int]:
    return sorted(int(path.parent.name) for path in Path("saved").glob("*/.metadata"))


class AsyncSaves(Checkpoints):
    def __init__(self, every: int) -> None:
        super().__init__(every)
        self._stager = DefaultStager(StagingOptions(False, False, False, False))
        self._planner = DefaultSavePlanner(enable_plan_caching=True)
        self._pending: Future[Any] | None = None

    def save(self, trainer: Trainer, step: int) -> None:
        if self._pending:
            self._pending.result()
        for old in committed()[:-1] if dist.get_rank() == 0 else []:
            shutil.rmtree(f"saved/{old}")
        pending = state_dict_saver.async_save(
            trainer.state_dict(),
            checkpoint_id=f"saved/{step}",
            planner=self._planner,
            process_group=self._group,
            async_stager=self._stager,
        )
        assert isinstance(pending, Future)
        self._pending = pending

    def restore(self, trainer: Trainer) -> int:
        # Its collectives run beside training's.
        self._group: Any = dist.new_group()
        if not (steps := committed()):
            return 0
        # It creates the state that is then loaded in place.
        get_optimizer_state_dict(trainer.model, trainer.optimizer)
        state_dict_loader.load(trainer.state_dict(), checkpoint_id=f"saved/{steps[-1]}")
        return steps[-1]
