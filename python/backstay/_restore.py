"""Puts a checkpoint's skeleton back on live state, whose named tensors are filled already."""

import collections
import copy
import numbers
import os
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import torch

from backstay import _values
from backstay._errors import StateError
from backstay._optimizers import OptimizerState
from backstay._shards import PLAIN_TENSORS, megatron_kind

# It was another rank's when the checkpoint was saved.
_ELSEWHERE = object()


class Restorer:
    """`objects` are a Capture's. `tensors` are its filled ones, and any further ones."""

    def __init__(self, objects: Mapping[str, Any], tensors: Mapping[str, Any]) -> None:
        self._objects = objects
        self._tensors = tensors

    def restore(self, state: MutableMapping[Any, Any], skeleton: list[Any]) -> None:
        """Only the keys that `state` has."""
        saved = _children(skeleton)
        for key, live in state.items():
            path = str(key)
            if key not in saved and path not in self._tensors and not megatron_kind(live):
                raise StateError(f"the checkpoint is of other state: it has no {path}")
            state[key] = self.value(live, saved.get(key, []), path)

    def value(self, live: Any, node: Any, path: str) -> Any:
        if path in self._objects and live is not None:
            return self._object(live, node, path)
        return self._plain(live, node, path)

    def _object(self, live: Any, node: Any, path: str) -> Any:
        access, state = self._objects[path]
        if megatron_kind(access):
            with torch.no_grad():
                live.data.copy_(access.merge_fn(unwrap(state)))
        elif isinstance(access, OptimizerState) and not access.has_own_format:
            access.load_state_dict(self._optimizer(state, node, path))
        else:
            access.load_state_dict(self._plain(_detached(state), node, path))
        return live

    def _optimizer(self, state: dict[str, Any], node: Any, path: str) -> dict[str, Any]:
        parts = _children(node)
        saved = _children(parts["state"])
        for name, values in state["state"].items():
            at = f"{path}.state.{name}"
            if name in saved:
                state["state"][name] = self._plain(None, saved[name], at)
            elif not all(f"{at}.{key}" in self._tensors for key in values):
                raise StateError(f"the checkpoint lacks some of {at}")
        state["param_groups"] = self._plain(
            state["param_groups"], parts["param_groups"], f"{path}.param_groups"
        )
        state["shared"] = self._plain(state["shared"], parts["shared"], f"{path}.shared")
        return state

    def _plain(self, live: Any, node: Any, path: str) -> Any:
        if megatron_kind(live):
            return self._megatron(live, node, path)
        if type(node) is not list:
            return node
        if not node:
            return self._tensors.get(path, _ELSEWHERE)
        if node[0] in _values.MAPPINGS:
            return self._mapping(live, node, path)
        if node[0] in _values.LEAVES:
            return _in_place(live, _values.LEAVES[node[0]](*node[1:]))
        before = dict(enumerate(live)) if isinstance(live, list | tuple) else {}
        items = [
            self.value(before.get(at), item, f"{path}.{at}") for at, item in enumerate(node[1])
        ]
        items = [before.get(at) if item is _ELSEWHERE else item for at, item in enumerate(items)]
        if isinstance(live, list | collections.deque):
            live.clear()
            live.extend(items)
            return live
        if isinstance(live, set):
            live.clear()
            live.update(items)
            return live
        if node[0] == "deque":
            return collections.deque(items, node[2])
        return _values.SEQUENCES[node[0]](items)

    def _megatron(self, live: Any, node: Any, path: str) -> Any:
        if megatron_kind(live) == "ShardedObject":
            key, data = self._plain(None, node, path) if node else (None, None)
            if key == live.unique_key:
                live.data = data
            elif live.data is not None:
                raise StateError(f"{live.key} is no tensor, so it loads only at its own layout")
        return live

    def _mapping(self, live: Any, node: list[Any], path: str) -> Any:
        result = live if isinstance(live, dict) else _values.MAPPINGS[node[0]]()
        before = dict(result)
        result.clear()
        children = _children(node)
        # At another layout, the same paths lead to other layers.
        if any(map(megatron_kind, before.values())):
            children = {key: children.get(key, []) for key in before}
        for key, child in children.items():
            value = self.value(before.get(key), child, f"{path}.{key}")
            if value is not _ELSEWHERE:
                result[key] = value
        # At another layout, this rank holds tensors that the one that saved the skeleton didn't.
        for key, value in before.items():
            if key not in result and f"{path}.{key}" in self._tensors:
                result[key] = value
        return result


def _children(node: list[Any]) -> dict[Any, Any]:
    keys = node[1]
    if not _values.SCALARS.issuperset(map(type, keys)):
        keys = [Restorer({}, {}).value(None, key, "a key") for key in keys]
    return dict(zip(keys, node[2], strict=True))


def tensor_paths(node: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    """For each named tensor in a skeleton, its container's prefix and its path."""
    children = _children(node).items() if node[0] in _values.MAPPINGS else enumerate(node[1])
    for key, child in children:
        if child in ([], _values.TENSOR):
            yield prefix, f"{prefix}{key}"
        elif type(child) is list and child[0] not in _values.LEAVES:
            yield from tensor_paths(child, f"{prefix}{key}.")


def assemble(skeleton: list[Any], tensors: Mapping[str, Any]) -> dict[Any, Any]:
    """New state. Tensors that the skeleton has no place for are at the top, under their names."""
    state = dict.fromkeys(_children(skeleton))
    Restorer({}, tensors).restore(state, skeleton)
    placed = {path for _, path in tensor_paths(skeleton)}
    return {
        **{key: value for key, value in state.items() if value is not _ELSEWHERE},
        **{name: tensor for name, tensor in tensors.items() if name not in placed},
    }


def _detached(state: Any) -> Any:
    """With containers of its own: an object may empty its live ones as it loads."""
    if isinstance(state, dict | list | set | collections.deque):
        state = copy.copy(state)
    if isinstance(state, dict | list):
        for key, item in state.items() if isinstance(state, dict) else enumerate(state):
            state[key] = _detached(item)
    return tuple(map(_detached, state)) if type(state) is tuple else state


def is_restorable(value: Any) -> bool:
    """Whether a name that is bound to it sees what is restored."""
    if isinstance(value, tuple):
        return all(map(is_restorable, value))
    is_constant = type(value) in _values.SCALARS or isinstance(
        value, bytes | frozenset | range | complex | os.PathLike
    )
    return value is None or not (is_constant or isinstance(value, numbers.Number))


def _in_place(live: Any, value: Any) -> Any:
    """Others may refer to a tensor or an array."""
    if type(live) in PLAIN_TENSORS and isinstance(value, torch.Tensor):
        live.data = value.to(live.device)
        return live
    is_array = hasattr(value, "flags") and value.ndim > 0 and type(live) is type(value)
    if is_array and (live.shape, live.dtype) == (value.shape, value.dtype) and live.flags.writeable:
        live[...] = value
        return live
    return value


def unwrap(tree: Any) -> Any:
    """With what each of Megatron's wrappers holds in its place."""
    if isinstance(tree, dict):
        return {key: unwrap(item) for key, item in tree.items()}
    if isinstance(tree, list):
        return [unwrap(item) for item in tree]
    kind = megatron_kind(tree)
    return tree.obj if kind == "LocalNonpersistentObject" else tree.data if kind else tree
