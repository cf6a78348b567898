"""A Lightning callback that puts a Trainer's state in a Job."""

import contextlib
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from backstay.job import Job


class Checkpoint(Callback):
    """Each optimizer step is a step of the job. Keywords are further state, as a Job takes it."""

    def __init__(self, **state: Any) -> None:
        self._state = state
        self._phase = contextlib.ExitStack()

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # By the wrapper, which says who holds the weights alike.
        self.job = Job(
            model=trainer.strategy.model,
            optimizers=list(trainer.optimizers),
            schedulers=[config.scheduler for config in trainer.lr_scheduler_configs],
            precision=trainer.precision_plugin,
            callbacks={each.state_key: each for each in trainer.callbacks if each is not self},  # type: ignore[attr-defined]
            datamodule=trainer.datamodule,  # type: ignore[attr-defined]
            loop=trainer.fit_loop,
            **self._state,
        )
        self._global_step = trainer.global_step

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Opening the data loaders has drawn from them.
        self.job.reset_random_states()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._end_step(trainer, last=False)
        # Otherwise a resumed Trainer would go on with the last epoch's spent loader and counters.
        loop = trainer.fit_loop
        if loop.restarting:
            for each in (loop, loop.epoch_loop, loop.epoch_loop.val_loop):
                each.on_iteration_done()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **__: Any
    ) -> None:
        # An epoch's last step ends after the epoch's own work, which a resumed Trainer would skip.
        if not trainer.is_last_batch:
            self._end_step(trainer, last=0 <= trainer.max_steps <= trainer.global_step)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._end_step(trainer, last=True)

    def _end_step(self, trainer: Trainer, last: bool) -> None:
        # Gradients are not saved, so a batch that only accumulates them is no place to resume.
        if trainer.global_step != self._global_step:
            self._global_step = trainer.global_step
            self.job.step(last=last)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit":
            self._phase.enter_context(self.job.phase("validation"))

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._phase.close()

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.job.close()
