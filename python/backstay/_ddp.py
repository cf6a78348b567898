"""Holds the order of DistributedDataParallel's sums fixed."""

import gc
from collections.abc import Collection

from torch.nn.parallel import DistributedDataParallel


def _in_memory() -> list[DistributedDataParallel]:
    return [each for each in gc.get_objects() if issubclass(type(each), DistributedDataParallel)]


def wrappers(given: Collection[object]) -> list[DistributedDataParallel]:
    """All that there are, since a Job may be given only the module inside one."""
    # Any other may be garbage, which only some ranks have collected.
    if not set(map(id, _in_memory())) <= set(map(id, given)):
        gc.collect()
    return sorted(
        _in_memory(),
        # Fixing one is a collective, so all ranks must take them in one order.
        key=lambda each: [(name, tuple(p.shape)) for name, p in each.named_parameters()],
    )


def fix_buckets(model: DistributedDataParallel) -> None:
    """Gives it now the buckets that it would otherwise change to after its first step.

    An element's place in its bucket decides the order in which three or more ranks' gradients are
    added. A new process's first step would use other buckets than it has in an undisturbed run.
    """
    rebuilds = model.static_graph or not model.find_unused_parameters
    if model.process_group.size() <= 2 or not rebuilds or not hasattr(model, "reducer"):
        return
    # A reducer can be made to rebuild only in the order of its parameters, so it gets them in the
    # order in which their gradients come.
    parameters, sparse = (each[::-1] for each in model._build_params_for_reducer())  # type: ignore[no-untyped-call]
    names = model._build_debug_param_to_name_mapping(parameters)  # type: ignore[no-untyped-call]
    model.reducer._remove_autograd_hooks()
    model._ddp_init_helper(parameters, sparse, names, model.static_graph)  # type: ignore[no-untyped-call]
    if model.static_graph:
        model.reducer._set_static_graph()
    hooks, model._comm_hooks = model._comm_hooks, []
    for hook, state in hooks:
        model.register_comm_hook(state, hook)
    model.reducer._push_all_rebuilt_params()
    model._has_rebuilt_buckets = model.reducer._rebuild_buckets()
