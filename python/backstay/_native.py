"""The C API of include/backstay.h, through ctypes."""

import ctypes
import os
import weakref
from array import array
from collections.abc import Iterator, Sequence
from ctypes import byref, c_char_p, c_double, c_int32, c_int64, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

import torch

from backstay._errors import BackstayError, StateError

DTYPES = {
    torch.float64: b"f64",
    torch.float32: b"f32",
    torch.float16: b"f16",
    torch.bfloat16: b"bf16",
    torch.float8_e4m3fn: b"f8_e4m3",
    torch.float8_e5m2: b"f8_e5m2",
    torch.bool: b"bool",
    **{getattr(torch, f"int{bits}"): b"i%d" % bits for bits in (8, 16, 32, 64)},
    **{getattr(torch, f"uint{bits}"): b"u%d" % bits for bits in (8, 16, 32, 64)},
}
SHARED = -1
BAD_INPUT = 2
STOPPED = 75


class _Slice(ctypes.Structure):
    _fields_ = (
        *((name, c_char_p) for name in ("name", "dtype")),
        ("axes", c_int32),
        *((name, c_void_p) for name in ("shape", "box_start", "box_shape")),
        *((name, c_int64) for name in ("first", "count", "owner")),
        ("must_be_finite", c_int32),
    )


def _check(status: int, *_: Any) -> None:
    if status == STOPPED:
        raise SystemExit(STOPPED)
    if status != 0:
        kind = StateError if status == BAD_INPUT else BackstayError
        raise kind(lib.backstay_error().decode(errors="replace"))


def _bind() -> ctypes.CDLL:
    """A signature is the result and then the arguments: `!` a status, `-` nothing, `p` a pointer,
    `s` a string, `d` a double, `i` 32 bits and `l` 64."""
    signatures = """
        error:s layout_new:p layout_free:-p layout_add:!pp layout_mention:!ps layout_slices:lp
        layout_get:-plp layout_offset:lpl layout_bytes:lp layout_set_threads:-pi
        job_open:!llspp job_join:!pppp job_restore:!pp job_phase:!ps job_fail:!psi job_close:-p
        job_due:ipl job_acquire:!plip job_publish:!ppd job_end_step:!pldp job_finish:!pl
        job_stop:-p job_reject:!plls job_count_collectives:-pl job_trace_with:-pii
        scribe_open:!p draft_new:!pp draft_fill:!pp draft_free:-p
        save_begin:!psp save_write:!pslllp save_commit:!psll
        load_open:!pspp load_read:!ppp load_close:!p"""
    types = {"p": c_void_p, "s": c_char_p, "d": c_double, "i": c_int32, "l": c_int64}
    library = ctypes.CDLL(os.fspath(Path(__file__).parent / "lib" / "libbackstay.so"))
    for name, codes in (each.split(":") for each in signatures.split()):
        result, arguments = codes[0], codes[1:]
        function = getattr(library, f"backstay_{name}")
        function.argtypes = [types[code] for code in arguments]
        function.restype = c_int32 if result == "!" else types.get(result)
        if result == "!":
            function.errcheck = _check
    return library


lib = _bind()


class Place(NamedTuple):
    """A box of a logical tensor, and where a range of the box's elements starts."""

    name: str
    dtype: torch.dtype
    shape: Sequence[int]
    start: Sequence[int]
    box: Sequence[int]
    first: int = 0
    owner: int = SHARED


class Layout:
    def __init__(self, handle: int | None = None) -> None:
        self.handle = handle or lib.backstay_layout_new()
        lib.backstay_layout_set_threads(self.handle, torch.get_num_threads())
        weakref.finalize(self, lib.backstay_layout_free, self.handle).atexit = False

    def add(self, place: Place, skipped: int, count: int, must_be_finite: bool = False) -> None:
        numbers = array("q", (*place.shape, *place.start, *place.box))
        at, axes = numbers.buffer_info()[0], len(place.shape)
        described = _Slice(
            *(place.name.encode(), DTYPES[place.dtype], axes, at, at + 8 * axes, at + 16 * axes),
            *(place.first + skipped, count, place.owner, must_be_finite),
        )
        lib.backstay_layout_add(self.handle, byref(described))

    def __iter__(self) -> Iterator[Place]:
        """Its tensors, whole."""
        dtypes = {name: dtype for dtype, name in DTYPES.items()}
        each = _Slice()
        for index in range(lib.backstay_layout_slices(self.handle)):
            lib.backstay_layout_get(self.handle, index, byref(each))
            shape = tuple(array("q", ctypes.string_at(each.shape, 8 * each.axes)))
            name, start = each.name.decode(), (0,) * each.axes
            yield Place(name, dtypes[each.dtype], shape, start, shape, 0, each.owner)

    def view(self, slot: int) -> torch.Tensor:
        """A slot's bytes."""
        size = lib.backstay_layout_bytes(self.handle)
        return torch.frombuffer((ctypes.c_char * size).from_address(slot), dtype=torch.uint8)


class Addresses:
    """A `data` argument, which keeps alive the tensors that it points into."""

    def __init__(self, addresses: list[int], tensors: object) -> None:
        self._addresses = array("Q", addresses)
        self._tensors = tensors
        self._as_parameter_ = c_void_p(self._addresses.buffer_info()[0])


def result_of(function: Any, *arguments: Any) -> int:
    """Calls a function whose last argument takes a 64-bit number or a pointer."""
    result = c_int64()
    function(*arguments, byref(result))
    return result.value
