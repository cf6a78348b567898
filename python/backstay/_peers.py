"""What the ranks of a job must agree on."""

import collections
import hashlib
import os
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist

from backstay._errors import StateError, list_names
from backstay._native import SHARED
from backstay._overlap import fingerprint
from backstay._plan import bytes_of, dense, device_for
from backstay._shards import Share


def position() -> tuple[int, int]:
    """This rank, and how many there are."""
    if dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def _gather(value: Any) -> list[Any]:
    values = [value] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def launch_id() -> str:
    """The same on every rank, and new at each start."""
    if dist.is_initialized():
        return str(_gather(uuid.uuid4().hex)[0])
    names = ("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT")
    return ":".join(os.environ.get(name, "") for name in names)


def agree(shares: Sequence[Share]) -> set[str]:
    """Returns the names of all ranks' tensors, and finds the groups of Megatron's replicas."""
    names = {share.place.name for share in shares}
    if not dist.is_initialized() or dist.get_world_size() == 1:
        return names
    claims = [
        (share.place.name, share.leader, share.is_spare)
        for share in shares
        if share.place.owner == SHARED
    ]
    digest = hashlib.sha256(repr((sorted(names), claims)).encode()).digest()
    # As a rule every rank has the same names, and the lists needn't travel.
    if len(set(_gather(digest))) == 1:
        return names
    leaders = collections.defaultdict(set)
    for their_names, their_claims in _gather((names, claims)):
        names = names | their_names
        for name, leader, is_spare in their_claims:
            leaders[name].add((leader, is_spare))
    if clashes := [name for name, all in leaders.items() if len({one for one, _ in all}) > 1]:
        raise StateError(
            f"different groups of ranks have different tensors under one name: "
            f"{list_names(clashes)}. Give each pipeline stage its own keyword, and "
            "put every layer on the whole mesh"
        )
    if any(is_spare for each in leaders.values() for _, is_spare in each):
        _group_replicas(shares)
    return names


def _group_replicas(shares: Sequence[Share]) -> None:
    def identity(share: Share) -> tuple[Any, ...]:
        return share.place.name, tuple(share.place.start), share.place.first

    own = [each for each in shares if each.place.owner == SHARED and not each.groups]
    holders = collections.defaultdict(set)
    for rank, identities in enumerate(_gather([identity(share) for share in own])):
        for each in identities:
            holders[each].add(rank)
    sets = sorted({tuple(sorted(ranks)) for ranks in holders.values() if len(ranks) > 1})
    groups: dict[Any, Any] = {ranks: dist.new_group(list(ranks)) for ranks in sets}
    for share in own:
        ranks = tuple(sorted(holders[identity(share)]))
        share.groups = (groups[ranks],) if ranks in groups else ()


def compare_weights(
    shares: Sequence[Share], tensors: Mapping[str, Any]
) -> tuple[list[str], int] | None:
    """The weights that replicas don't hold alike, and the rank that is outvoted or -1."""
    by_group = collections.defaultdict(list)
    for share in shares:
        for group in share.groups if share.path in tensors else ():
            by_group[group].append(share.path)
    found = None
    for group, paths in by_group.items():
        sums = [fingerprint(bytes_of(dense(tensors[path]))) for path in paths]
        own = torch.stack([each.to(device_for(group, sums[0])) for each in sums])
        everyone = [torch.empty_like(own) for _ in range(group.size())]
        dist.all_gather(everyone, own, group)
        table = torch.stack(everyone).cpu()
        differs = (table != table.mode(dim=0).values).any(dim=0)
        outvoted = (table != table.mode(dim=0).values).any(dim=1).nonzero().flatten().tolist()
        if outvoted:
            is_clear = len(outvoted) == 1 and group.size() > 2
            culprit = dist.get_global_rank(group, outvoted[0]) if is_clear else -1
            found = [path for path, bad in zip(paths, differs, strict=True) if bad], culprit
    return found


def collectives_begun() -> int:
    groups: list[Any] = list(dist.distributed_c10d._world.pg_map)
    return sum(group._get_sequence_number_for_group() for group in groups)
