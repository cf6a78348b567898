"""Megatron Core's sharded state dicts, in a Job."""

from typing import Any

from backstay._restore import unwrap


class Sharded:
    """Stands for a module by its `sharded_state_dict`, so that it loads at any parallel layout."""

    def __init__(self, module: Any, **arguments: Any) -> None:
        self._module, self._arguments = module, arguments

    def state_dict(self) -> Any:
        return self._module.sharded_state_dict(**self._arguments)

    def load_state_dict(self, state: Any) -> None:
        self._module.load_state_dict(unwrap(state))
