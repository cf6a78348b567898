"""A job's state, on its way to and from the agent's slots."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from backstay import _peers, _values
from backstay._capture import Capture, Roots, form_of
from backstay._errors import StateError
from backstay._native import lib, result_of
from backstay._overlap import Overlap, Streams, Transfer
from backstay._plan import Plan, bytes_of, dense, shares_of, values_share
from backstay._restore import Restorer
from backstay._shards import local_part

_MIB = 1 << 20
_SAMPLED = 8


class Snapshots:
    """The tensors that the state has or foretells now get a place in the slots for good."""

    def __init__(
        self, job: int, state: dict[str, Any], rank: int, ranks: int, wrappers: Sequence[Any]
    ) -> None:
        self._job, self._state = job, state
        self.roots = Roots(state, wrappers)
        template = Capture(state, self.roots, foretell=True)
        self._template: Capture | None = template
        shares = shares_of(template, rank, ranks)
        self._forms = {path: form_of(leaf) for path, leaf in template.tensors.items()}
        least = int(os.environ.get("BACKSTAY_VALUES_MIB", 1)) * _MIB
        room = _values.room_for(max(least, 4 * len(_values.pack(template.skeleton))))
        self._values = torch.zeros(room, dtype=torch.uint8, device="cpu")
        names = _peers.agree(shares)
        shares.sort(key=lambda share: (share.place.name, tuple(share.place.start)))
        self.plan = Plan([*shares, values_share(room, rank)], judge=True)
        for name in names:
            lib.backstay_layout_mention(self.plan.layout.handle, name.encode())
        self.weights = [
            share
            for share in shares
            if share.trained and isinstance(template.tensors[share.path], torch.nn.Parameter)
        ]

        some = self.weights or shares
        # A few tensors that stand for all, to tell cheaply whether the state has moved on.
        self.sample = [template.tensors[each.path] for each in some[:: 1 + len(some) // _SAMPLED]]

        self._windows: dict[int, list[torch.Tensor]] = {}
        self._overlap = None
        if any(Streams.is_device(local_part(leaf)) for leaf in template.tensors.values()):
            streams = Streams()
            self._overlap = Overlap(streams)
            for optimizer in self.roots.optimizers:
                optimizer.register_step_pre_hook(lambda *_: streams.hold_back())

    def restore(self, slot: int | None) -> None:
        """Call it once, with nothing for a new job."""
        template, self._template = self._template, None
        if template is not None and slot:
            leaves = {**template.tensors, _values.NAME: self._values}
            self.plan.fill(leaves, lambda data: lib.backstay_job_restore(self._job, data), slot)
            Restorer(template.objects, template.tensors).restore(
                self._state, _values.unpack(self._values)
            )

    def capture(self) -> Capture:
        return Capture(self._state, self.roots, self._forms)

    def _open(self, step: int, last: bool, capture: Capture) -> tuple[dict[str, Any], int]:
        self.settle()
        packed = _values.pack(capture.skeleton)
        if len(packed) > len(self._values):
            raise self._overflow(capture, len(packed))
        _values.fill(self._values, packed)
        slot = result_of(lib.backstay_job_acquire, self._job, step, last)
        return {**capture.tensors, _values.NAME: self._values}, slot

    def take(self, step: int, last: bool, capture: Capture | None = None) -> None:
        began = time.perf_counter()
        tensors, slot = self._open(step, last, capture or self.capture())
        if self._overlap is None:
            data = self.plan.addresses(tensors)
            lib.backstay_job_publish(self._job, data, time.perf_counter() - began)
            return
        # With no optimizer to hold back, nothing says when a weight will change.
        transfers = self._transfers(tensors, slot, not last and bool(self.roots.optimizers))
        lost = time.perf_counter() - began
        self._overlap.begin(transfers, lambda: lib.backstay_job_publish(self._job, None, lost))
        if last:
            self.settle()

    def draft(self, step: int) -> None:
        """Fills a slot, which counts for nothing unless `publish_draft` comes next."""
        tensors, slot = self._open(step, True, self.capture())
        for _, source, window, _ in self._transfers(tensors, slot, may_wait=False):
            window.zero_() if source is None else window.copy_(source)

    def publish_draft(self) -> None:
        lib.backstay_job_publish(self._job, None, 0)

    def settle(self) -> None:
        """Waits for a snapshot that is under way."""
        if self._overlap is not None:
            self._overlap.end()

    def _transfers(self, tensors: Mapping[str, Any], slot: int, may_wait: bool) -> list[Transfer]:
        if slot not in self._windows:
            if self._overlap is not None:
                self._overlap.streams.pin(self.plan.layout.view(slot))
            self._windows[slot] = self.plan.windows(slot)
        transfers = []
        for (share, begin, end), window in zip(self.plan.parts, self._windows[slot], strict=True):
            leaf = tensors.get(share.path)
            source = None if leaf is None else bytes_of(dense(leaf))[begin:end]
            transfers.append(Transfer(share.path, source, window, may_wait and share.trained))
        return transfers

    def _overflow(self, capture: Capture, size: int) -> StateError:
        path, node = "", capture.skeleton
        while type(node) is list and node[0] in _values.MAPPINGS and node[1]:
            key, child = max(
                zip(*node[1:], strict=True), key=lambda pair: len(_values.pack(pair[1]))
            )
            if path and 2 * len(_values.pack(child)) < size:
                break
            path, node = f"{path}.{key}", child
        return StateError(
            f"{path[1:]} can't be stored: plain values, and tensors that are new or reshaped since "
            f"the Job was made, take {size / _MIB:.1f} MiB, and have {len(self._values) // _MIB}. "
            "Create such tensors before the Job, or raise BACKSTAY_VALUES_MIB"
        )
