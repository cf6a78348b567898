"""Takes nested state apart into named tensors and a skeleton of plain values."""

import collections
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from backstay import _objects, _values
from backstay._errors import StateError
from backstay._optimizers import OptimizerState
from backstay._shards import PLAIN_TENSORS, Traits, local_part, megatron_kind, require_storable
from backstay._values import SCALARS, TENSOR

DEEPEST = 100
Forms = Mapping[str, tuple[torch.Size, torch.dtype]]


def form_of(leaf: Any) -> tuple[torch.Size, torch.dtype]:
    tensor = local_part(leaf)
    return tensor.shape, tensor.dtype


class Roots:
    """The modules and optimizers in a state, and what they declare."""

    def __init__(self, state: Mapping[Any, Any], wrappers: Sequence[Any] = ()) -> None:
        """`wrappers` are DDPs that may hold the state's modules, though it doesn't hold them."""
        self.modules: dict[str, torch.nn.Module] = {}
        self.optimizers: list[torch.optim.Optimizer] = []
        self._find(state, "", 0)
        self.group_counts = {id(each): len(each.param_groups) for each in self.optimizers}
        self.traits: dict[int, Traits] = {}
        for wrapper in wrappers:
            _objects.declare(wrapper, "a model", self.traits)
        self.parameter_names: dict[int, str] = {}
        for path, module in self.modules.items():
            _objects.declare(module, path, self.traits)
            prefix = f"{path}." if len(self.modules) > 1 else ""
            for name, parameter in _objects.unwrapped(module).named_parameters():
                self.parameter_names.setdefault(id(parameter), prefix + name)

    def _find(self, value: Any, path: str, depth: int) -> None:
        if isinstance(value, torch.nn.Module):
            self.modules[path[1:]] = value
        elif isinstance(value, torch.optim.Optimizer):
            self.optimizers.append(value)
        elif isinstance(value, dict) and PLAIN_TENSORS.issuperset(map(type, value.values())):
            return
        elif isinstance(value, dict | list | tuple):
            if depth > DEEPEST:
                raise StateError(f"{path[1:80]} can't be stored: it is nested over {DEEPEST} deep")
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if type(item) not in PLAIN_TENSORS and type(item) not in SCALARS:
                    self._find(item, f"{path}.{key}", depth + 1)


class Capture:
    """One look at the state. No tensor is copied.

    With `forms`, only tensors of those names and forms are named, and any other goes in the
    skeleton. With `foretell`, optimizers show the state that they have yet to create.
    """

    def __init__(
        self,
        state: Mapping[Any, Any],
        roots: Roots,
        forms: Forms | None = None,
        foretell: bool = False,
    ) -> None:
        self._roots, self._forms, self._foretell = roots, forms, foretell
        self.tensors: dict[str, Any] = {}
        self.traits = dict(roots.traits) if forms is None else {}
        # By path: how each object is loaded, and the state that it gave.
        self.objects: dict[str, tuple[Any, Any]] = {}
        # The paths of the tensors that are no optimizer's yet.
        self.foretold: set[str] = set()
        self.skeleton = self._mapping(state, "", 0)

    def _name(self, path: str, leaf: Any) -> None:
        if path in self.tensors or path == _values.NAME:
            raise StateError(f"{path} can't be stored: two values have that name")
        self.tensors[path] = leaf

    def _mapping(self, value: Mapping[Any, Any], prefix: str, depth: int) -> list[Any]:
        tensors, forms = self.tensors, self._forms
        nodes: list[Any] = []
        for key, item in value.items():
            path = f"{prefix}{key}"
            # This is most of the work, so it skips the calls.
            if (
                type(item) in PLAIN_TENSORS
                and (forms is None or forms.get(path) == (item.shape, item.dtype))
                and path not in tensors
            ):
                tensors[path] = item
                nodes.append(TENSOR)
            else:
                nodes.append(self._node(item, path, depth))
        keys = list(value)
        if not SCALARS.issuperset(map(type, keys)):
            keys = [self._node(key, f"a key of {prefix[:-1]}", depth) for key in keys]
        kind = type(value).__name__
        return [kind if kind in _values.MAPPINGS else "dict", keys, nodes]

    def _tensor(self, leaf: Any, path: str) -> Any:
        if self._forms is None or self._forms.get(path) == form_of(leaf):
            self._name(path, leaf)
            return TENSOR
        if local_part(leaf) is not leaf:
            raise StateError(
                f"{path} can't be stored: it is new or reshaped since the Job was made"
            )
        require_storable(leaf, path)
        return _values.encode_leaf(leaf)

    def _optimizer(self, optimizer: torch.optim.Optimizer, path: str, depth: int) -> Any:
        access = OptimizerState(optimizer, self._roots.parameter_names, self._foretell)
        state = access.state_dict()
        if self._forms is None:
            access.declare(self.traits)
        elif len(optimizer.param_groups) > self._roots.group_counts.get(id(optimizer), sys.maxsize):
            raise StateError(
                f"{path} can't be stored: a restarted script wouldn't have its new parameters. "
                "Give it every group before the Job is made"
            )
        node = self._object(access, state, path, depth)
        if foretold := {id(v) for values in access.foretold.values() for v in values.values()}:
            self.foretold.update(at for at, leaf in self.tensors.items() if id(leaf) in foretold)
        return node

    def _object(self, access: Any, state: Any, path: str, depth: int) -> Any:
        node = self._node(state, path, depth)
        self.objects[path] = access, state
        return node

    def _megatron(self, value: Any, kind: str, path: str, depth: int) -> Any:
        if kind == "ShardedTensor":
            return self._tensor(value, path)
        if kind == "ShardedTensorFactory":
            return self._object(value, value.build(), path, depth)
        if kind != "ShardedObject":
            return None
        return ["tuple", [value.unique_key, self._node(value.data, f"{path}.1", depth)]]

    def _node(self, value: Any, path: str, depth: int) -> Any:
        kind = type(value)
        if kind in SCALARS:
            return value
        if (depth := depth + 1) > DEEPEST:
            raise StateError(f"{path[:80]} can't be stored: it is nested over {DEEPEST} deep")
        if isinstance(value, torch.Tensor):
            return self._tensor(value, path)
        if kind in (dict, collections.OrderedDict, collections.Counter, collections.defaultdict):
            return self._mapping(value, f"{path}.", depth)
        if kind in (list, tuple, set, frozenset, torch.Size, collections.deque):
            items = [self._node(item, f"{path}.{at}", depth) for at, item in enumerate(value)]
            return [kind.__name__, items, *([value.maxlen] if kind is collections.deque else [])]
        if isinstance(value, torch.optim.Optimizer):
            return self._optimizer(value, path, depth)
        if access := _objects.accessors_of(value):
            return self._object(access, access.state_dict(), path, depth)
        if wrapper := megatron_kind(value):
            return self._megatron(value, wrapper, path, depth)
        if leaf := _values.encode_leaf(value):
            return leaf
        raise StateError(
            f"{path} can't be stored safely: it is a {kind.__module__}.{kind.__qualname__}. Use "
            "tensors, plain values, or an object with state_dict and load_state_dict"
        )
