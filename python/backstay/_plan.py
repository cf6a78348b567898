"""What a rank puts in its piece, and how its tensors get there and back.

Ranks that hold tensors alike each keep an equal part of those bytes, and share the parts out again
after a restore. So a snapshot of replicated state takes a fraction of the time and the memory.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from backstay import _values
from backstay._capture import Capture
from backstay._native import Addresses, Layout, Place, lib
from backstay._shards import PLAIN_TENSORS, Share, Traits, describe, local_part

# Tensors are cut only at multiples of this many bytes, and smaller ones travel together.
_CUT = 64
_BUCKET_BYTES = 1 << 20


class Part(NamedTuple):
    """A range of one tensor's bytes."""

    share: Share
    begin: int
    end: int


def shares_of(capture: Capture, rank: int, ranks: int) -> list[Share]:
    return [
        describe(path, leaf, capture.traits.get(id(leaf), Traits()), rank, ranks)
        for path, leaf in capture.tensors.items()
    ]


def values_share(size: int, rank: int) -> Share:
    return Share(
        _values.NAME, Place(_values.NAME, torch.uint8, (size,), (0,), (size,), 0, rank), size
    )


def dense(leaf: Any) -> torch.Tensor:
    """The tensor itself, if its elements are in order."""
    return local_part(leaf).detach().resolve_conj().resolve_neg().contiguous()


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8)


def _parts(bundle: Sequence[Share], members: Sequence[int]) -> Iterator[Part]:
    """Those that belong to the given member of each of the bundle's first groups."""
    sizes = [share.count * share.place.dtype.itemsize for share in bundle]
    low, high = 0, sum(sizes)
    for group, member in zip(bundle[0].groups, members, strict=False):
        low, high = (low + (high - low) * at // group.size() for at in (member, member + 1))
    for share, size, end in zip(bundle, sizes, itertools.accumulate(sizes), strict=True):
        first, last = (min(size, max(0, -((end - size - at) // _CUT) * _CUT)) for at in (low, high))
        # Somebody must have an empty tensor too.
        if first < last or (size == 0 and not any(members)):
            yield Part(share, first, last)


class Plan:
    """`shares` must be in the same order on all the ranks of a group."""

    def __init__(self, shares: Sequence[Share], judge: bool = False) -> None:
        self.shares = shares
        self._bundles: dict[tuple[dist.ProcessGroup, ...], list[Share]] = {}
        for share in shares:
            self._bundles.setdefault(share.groups, []).append(share)
        self.parts = [
            part
            for groups, bundle in self._bundles.items()
            for part in _parts(bundle, [group.rank() for group in groups])
        ]
        # Only a complex tensor, or one element's imaginary part, can be a contiguous lazy view.
        self._starts = [
            (share.path, begin, share.count == 1 or tuple(share.place.shape[-1:]) == (2,))
            for share, begin, _ in self.parts
        ]
        self.layout = Layout()
        for share, begin, end in self.parts:
            width = share.place.dtype.itemsize
            self.layout.add(
                share.place, begin // width, (end - begin) // width, judge and share.trained
            )

    def addresses(self, tensors: Mapping[str, Any]) -> Addresses:
        """Of each part on the host, and null for a tensor that `tensors` lacks."""
        addresses, staged = [], []
        for path, begin, may_be_lazy in self._starts:
            tensor = tensors.get(path)
            if tensor is None:
                addresses.append(0)
                continue
            if not (type(tensor) in PLAIN_TENSORS and tensor.is_cpu and tensor.is_contiguous()) or (
                may_be_lazy and (tensor.is_conj() or tensor.is_neg())
            ):
                tensor = dense(tensor).cpu()
                staged.append(tensor)
            addresses.append(tensor.data_ptr() + begin)
        return Addresses(addresses, (tensors, staged))

    def windows(self, slot: int) -> list[torch.Tensor]:
        """Each part's bytes in a slot."""
        whole = self.layout.view(slot)
        offsets = (lib.backstay_layout_offset(self.layout.handle, at) for at in itertools.count())
        return [
            whole[at : at + p.end - p.begin] for p, at in zip(self.parts, offsets, strict=False)
        ]

    def fill(self, leaves: Mapping[str, Any], copy: Any, slot: int | None = None) -> None:
        """Has `copy(addresses)` fill this rank's parts, and gets the rest from the other ranks.

        Given the slot that they come from, a device's parts go straight there.
        """
        targets = {share.path: dense(leaves[share.path]) for share in self.shares}
        on_host = {
            path: tensor if tensor.is_cpu else torch.empty_like(tensor, device="cpu")
            for path, tensor in targets.items()
            if tensor.is_cpu or slot is None
        }
        copy(self.addresses(on_host))
        windows = self.windows(slot) if slot and len(on_host) < len(targets) else None
        for index, (share, begin, end) in enumerate(self.parts):
            if not (target := targets[share.path]).is_cpu:
                source = windows[index] if windows else bytes_of(on_host[share.path])[begin:end]
                bytes_of(target)[begin:end].copy_(source)
        self._share_out(targets)
        for path, target in targets.items():
            if (live := local_part(leaves[path])).data_ptr() != target.data_ptr():
                live.detach().copy_(target)

    def _share_out(self, targets: Mapping[str, torch.Tensor]) -> None:
        for groups, bundle in self._bundles.items():
            for level, group in reversed(list(enumerate(groups))):
                outer = [each.rank() for each in groups[:level]]
                for member in range(group.size()):
                    parts = _parts(bundle, [*outer, member])
                    views = [bytes_of(targets[s.path])[a:b] for s, a, b in parts if a < b]
                    _broadcast(sorted(views, key=len, reverse=True), group, member)


def device_for(group: dist.ProcessGroup, tensor: torch.Tensor) -> torch.device:
    """Where the group can send it from."""
    kinds = group._device_types
    return tensor.device if torch.device(tensor.device.type) in kinds else kinds[0]


def _broadcast(views: list[torch.Tensor], group: dist.ProcessGroup, source: int) -> None:
    sent = [view.to(device_for(group, view)) for view in views]
    if sent:
        dist._broadcast_coalesced(group, sent, _BUCKET_BYTES, source)  # type: ignore[attr-defined]
    for view, copy in zip(views, sent, strict=True):
        if copy is not view:
            view.copy_(copy)
