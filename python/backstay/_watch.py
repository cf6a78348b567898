"""What the agent needs to name a stuck rank: its count of collectives, and its Python stack."""

import faulthandler
import os
import signal
import threading

from backstay._native import lib
from backstay._peers import collectives_begun

_STACK_SIGNAL = signal.SIGRTMIN + 7
_PERIOD = 0.25


class Watch:
    def __init__(self, job: int) -> None:
        self._job = job
        # faulthandler needs no GIL, so it shows a rank that is stuck with it too.
        self._stack = os.memfd_create("backstay-stack")
        faulthandler.register(_STACK_SIGNAL, self._stack, all_threads=False)
        lib.backstay_job_trace_with(job, _STACK_SIGNAL, self._stack)
        self.begin_step()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._count, name="backstay-watch", daemon=True)
        self._thread.start()

    def begin_step(self) -> None:
        self._before = collectives_begun()
        lib.backstay_job_count_collectives(self._job, 0)

    def _count(self) -> None:
        while not self._closing.wait(_PERIOD):
            lib.backstay_job_count_collectives(
                self._job, max(0, collectives_begun() - self._before)
            )

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        faulthandler.unregister(_STACK_SIGNAL)
        os.close(self._stack)
