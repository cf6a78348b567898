"""Saving and loading state with no job."""

import atexit
import collections
import contextlib
import gc
import itertools
import json
import operator
import os
import sys
import threading
from collections.abc import Collection, Iterator, Mapping, MutableMapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import torch
import torch.distributed as dist

from backstay import _values
from backstay._capture import Capture, Roots
from backstay._errors import BackstayError, StateError, list_names
from backstay._native import lib, result_of
from backstay._plan import Plan, shares_of, values_share
from backstay._restore import Restorer, assemble, tensor_paths
from backstay._scribe import Draft, Location, Reader, location_of, writer
from backstay._shards import PLAIN_TENSORS, Traits, describe

_MOST_DRAFTS = 2


def _position(collective: bool) -> tuple[int, int]:
    together = collective and dist.is_initialized()
    return (dist.get_rank(), dist.get_world_size()) if together else (0, 1)


class _Team:
    """The ranks of one save. They speak through the store, so no collective is out of turn."""

    def __init__(self, store: Any, rank: int, ranks: int) -> None:
        self._store, self.rank, self.ranks = store, rank, ranks

    def attempt(self, key: str, work: Any) -> Any:
        """Does the work, and tells the others its result or its error."""
        try:
            result = work()
        except Exception as error:
            if self.ranks > 1:
                self._store.set(key, json.dumps([None, f"rank {self.rank}: {error}"]))
            raise
        if self.ranks > 1:
            self._store.set(key, json.dumps([result, None]))
        return result

    def outcome(self, key: str) -> Any:
        result, error = json.loads(self._store.get(key))
        if error is not None:
            raise BackstayError(f"the save failed on {error}")
        return result

    def save(self, path: bytes, draft: Draft) -> None:
        if self.rank > 0:
            save = self.outcome("begin")
            self.attempt(str(self.rank), lambda: draft.write(path, save, self.rank, self.ranks))
            self.outcome("commit")
            self._store.set(f"left {self.rank}", "")
            return
        save = self.attempt("begin", lambda: result_of(lib.backstay_save_begin, writer(), path))

        def write_and_commit() -> None:
            draft.write(path, save, 0, self.ranks)
            for rank in range(1, self.ranks):
                self.outcome(str(rank))
            lib.backstay_save_commit(writer(), path, save, self.ranks)

        self.attempt("commit", write_and_commit)
        if self.ranks > 1:
            # The store may be this process's, and must outlive the others' questions.
            left = [f"left {rank}" for rank in range(1, self.ranks)]
            self._store.wait(left)
            for key in ("begin", "commit", *map(str, range(1, self.ranks)), *left):
                self._store.delete_key(key)


class _Save(Future[None]):
    """One that fails is not forgotten just because nobody looks."""

    was_seen = False

    def result(self, timeout: float | None = None) -> None:
        self.exception(timeout)
        super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        self.was_seen = True
        return error


class _Saver:
    """A process's saves, in order. Their memory is used again while the state keeps its shape."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self._turn = threading.Lock()
        self._thread = ThreadPoolExecutor(1, "backstay-save")
        self._signature: list[object] = [None]
        self._drafts: collections.deque[tuple[Draft, Future[None]]] = collections.deque()
        self._numbers = itertools.count()
        self._failed: list[tuple[_Save, Exception]] = []

    def _prepare(self, capture: Capture, room: int, rank: int, ranks: int) -> None:
        def signature() -> Iterator[object]:
            yield room, rank, ranks, len(capture.tensors)
            traits = capture.traits
            for path, leaf in capture.tensors.items():
                if type(leaf) in PLAIN_TENSORS:
                    yield path, leaf.shape, leaf.dtype, leaf.layout, traits.get(id(leaf))
                else:
                    yield describe(path, leaf, Traits(), rank, ranks)

        # Item by item, since keeping so many new objects would wake the garbage collector.
        if not all(map(operator.eq, signature(), self._signature)):
            shares = [each for each in shares_of(capture, rank, ranks) if not each.is_spare]
            self._plan = Plan([*shares, values_share(room, rank)])
            self._values = torch.zeros(room, dtype=torch.uint8, device="cpu")
            self._signature = list(signature())
            self._drafts.clear()

    def save(self, state: Mapping[Any, Any], path: bytes, rank: int, ranks: int) -> Future[None]:
        capture = Capture(state, Roots(state))
        packed = _values.pack(capture.skeleton)
        with self._turn:
            self._prepare(capture, _values.room_for(len(packed)), rank, ranks)
            if self._drafts and (self._drafts[0][1].done() or len(self._drafts) == _MOST_DRAFTS):
                draft, earlier = self._drafts.popleft()
                wait([earlier])
            else:
                draft = Draft(self._plan)
            _values.fill(self._values, packed)
            capture.tensors[_values.NAME] = self._values
            draft.fill(capture.tensors)
            store = None
            if ranks > 1:
                # A connection of its own, since one that waits holds up all others on it.
                shared = dist.distributed_c10d._get_default_store().clone()
                store = dist.PrefixStore(f"backstay/{next(self._numbers)}", shared)  # type: ignore[attr-defined]
            future = _Save()
            future.set_running_or_notify_cancel()
            self._thread.submit(self._run, future, _Team(store, rank, ranks), path, draft)
            self._drafts.append((draft, future))
        # Only now, so that no rank is missing from this save.
        self.raise_unseen_failure(but=future)
        return future

    def _run(self, future: _Save, team: _Team, path: bytes, draft: Draft) -> None:
        try:
            future.set_result(team.save(path, draft))  # type: ignore[func-returns-value]
        except Exception as error:
            self._failed.append((future, error))
            future.set_exception(error)

    def raise_unseen_failure(self, but: _Save | None = None) -> None:
        while self._failed and self._failed[0][0] is not but:
            future, error = self._failed.pop(0)
            if not future.was_seen:
                raise BackstayError(f"an earlier save has failed: {error}") from error

    def wait(self) -> None:
        self._thread.submit(lambda: None).result()


_saver = _Saver()


def _own_saver() -> _Saver:
    global _saver
    if _saver.pid != os.getpid():
        _saver = _Saver()
    return _saver


@atexit.register
def _fail_if_a_save_has() -> None:
    try:
        _own_saver().raise_unseen_failure()
    except BackstayError as error:
        print(f"backstay: error: {error}", file=sys.stderr, flush=True)
        sys.stdout.flush()
        # An exit hook has no other way to change the status.
        os._exit(1)


def _require_dict(state: object) -> None:
    if not isinstance(state, dict):
        raise StateError(f"the state must be a dict, not a {type(state).__name__}")


def save(state: Mapping[Any, Any], path: Location, *, collective: bool = True) -> Future[None]:
    """Copies the state, and returns a future that is done once it is durable.

    `path` is a folder or an s3:// URL. What it held stays until the new save is whole. In a process
    group every rank must call this, unless `collective` is False.
    """
    _require_dict(state)
    return _own_saver().save(state, location_of(path), *_position(collective))


def _unheld_tensors(
    state: Mapping[Any, Any], template: Capture, skeleton: list[Any], stored: Collection[str]
) -> list[str]:
    """The tensors that the checkpoint has under the state's keys, and the state has no place for.

    They are made anew in a container that has no tensors yet. In any other they are a mistake.
    """
    holders = {at for at, path in tensor_paths(template.skeleton) if path not in template.foretold}
    prefixes = tuple(f"{key}." for key in state)
    unheld = {
        path: at
        for at, path in tensor_paths(skeleton)
        if path not in template.tensors and path in stored
        if at.startswith(prefixes) or (not at and ("" in holders or path in state))
    }
    if extra := [path for path, at in unheld.items() if at in holders and path not in state]:
        raise StateError(f"the checkpoint is of another model: this one has no {list_names(extra)}")
    return list(unheld)


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """A load's many short-lived objects would set off a pass over all of the program's."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collection()
def load(
    state: MutableMapping[Any, Any],
    path: Location,
    *,
    step: int | None = None,
    collective: bool = True,
) -> None:
    """Fills the keys that `state` has, in place, whatever number of ranks saved them.

    `path` may be a job's folder too, and `step` then chooses one of its checkpoints.
    """
    _require_dict(state)
    _own_saver().wait()
    rank, ranks = _position(collective)
    template = Capture(state, Roots(state), foretell=True)
    shares = shares_of(template, rank, ranks)
    with Reader(path, step) as reader:
        lacking = {each.path for each in shares if each.place.name not in reader.names}
        if lacking - template.foretold:
            names = list_names(lacking - template.foretold)
            raise StateError(f"the checkpoint is of another model: it has no tensor {names}")
        skeleton = reader.skeleton(rank)
        unheld = _unheld_tensors(state, template, skeleton, reader.names)
        shares = [each for each in shares if each.path not in lacking]
        reader.fill(shares, template.tensors)
        tensors = {each.path: template.tensors[each.path] for each in shares}
        tensors.update(reader.whole(unheld, rank))
    Restorer(template.objects, tensors).restore(state, skeleton)


@_without_collection()
def read(path: Location, *, step: int | None = None, rank: int = 0) -> dict[Any, Any]:
    """All of a checkpoint, with whole tensors on the CPU and the per-rank values of `rank`."""
    _own_saver().wait()
    with Reader(path, step) as reader:
        skeleton = reader.skeleton(rank)
        tensors = reader.whole(sorted(reader.names), rank)
    return assemble(skeleton, tensors)
