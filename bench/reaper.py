"""Runs a command, and ends every process that descends from it.

Launchers put their workers in new sessions and NVRx detaches its monitors, so a process group
doesn't hold a job. This process adopts the orphans instead. It kills them all when the command
exits, on SIGTERM, and when the suite dies.
"""

import ctypes
import os
import signal
import sys
from pathlib import Path

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36


def prctl(option: int, value: int) -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(option, ctypes.c_ulong(value), 0, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), f"prctl({option}) failed")


def children() -> list[int]:
    marker = f"\nPPid:\t{os.getpid()}\n".encode()
    pids = []
    for status in Path("/proc").glob("[0-9]*/status"):
        try:
            if marker in status.read_bytes():
                pids.append(int(status.parent.name))
        except OSError:
            continue  # Someone else's process has just ended.
    return pids


def kill_descendants() -> None:
    # A child's id can't be reused until it is reaped, and its own children then become ours.
    while pids := children():
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        for pid in pids:
            os.waitpid(pid, 0)


def run(command: list[str]) -> int:
    signals = {signal.SIGTERM, signal.SIGCHLD}
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
    leader = os.posix_spawnp(command[0], command, os.environ, setsigmask=(), setpgroup=0)
    try:
        while signal.sigwait(signals) == signal.SIGCHLD:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == leader:
                    code = os.waitstatus_to_exitcode(ended[1])
                    return code if code >= 0 else 128 - code
        return 128 + signal.SIGTERM
    finally:
        kill_descendants()


if __name__ == "__main__":
    sys.exit(run(sys.argv[1:]))
