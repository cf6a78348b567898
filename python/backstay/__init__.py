"""Fault-tolerant training and tiered checkpoints for PyTorch. docs/pytorch.md is the manual."""

import importlib
from typing import TYPE_CHECKING, Any

from backstay._errors import BackstayError, StateError

if TYPE_CHECKING:
    from backstay.job import Job
    from backstay.storage import load, read, save

__all__ = ["BackstayError", "Job", "StateError", "load", "read", "save"]


# On first use, so that the `backstay` command doesn't import PyTorch.
def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'backstay' has no attribute {name!r}")
    module = importlib.import_module("backstay.job" if name == "Job" else "backstay.storage")
    return getattr(module, name)
