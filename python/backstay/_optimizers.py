"""An optimizer's state under its parameters' names, including what it has yet to create."""

import collections
import contextlib
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from backstay._errors import StateError
from backstay._shards import Traits, mesh_groups

# A stand-in's lengths, which tell its state's axes apart.
_LENGTHS = (2, 3, 5, 7, 11, 13, 17, 19)


def innermost(optimizer: torch.optim.Optimizer) -> tuple[torch.optim.Optimizer, bool]:
    """The optimizer that has the state, and whether it has only this rank's share of it."""
    for attribute in ("optimizer", "optim"):
        inner = getattr(optimizer, attribute, None)
        if isinstance(inner, torch.optim.Optimizer) and inner is not optimizer:
            found, is_sharded = innermost(inner)
            return found, is_sharded or attribute == "optim"
    return optimizer, False


def _trial_state(
    optimizer: torch.optim.Optimizer, group: dict[str, Any], stand_in: torch.Tensor
) -> dict[str, Any]:
    """The state that one step of a twin gives a parameter. The optimizer itself is not touched."""
    twin = object.__new__(type(optimizer))
    for name, value in vars(optimizer).items():
        # Hooks must not run, and a scheduler's `step` would step the original.
        if name not in ("step", "grad_scale", "found_inf"):
            vars(twin)[name] = type(value)() if name.endswith("_hooks") else value
    twin.state = collections.defaultdict(dict)
    twin.param_groups = [{**group, "params": [stand_in.requires_grad_()]}]
    gradient = torch.ones_like(stand_in)
    stand_in.grad = gradient.to_sparse() if isinstance(twin, torch.optim.SparseAdam) else gradient
    # One that needs a closure, say, foretells nothing. Its state goes with the plain values.
    with contextlib.suppress(Exception):
        twin.step()
    return dict(twin.state[stand_in])


class OptimizerState:
    """It has an optimizer's `state_dict` and `load_state_dict`, with names in place of numbers."""

    def __init__(
        self, optimizer: torch.optim.Optimizer, names: dict[int, str], foretell: bool
    ) -> None:
        self._outer = optimizer
        self.optimizer, self._is_sharded = innermost(optimizer)
        # Then only its own methods know all that it has.
        self.has_own_format = not self._is_sharded and (
            self.optimizer is not optimizer
            or type(optimizer).state_dict is not torch.optim.Optimizer.state_dict
        )
        everyone = [each for group in optimizer.param_groups for each in group["params"]]
        numbers = {id(each): str(number) for number, each in enumerate(everyone)}
        self._owned = {
            names.get(id(each)) or numbers[id(each)]: (each, group)
            for group in self.optimizer.param_groups
            for each in group["params"]
        }
        self._trials: dict[Any, dict[str, Any]] = {}
        self.foretold: dict[str, dict[str, Any]] = {}
        for name, (parameter, group) in self._owned.items():
            if foretell and not self.optimizer.state.get(parameter):
                self.foretold[name] = self._foretell(parameter, group)

    def _foretell(self, parameter: torch.Tensor, group: dict[str, Any]) -> dict[str, Any]:
        # Other optimizers may keep other state for larger tensors.
        is_small = type(self.optimizer).__module__.startswith("torch.optim")
        shape = _LENGTHS[: parameter.ndim] if is_small else tuple(parameter.shape)
        key = id(group), shape, parameter.dtype, parameter.device
        if key not in self._trials:
            stand_in = torch.ones(shape, dtype=parameter.dtype, device=parameter.device)
            self._trials[key] = _trial_state(self.optimizer, group, stand_in)
        lengths = dict(zip(shape, parameter.shape, strict=True))
        state = dict(self._trials[key])
        for name, value in state.items():
            if isinstance(value, torch.Tensor) and value.shape == shape and value.ndim > 0:
                state[name] = torch.empty_like(parameter, dtype=value.dtype)
            elif isinstance(value, torch.Tensor):
                state[name] = value.new_empty([lengths.get(each, each) for each in value.shape])
        return state

    def declare(self, traits: dict[int, Traits]) -> None:
        """Gives its tensors the traits that follow from their parameters'."""
        for name, (parameter, _) in self._owned.items():
            groups = traits.get(id(parameter), Traits()).groups
            if isinstance(parameter, DTensor):
                groups = mesh_groups(parameter, only_replicated=False)
            for value in self._state_of(name).values():
                if isinstance(value, torch.Tensor):
                    # Only a counter is sure to be the same for all shards of a parameter.
                    differs = isinstance(parameter, DTensor) and value.ndim > 0
                    shared = () if self._is_sharded else None if differs else groups
                    traits[id(value)] = Traits(shared, trained=value.ndim > 0)

    def _state_of(self, name: str) -> dict[str, Any]:
        return dict(self.optimizer.state.get(self._owned[name][0]) or self.foretold.get(name, ()))

    def state_dict(self) -> dict[str, Any]:
        state: dict[Any, Any] = self.optimizer.state
        if self.has_own_format:
            foretold = {self._owned[name][0]: values for name, values in self.foretold.items()}
            state.update(foretold)
            try:
                return self._outer.state_dict()
            finally:
                for parameter in foretold:
                    del state[parameter]
        return {
            "state": {name: self._state_of(name) for name in self._owned},
            "shared": {key: value for key, value in state.items() if isinstance(key, str)},
            "param_groups": [
                {key: value for key, value in group.items() if key not in ("params", "param_names")}
                for group in self._outer.param_groups
            ],
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        """In place where it can, since an optimizer's own method would copy every tensor."""
        if self.has_own_format:
            self._outer.load_state_dict(saved)
            return
        if len(saved["param_groups"]) != len(self._outer.param_groups):
            raise StateError("the checkpoint's optimizer has another number of parameter groups")
        for optimizer in (self._outer, self.optimizer):
            for group, settings in zip(optimizer.param_groups, saved["param_groups"], strict=True):
                group.update(settings)
        self.optimizer.state.update(saved["shared"])
        for name, (parameter, _) in self._owned.items():
            if saved["state"][name]:
                self.optimizer.state[parameter] = saved["state"][name]
            else:
                self.optimizer.state.pop(parameter, None)
