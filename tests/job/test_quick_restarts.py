"""What a recovery does ahead of need, and what it must still wait for."""

import ctypes
import os
import signal
import subprocess
import sys

import pytest
from jobs import ENDLESS, ROOT

PTRACE_SEIZE = 0x4206

TWO_COPIES = """
import mmap, os, resource, signal
import host

PAGES, PAGE = 512, mmap.PAGESIZE
memory = mmap.mmap(-1, 2 * PAGES * PAGE, mmap.MAP_PRIVATE)
memory.madvise(mmap.MADV_NOHUGEPAGE)
memory.write(b"h" * len(memory))

def faults_of_writing(half):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for page in range(half * PAGES, (half + 1) * PAGES):
        memory[page * PAGE] = 0
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

if (rank := os.fork()) == 0:
    faults_of_writing(0)
    os.kill(os.getpid(), signal.SIGSTOP)
os.waitpid(rank, os.WUNTRACED)
if (standby := os.fork()) == 0:
    host.fault_in_like(rank)
    print(memory.find(b"\\0", 0), faults_of_writing(0), faults_of_writing(1), flush=True)
    os._exit(0)
os.waitpid(standby, 0)
os.kill(rank, signal.SIGKILL)
"""


def test_a_death_is_reported_before_the_kernel_tells_but_replaced_only_after(job, undisturbed):
    process = job.start("--nproc-per-node=2", steps=ENDLESS)
    job.wait_for("step", step=20)
    victim = job.pid_of(rank=1)
    # A traced process's parent hears of its end only once the tracer has.
    if ctypes.CDLL(None).ptrace(PTRACE_SEIZE, victim, None, None) != 0:
        pytest.skip("tracing a process is not permitted")
    os.kill(victim, signal.SIGKILL)
    try:
        fault = job.wait_for("fault")
        started = len(job.events("rank_started"))
    finally:
        os.waitpid(victim, 0)
    job.wait_for("restored")
    last = job.stop(process)

    assert "was killed by SIGKILL" in fault["reason"] and started == 2
    assert job.faults() == [("rank_killed", 0, 1)]
    assert job.digest() == undisturbed(2, last)


def test_a_warm_copy_takes_a_ranks_page_faults_ahead_and_none_of_its_values():
    command = [sys.executable, "-B", "-c", TWO_COPIES]
    output = subprocess.check_output(command, cwd=ROOT / "python", text=True)
    first_changed, like_the_rank, elsewhere = map(int, output.split())

    assert first_changed == -1
    assert like_the_rank < 256 and elsewhere >= 512
