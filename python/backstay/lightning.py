"""A Lightning callback that puts a Trainer's state in a Job."""

import contextlib
import signal
import threading
from typing import Any

from lightning.fabric.utilities.data import _set_sampler_epoch
from lightning.pytorch import Callback, LightningModule, Trainer

from backstay._objects import Accessors, RandomStates
from backstay.job import Job


def _open_loaders(trainer: Trainer) -> Any:
    loop: Any = trainer.fit_loop
    for loader in loop._combined_loader.flattened:
        _set_sampler_epoch(loader, trainer.current_epoch)
    return iter(loop._data_fetcher)


class Checkpoint(Callback):
    """Each optimizer step is a step of the job. Keywords are further state, as a Job takes it."""

    def __init__(self, **state: Any) -> None:
        self._state = state
        self._phase = contextlib.ExitStack()
        # As the epoch began, for a loader that has no state and must be read again.
        self._epoch_random: dict[str, Any] | None = None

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
            trainer=Accessors(
                lambda: self._own_state(trainer), lambda own: self._load(trainer, own)
            ),
            **self._state,
        )
        self._global_step = trainer.global_step

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning's own handler would have the process exit with 0, as if it had finished.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, lambda *_: self.job.stop())
        loop = trainer.fit_loop
        if loop.restarted_mid_epoch and self._epoch_random is not None:
            RandomStates().load_state_dict(self._epoch_random)
            batches = _open_loaders(trainer)
            for _ in range(loop.epoch_loop.batch_progress.current.ready):
                next(batches)
            batches.fetched = 0
        # Opening the data loaders has drawn from them.
        self.job.reset_random_states()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._end_step(trainer, last=False)
        # Otherwise a resumed Trainer would go on with the last epoch's spent loader and counters.
        loop = trainer.fit_loop
        if loop.restarting:
            for each in (loop, loop.epoch_loop, loop.epoch_loop.val_loop):
                each.on_iteration_done()
        if loop._combined_loader is not None and not loop._combined_loader._state_dicts():
            self._epoch_random = RandomStates().state_dict()
            # Lightning opens each later epoch's next, but has opened the first's already.
            if trainer.current_epoch == 0:
                _open_loaders(trainer)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **__: Any
    ) -> None:
        # An epoch's last step ends after the epoch's own work, which a resumed Trainer would skip.
        if not trainer.is_last_batch:
            self._end_step(trainer, last=0 <= trainer.max_steps <= trainer.global_step)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._end_step(trainer, last=True)

    def _own_state(self, trainer: Trainer) -> dict[str, Any]:
        return {"should_stop": bool(trainer.should_stop), "epoch_random": self._epoch_random}

    def _load(self, trainer: Trainer, own: dict[str, Any]) -> None:
        trainer.should_stop, self._epoch_random = own["should_stop"], own["epoch_random"]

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
