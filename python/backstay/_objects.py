"""One `state_dict` and `load_state_dict` for each kind of object that has state."""

import array
import random
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.nn.parallel import DistributedDataParallel

from backstay._errors import StateError
from backstay._shards import Traits


class Accessors(NamedTuple):
    state_dict: Callable[[], Any]
    load_state_dict: Callable[[Any], object]


def unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    """Without the wrappers that would put their own names in a checkpoint."""
    if isinstance(module, DistributedDataParallel):
        return unwrapped(module.module)
    compiled = module._modules.get("_orig_mod")
    return module if compiled is None else unwrapped(compiled)


def declare(module: torch.nn.Module, path: str, traits: dict[int, Traits]) -> None:
    for parameter in module.parameters():
        traits.setdefault(id(parameter), Traits(trained=parameter.requires_grad))
    for each in module.modules():
        if isinstance(each, FullyShardedDataParallel):
            raise StateError(f"{path} can't be stored: it uses FSDP1. Use `fully_shard`")
        if isinstance(each, DistributedDataParallel) and each.process_group.size() > 1:
            for parameter in each._module_parameters:
                traits[id(parameter)] = Traits((each.process_group,), parameter.requires_grad)


def _of_module(module: torch.nn.Module) -> Accessors:
    if type(module).state_dict is not torch.nn.Module.state_dict:
        return Accessors(module.state_dict, module.load_state_dict)
    return Accessors(lambda: module.state_dict(keep_vars=True), module.load_state_dict)


def _of_python_generator(generator: Any) -> Accessors:
    def state() -> tuple[Any, ...]:
        version, words, gauss = generator.getstate()
        return version, array.array("I", words).tobytes(), gauss

    def load(saved: tuple[Any, ...]) -> None:
        generator.setstate((saved[0], tuple(array.array("I", saved[1])), saved[2]))

    return Accessors(state, load)


def accessors_of(value: Any) -> Accessors | None:
    """None for a value that is no such object. Optimizers are apart."""
    if isinstance(value, torch.nn.Module):
        return _of_module(unwrapped(value))
    if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
        return Accessors(value.state_dict, value.load_state_dict)
    if isinstance(value, torch.Generator):
        return Accessors(value.get_state, value.set_state)
    if isinstance(value, random.Random):
        return _of_python_generator(value)
    numpy = sys.modules.get("numpy.random")
    if numpy is not None and isinstance(value, numpy.RandomState):
        return Accessors(lambda: value.get_state(legacy=False), value.set_state)
    if numpy is not None and isinstance(value, numpy.Generator):
        bits = value.bit_generator
        return Accessors(lambda: bits.state, lambda saved: setattr(bits, "state", saved))
    return None


class RandomStates:
    """The process's global generators. They are bytes, so that no checkpoint need have a GPU's."""

    def __init__(self) -> None:
        self.loaded: dict[str, Any] | None = None

    def state_dict(self) -> dict[str, Any]:
        state = {
            "python": _of_python_generator(random).state_dict(),
            "torch": bytes(torch.get_rng_state().tolist()),
        }
        if "numpy.random" in sys.modules:
            state["numpy"] = sys.modules["numpy.random"].get_state(legacy=False)
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            state["cuda"] = bytes(torch.cuda.get_rng_state().tolist())
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.loaded = state
        _of_python_generator(random).load_state_dict(state["python"])
        torch.set_rng_state(torch.frombuffer(bytearray(state["torch"]), dtype=torch.uint8))
        if "numpy" in state:
            import numpy.random

            numpy.random.set_state(state["numpy"])
        if "cuda" in state and torch.cuda.is_available():
            torch.cuda.set_rng_state(torch.frombuffer(bytearray(state["cuda"]), dtype=torch.uint8))
