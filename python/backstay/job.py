"""A training loop's connection to Backstay."""

import atexit
import contextlib
import ctypes
import logging
import math
import os
import sys
from collections.abc import Iterator
from typing import Any, SupportsFloat

import torch

from backstay import _ddp, _peers
from backstay._capture import Capture
from backstay._errors import StateError, list_names
from backstay._native import lib, result_of
from backstay._objects import RandomStates
from backstay._plan import bytes_of, dense
from backstay._restore import is_restorable
from backstay._shards import local_part
from backstay._snapshots import Snapshots
from backstay._watch import Watch

_STEPS_BETWEEN_COMPARISONS = 100
_RANDOM = "backstay.random"
_INJECTED_NAN = 1


def _open(rank: int, ranks: int) -> int:
    is_launched = "BACKSTAY_AGENT_FD" in os.environ
    launch = None if is_launched or ranks == 1 else _peers.launch_id().encode()
    words = [sys.argv[0] if sys.argv[0] not in ("", "-c", "-") else "python", *sys.argv[1:]]
    spec = getattr(sys.modules["__main__"], "__spec__", None)
    if spec is not None:
        # The default name is the file's without its suffix.
        words[0] = spec.name.removesuffix(".__main__") + ".py"
    command = (ctypes.c_char_p * (len(words) + 1))(*map(os.fsencode, words), None)
    return result_of(lib.backstay_job_open, rank, ranks, launch, command)


class Job:
    """Saves and restores its keywords' state, with the random states of Python, NumPy and PyTorch.

    Each keyword holds a tensor, a dict, or an object with `state_dict` and `load_state_dict`. Every
    rank makes one Job, after its model is wrapped. If the job has a checkpoint, it is loaded here.
    """

    completed_steps: int

    def __init__(self, **state: Any) -> None:
        rank, ranks = _peers.position()
        self._job = _open(rank, ranks)
        self._pid = os.getpid()
        self._random = RandomStates()
        # Within `steps`, that of the present step, or NaN.
        self._loss: float | None = None
        # The newest step, if it has no snapshot, and the signs that its tensors are as they were.
        self._unsaved: tuple[Capture, list[int], list[torch.Tensor]] | None = None
        # The step at which a loop was left, if its state is waiting in a slot.
        self._drafted: int | None = None
        self._updates = 0
        try:
            with self._refusing():
                self._join(state, rank, ranks)
        except BaseException:
            lib.backstay_job_close(self._job)
            raise
        self._watch = Watch(self._job)
        atexit.register(self._at_exit)

    def _join(self, state: dict[str, Any], rank: int, ranks: int) -> None:
        for name, value in state.items():
            if not is_restorable(value):
                raise StateError(f"{name} can't be restored in place. Put it in a dict")
        wrappers = _ddp.wrappers(state.values()) if ranks > 1 else []
        state = {**state, _RANDOM: self._random}
        self._snapshots = Snapshots(self._job, state, rank, ranks, wrappers)
        for wrapper in wrappers:
            _ddp.fix_buckets(wrapper)
        for optimizer in self._snapshots.roots.optimizers:
            optimizer.register_step_pre_hook(self._note_update)
        step, slot = ctypes.c_int64(), ctypes.c_void_p()
        layout = self._snapshots.plan.layout.handle
        lib.backstay_job_join(self._job, layout, ctypes.byref(step), ctypes.byref(slot))
        self.completed_steps = self._newest_snapshot = step.value
        self._snapshots.restore(slot.value)

    def steps(self, last: int) -> Iterator[int]:
        """Yields the steps up to `last` that are not done, counting from 1.

        When the loop ends, its last step is in the persistent tier.
        """
        if self.completed_steps >= last:
            lib.backstay_job_finish(self._handle(), self.completed_steps)
        self.reset_random_states()
        if self.completed_steps == last:
            self._random.loaded = None
        while self.completed_steps < last:
            step, before = self.completed_steps + 1, self._changes()
            self._loss = math.nan
            try:
                yield step
            except GeneratorExit:
                self._leave_loop(step, self._changes() != before)
                raise
            if self.completed_steps < step:
                self._end_step(self._loss, step == last)
        self._loss = None

    def step(self, loss: SupportsFloat | None = None, *, last: bool = False) -> None:
        """Ends a step. All ranks must agree on `last`, which saves it to the persistent tier.

        Within `steps`, which ends each step itself, it only notes the loss, unless `last` is given.
        """
        if isinstance(loss, torch.Tensor):
            loss = loss.detach()
        number = math.nan if loss is None else float(loss)
        if self._loss is not None and not last:
            self._loss = number
        else:
            self._end_step(number, last)

    def stop(self) -> None:
        """Has the whole job save a step and stop, as SIGTERM does unless the script handles it."""
        lib.backstay_job_stop(self._handle())

    def _leave_loop(self, step: int, has_trained: bool) -> None:
        """By `break` or by an exception. Only a clean exit will show which, and so publish this."""
        self._loss = None
        is_over = not self._job or os.getpid() != self._pid or self.completed_steps == step
        newest = step if has_trained else step - 1
        if not is_over and newest > self._newest_snapshot:
            with contextlib.suppress(Exception):
                self._snapshots.draft(newest)
                self._drafted = newest

    def _end_step(self, loss: float, last: bool) -> None:
        job, step = self._handle(), self.completed_steps + 1
        self._random.loaded = self._unsaved = self._drafted = None
        with self._refusing():
            if step == 1 or step % _STEPS_BETWEEN_COMPARISONS == 0 or last:
                self._compare_replicas(step)
            if last or lib.backstay_job_due(job, step):
                self._snapshots.take(step, last)
                self._newest_snapshot = step
            elif self._loss is None:
                self._unsaved = self._snapshots.capture(), self._changes(), self._first_bytes()
        self.completed_steps = step
        self._watch.begin_step()
        corruption = ctypes.c_int32()
        lib.backstay_job_end_step(job, step, loss, ctypes.byref(corruption))
        if last:
            lib.backstay_job_finish(job, step)
        elif corruption:
            self._corrupt(corruption.value)

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Work within a step, such as an evaluation, that has a timeout of its own."""
        lib.backstay_job_phase(self._handle(), name.encode())
        try:
            yield
        finally:
            lib.backstay_job_phase(self._job, None)

    def reset_random_states(self) -> None:
        """Undoes what has been drawn since a restore. It does nothing once a step has ended."""
        if self._random.loaded is not None:
            self._random.load_state_dict(self._random.loaded)

    def close(self) -> None:
        """Leaves the job, with its newest step saved. A script that exits needn't call it."""
        if not self._job or os.getpid() != self._pid:
            return
        atexit.unregister(self._at_exit)
        try:
            self._save_newest_step()
            self._snapshots.settle()
        finally:
            self._watch.close()
            job, self._job = self._job, 0
            lib.backstay_job_close(job)

    def _save_newest_step(self) -> None:
        if self._drafted is not None:
            self._snapshots.publish_draft()
        elif self._unsaved is not None:
            capture, changes, first_bytes = self._unsaved
            if changes == self._changes() and all(
                map(torch.equal, first_bytes, self._first_bytes())
            ):
                self._snapshots.take(self.completed_steps, True, capture)
            else:
                logging.getLogger("backstay").warning(
                    f"the state has changed since step {self.completed_steps} ended, so step "
                    f"{self._newest_snapshot} is the one saved. End with job.step(last=True)"
                )

    def _at_exit(self) -> None:
        if not hasattr(sys, "last_value") or hasattr(sys, "ps1"):
            self.close()

    def _handle(self) -> int:
        if not self._job or os.getpid() != self._pid:
            raise StateError("this Job is closed, or belongs to another process")
        return self._job

    @contextlib.contextmanager
    def _refusing(self) -> Iterator[None]:
        """No restart would help, so the whole job ends."""
        try:
            yield
        except StateError as error:
            if "BACKSTAY_AGENT_FD" in os.environ:
                lib.backstay_job_fail(self._job, str(error).encode(), True)
            raise

    def _note_update(self, *_: Any) -> None:
        self._updates += 1

    def _changes(self) -> list[int]:
        if self._snapshots.roots.optimizers:
            return [self._updates]
        tensors = map(local_part, self._snapshots.sample)
        return [each._version for each in tensors if not each.is_inference()]

    def _first_bytes(self) -> list[torch.Tensor]:
        return [bytes_of(dense(each))[:256].clone() for each in self._snapshots.sample]

    def _compare_replicas(self, step: int) -> None:
        weights = [share for share in self._snapshots.weights if share.groups]
        found = weights and _peers.compare_weights(weights, self._snapshots.capture().tensors)
        if found and step == 1:
            raise StateError(f"ranks that should hold these alike don't: {list_names(found[0])}")
        if found:
            reason = f"had other values than its replicas at step {step} in {list_names(found[0])}"
            lib.backstay_job_reject(self._job, step, found[1], reason.encode())

    def _corrupt(self, kind: int) -> None:
        """An injected fault."""
        self._snapshots.settle()
        tensors = self._snapshots.capture().tensors
        for share in self._snapshots.weights[:1]:
            weight = dense(tensors[share.path])
            if kind == _INJECTED_NAN:
                weight.fill_(math.nan)
            else:
                bytes_of(weight)[1:2] ^= 0x40
