"""Copies a GPU's tensors to a slot while the next step runs."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import torch

from backstay._errors import BackstayError


def fingerprint(data: torch.Tensor) -> torch.Tensor:
    """A sum of bytes' words, which any device computes alike."""
    is_words = len(data) % 4 == 0 and data.storage_offset() % 4 == 0
    return (data.view(torch.int32) if is_words else data).sum(dtype=torch.int32)


class Streams:
    """All that is particular to CUDA."""

    def __init__(self) -> None:
        self._side = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self._copied = torch.cuda.Event(blocking=True)  # type: ignore[no-untyped-call]

    @staticmethod
    def is_device(tensor: torch.Tensor) -> bool:
        return tensor.is_cuda

    def pin(self, slot: torch.Tensor) -> None:
        status = torch.cuda.cudart().cudaHostRegister(slot.data_ptr(), len(slot), 0)  # type: ignore[no-untyped-call]
        if int(status) != 0:
            raise BackstayError(f"a snapshot slot can't be pinned: {status}")

    def copy(self, source: torch.Tensor, window: torch.Tensor) -> None:
        window.copy_(source, non_blocking=True)

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """Copies in here follow the work so far, and run beside later work."""
        self._side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._side):
            yield
            self._copied.record()

    def hold_back(self) -> None:
        """Later work follows those copies."""
        self._copied.wait()

    def wait(self) -> None:
        self._copied.synchronize()


class Transfer(NamedTuple):
    name: str
    # Bytes. None stands for zeros.
    source: torch.Tensor | None
    window: torch.Tensor
    # Only an optimizer's step is meant to change it.
    may_wait: bool


class Overlap:
    def __init__(self, streams: Streams) -> None:
        self.streams = streams
        # The tensors that have been caught changing before their copy was done.
        self.eager: set[str] = set()
        self._verifier = ThreadPoolExecutor(1, "backstay-verifier")
        self._pending: Future[None] | None = None

    def begin(self, transfers: Sequence[Transfer], publish: Callable[[], object]) -> None:
        """`publish` is called on another thread, unless a tensor changes too early."""
        late = []
        for name, source, window, may_wait in transfers:
            if source is None:
                window.zero_()
            elif not self.streams.is_device(source):
                window.copy_(source)
            elif may_wait and name not in self.eager and source.storage_offset() % 4 == 0:
                late.append((name, source, window))
            else:
                self.streams.copy(source, window)
        # In the training stream's order, so these are of the step's own values.
        sums = (
            torch.stack([fingerprint(source) for _, source, _ in late]) if late else torch.empty(0)
        )
        expected = sums.to("cpu", non_blocking=True)
        with self.streams.aside():
            for _, source, window in late:
                self.streams.copy(source, window)

        def verify() -> None:
            self.streams.wait()
            pairs = zip(late, expected.tolist(), strict=True)
            torn = [name for (name, _, window), wanted in pairs if fingerprint(window) != wanted]
            self.eager.update(torn)
            if not torn:
                publish()

        self._pending = self._verifier.submit(verify)

    def end(self) -> None:
        """Waits until the snapshot is published or given up."""
        pending, self._pending = self._pending, None
        if pending is not None:
            pending.result()
