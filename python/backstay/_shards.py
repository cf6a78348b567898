"""Which part of which logical tensor a rank's tensor is, and who else holds the same."""

import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.distributed import ProcessGroup
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

from backstay._errors import StateError
from backstay._native import DTYPES, SHARED, Place

PLAIN_TENSORS = frozenset((torch.Tensor, torch.nn.Parameter))
MEGATRON = "megatron.core.dist_checkpointing.mapping"


class Traits(NamedTuple):
    """What a module or an optimizer declares about one of its tensors."""

    # Whose members hold it alike. With none, no other rank has it; with None, each has its own.
    groups: tuple[ProcessGroup, ...] | None = None
    # It is a weight or a moment: finite, and changed only by an optimizer's step.
    trained: bool = False


@dataclass(slots=True)
class Share:
    """A rank's part of a logical tensor."""

    # Its path in the state.
    path: str
    place: Place
    count: int
    groups: tuple[ProcessGroup, ...] = ()
    trained: bool = False
    # The lowest of the ranks that make up the logical tensor, as far as this rank can tell.
    leader: int | None = None
    # Another rank, in no known group, saves the same bytes.
    is_spare: bool = False


def megatron_kind(value: object) -> str | None:
    """The name of its class, if it is one of Megatron Core's wrappers."""
    return type(value).__name__ if type(value).__module__ == MEGATRON else None


def local_part(leaf: Any) -> torch.Tensor:
    if isinstance(leaf, DTensor):
        return leaf._local_tensor
    return leaf if isinstance(leaf, torch.Tensor) else local_part(leaf.data)


def mesh_groups(tensor: DTensor, only_replicated: bool) -> tuple[ProcessGroup, ...]:
    mesh = tensor.device_mesh
    return tuple(
        mesh.get_group(axis)
        for axis, placement in enumerate(tensor.placements)
        if mesh.size(axis) > 1 and (placement.is_replicate() or not only_replicated)
    )


def require_storable(tensor: torch.Tensor, path: str) -> None:
    if type(tensor).__torch_dispatch__ != torch.Tensor.__torch_dispatch__:
        problem = f"a {type(tensor).__name__}, whose bytes are not its own"
    elif torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
        problem = "a tensor that has no values yet"
    elif tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        problem = "a sparse, quantized or nested tensor"
    elif tensor.dtype.to_real() not in DTYPES and tensor.itemsize != 1:
        problem = f"of type {tensor.dtype}"
    else:
        return
    raise StateError(f"{path} can't be stored: it is {problem}")


def _of_dtensor(path: str, tensor: DTensor) -> Share:
    mesh = tensor.device_mesh
    box, start = compute_local_shape_and_global_offset(tensor.shape, mesh, tensor.placements)
    for placement in tensor.placements:
        # FSDP over tensor parallelism strides its shards, but each is still one box.
        if not isinstance(placement, Replicate | Shard) and "Strided" not in repr(type(placement)):
            raise StateError(f"{path} can't be stored: it is a DTensor placed as {placement}")
    local = tensor._local_tensor
    place = Place(path, tensor.dtype, tensor.shape, start, box)
    if local.numel() > 0 and local.shape != tuple(box):
        raise StateError(f"{path} can't be stored: its local shard is not the {box} of its mesh")
    leader = int(mesh.mesh.min())
    return Share(path, place, local.numel(), mesh_groups(tensor, True), leader=leader)


def _of_megatron(path: str, tensor: Any) -> Share:
    box = (1,) * tensor.prepend_axis_num + tuple(tensor.local_shape)
    first = tensor.flattened_range.start if tensor.flattened_range else 0
    place = Place(tensor.key, tensor.dtype, tensor.global_shape, tensor.global_offset, box, first)
    is_main = sys.modules[MEGATRON].is_main_replica(tensor.replica_id)
    return Share(path, place, tensor.data.numel(), is_spare=not is_main)


def describe(path: str, leaf: Any, traits: Traits, rank: int, ranks: int) -> Share:
    require_storable(local_part(leaf), path)
    if isinstance(leaf, DTensor):
        share = _of_dtensor(path, leaf)
    elif megatron_kind(leaf):
        share = _of_megatron(path, leaf)
    else:
        owner = rank if traits.groups is None and ranks > 1 else SHARED
        place = Place(path, leaf.dtype, leaf.shape, (0,) * leaf.ndim, leaf.shape, 0, owner)
        share = Share(path, place, leaf.numel(), traits.groups or ())
        if len(share.groups) == 1:
            share.leader = torch.distributed.get_global_rank(share.groups[0], 0)
    share.trained = traits.trained
    if ranks == 1:
        share.groups = ()
    return as_stored(share)


def as_stored(share: Share) -> Share:
    """Complex numbers become a last axis of 2, and the rarer one-byte types become bytes."""
    place = share.place
    if place.dtype.is_complex:
        share.count *= 2
        axes = (*place.shape, 2), (*place.start, 0), (*place.box, 2)
        share.place = Place(place.name, place.dtype.to_real(), *axes, 2 * place.first, place.owner)
    elif place.dtype not in DTYPES:
        share.place = place._replace(dtype=torch.uint8)
    return share
