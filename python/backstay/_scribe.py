"""Writing and reading checkpoints with no job."""

import ctypes
import functools
import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from backstay import _values
from backstay._errors import StateError
from backstay._native import Layout, Place, lib, result_of
from backstay._plan import Plan
from backstay._shards import Share

Location = str | os.PathLike[str]


@functools.cache
def _scribe_of(pid: int, work: str) -> int:
    return result_of(lib.backstay_scribe_open)


def writer() -> int:
    return _scribe_of(os.getpid(), "writing")


def location_of(path: Location) -> bytes:
    text = os.fspath(path)
    if not text:
        raise StateError("the path is empty")
    return os.fsencode(text if "://" in text else os.path.abspath(text))


class Draft:
    """A copy of a rank's piece."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._handle = result_of(lib.backstay_draft_new, plan.layout.handle)
        weakref.finalize(self, lib.backstay_draft_free, self._handle).atexit = False

    def fill(self, tensors: Mapping[str, Any]) -> None:
        lib.backstay_draft_fill(self._handle, self._plan.addresses(tensors))

    def write(self, path: bytes, save: int, piece: int, pieces: int) -> None:
        lib.backstay_save_write(writer(), path, save, piece, pieces, self._handle)


class Reader:
    """An open checkpoint. One is open at a time."""

    _turn = threading.RLock()

    def __init__(self, path: Location, step: int | None = None) -> None:
        self._path, self.step = location_of(path), -1 if step is None else step
        self._scribe = _scribe_of(os.getpid(), "reading")

    def __enter__(self) -> "Reader":
        self._turn.acquire()
        try:
            step = ctypes.c_int64(self.step)
            handle = result_of(lib.backstay_load_open, self._scribe, self._path, ctypes.byref(step))
        except BaseException:
            self._turn.release()
            raise
        self.step = step.value
        self._owned: dict[str, list[Place]] = {}
        for place in Layout(handle):
            self._owned.setdefault(place.name, []).append(place)
        self.names = self._owned.keys() - {_values.NAME}
        return self

    def __exit__(self, *_: object) -> None:
        try:
            lib.backstay_load_close(self._scribe)
        finally:
            self._turn.release()

    def place(self, name: str, rank: int) -> Place:
        """Of the whole tensor that a rank gets under a name."""
        places = self._owned[name]
        return next((each for each in places if each.owner == rank), places[rank % len(places)])

    def fill(self, shares: Sequence[Share], leaves: Mapping[str, Any]) -> None:
        plan = Plan(shares)
        plan.fill(
            leaves, lambda data: lib.backstay_load_read(self._scribe, plan.layout.handle, data)
        )

    def whole(self, names: Sequence[str], rank: int) -> dict[str, torch.Tensor]:
        places = [self.place(name, rank) for name in names]
        tensors = {
            each.name: torch.empty(each.shape, dtype=each.dtype, device="cpu") for each in places
        }
        if places:
            self.fill(
                [Share(each.name, each, tensors[each.name].numel()) for each in places], tensors
            )
        return tensors

    def skeleton(self, rank: int) -> list[Any]:
        if _values.NAME not in self._owned:
            return ["dict", [], []]
        return list(_values.unpack(self.whole([_values.NAME], rank)[_values.NAME]))
