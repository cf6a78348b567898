"""Plain values as JSON. Nothing is pickled, so loading never runs code from a checkpoint.

None, booleans, numbers and strings stand for themselves. Anything else is a list whose first item
names its type, except that an empty list stands for the tensor whose name is its path.
"""

import base64
import collections
import ctypes
import io
import json
import pathlib
import sys
from collections.abc import Callable
from typing import Any

import torch

from backstay._errors import StateError

NAME = "backstay.values"
SCALARS = frozenset((type(None), bool, int, float, str))
TENSOR = ()
MAPPINGS = {kind.__name__: kind for kind in (dict, collections.OrderedDict, collections.Counter)}
SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset, torch.Size)}
_LENGTH_BYTES = 8


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def encode_leaf(value: object) -> list[Any] | None:
    """For a value that holds no others. None if it is of no type that can be stored."""
    numpy = sys.modules.get("numpy")
    if numpy is not None and (type(value) is numpy.ndarray or isinstance(value, numpy.generic)):
        array = numpy.asarray(value)
        kind = "array" if array is value else "number"
        plain = array.dtype.kind in "biufcSUmM"
        return [kind, array.dtype.str, array.shape, _text(array.tobytes())] if plain else None
    if isinstance(value, torch.Tensor):
        dense = value.detach().cpu().resolve_conj().resolve_neg().contiguous()
        data = _text(ctypes.string_at(dense.data_ptr(), dense.nbytes))
        return ["tensor", str(value.dtype), list(value.shape), data, value.device.type]
    if isinstance(value, io.BytesIO):
        return ["BytesIO", _text(value.getvalue())]
    if isinstance(value, bytes | bytearray):
        return [type(value).__name__, _text(bytes(value))]
    if isinstance(value, torch.dtype | torch.device | pathlib.PosixPath | complex):
        return [type(value).__name__, str(value)]
    return ["range", value.start, value.stop, value.step] if isinstance(value, range) else None


def _dtype(name: str) -> torch.dtype:
    dtype = vars(torch).get(name.removeprefix("torch."))
    if not isinstance(dtype, torch.dtype):
        raise StateError(f"this PyTorch has no element type {name}")
    return dtype


def _tensor(dtype: str, shape: list[int], text: str, device: str) -> torch.Tensor:
    data = bytearray(base64.b64decode(text))
    flat = (
        torch.frombuffer(data, dtype=_dtype(dtype)) if data else torch.empty(0, dtype=_dtype(dtype))
    )
    return flat.view(shape).to(device if torch.cuda.is_available() else "cpu")


def _array(dtype: str, shape: list[int], text: str) -> Any:
    import numpy

    return numpy.frombuffer(base64.b64decode(text), dtype).reshape(shape).copy()


LEAVES: dict[str, Callable[..., Any]] = {
    "array": _array,
    "number": lambda *parts: _array(*parts)[()],
    "tensor": _tensor,
    "bytes": base64.b64decode,
    "bytearray": lambda text: bytearray(base64.b64decode(text)),
    "BytesIO": lambda text: io.BytesIO(base64.b64decode(text)),
    "dtype": _dtype,
    "device": torch.device,
    "PosixPath": pathlib.PosixPath,
    "complex": complex,
    "range": range,
}


def pack(skeleton: object) -> bytes:
    text = json.dumps(skeleton, separators=(",", ":"), check_circular=False).encode()
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text


def room_for(size: int) -> int:
    return 1 << (max(size, 4096) - 1).bit_length()


def fill(buffer: torch.Tensor, packed: bytes) -> None:
    """Replaces what a buffer held, and leaves the rest of it zero."""
    used = _LENGTH_BYTES + int.from_bytes(
        ctypes.string_at(buffer.data_ptr(), _LENGTH_BYTES), "little"
    )
    padded = packed.ljust(min(used, len(buffer)), b"\0")
    ctypes.memmove(buffer.data_ptr(), padded, len(padded))


def unpack(buffer: torch.Tensor) -> Any:
    size = int.from_bytes(ctypes.string_at(buffer.data_ptr(), _LENGTH_BYTES), "little")
    if _LENGTH_BYTES + size > len(buffer):
        raise StateError(
            f"the checkpoint's plain values take {size} bytes. Raise BACKSTAY_VALUES_MIB"
        )
    return parse(ctypes.string_at(buffer.data_ptr(), _LENGTH_BYTES + size))


def parse(packed: bytes) -> Any:
    return json.loads(packed[_LENGTH_BYTES:])
