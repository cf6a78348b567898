"""The overlapped copy of a GPU's tensors, with streams that lag as far as they are allowed to."""

import contextlib
import threading

import torch

from backstay._overlap import Overlap, Streams, Transfer


class LaggingStreams(Streams):
    def __init__(self):
        self.queued, self.is_aside, self.copied = [], False, threading.Event()

    @staticmethod
    def is_device(tensor):
        return True

    def copy(self, source, window):
        if self.is_aside:
            self.queued.append((source, window))
        else:
            window.copy_(source)

    @contextlib.contextmanager
    def aside(self):
        self.copied.clear()
        self.is_aside = True
        yield
        self.is_aside = False

    def hold_back(self):
        while self.queued:
            source, window = self.queued.pop()
            window.copy_(source)
        self.copied.set()

    def wait(self):
        self.copied.wait()


def test_a_tensor_that_changes_too_early_costs_one_snapshot_and_is_then_copied_eagerly():
    overlap = Overlap(streams := LaggingStreams())
    tensors = {name: torch.zeros(100) for name in ("weight", "clamped", "buffer")}
    slot = {name: torch.empty(400, dtype=torch.uint8) for name in tensors}
    published, deferred = [], []

    def publish():
        published.append({name: slot[name].view(torch.float32)[7].item() for name in slot})

    for _ in range(3):
        transfers = [
            Transfer(n, t.view(torch.uint8), slot[n], n != "buffer") for n, t in tensors.items()
        ]
        overlap.begin(transfers, publish)
        deferred.append(len(streams.queued))
        # The next forward pass, and then the optimizer.
        tensors["buffer"] += 1
        tensors["clamped"].data[7] += 1
        streams.hold_back()
        tensors["weight"] += 1
        overlap.end()

    assert deferred == [2, 1, 1] and overlap.eager == {"clamped"}
    assert published == [dict.fromkeys(tensors, 1), dict.fromkeys(tensors, 2)]
