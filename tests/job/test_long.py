"""Minutes of faults."""

import os
import random
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from jobs import ENDLESS, ckpt

pytestmark = pytest.mark.long


def footprint(job, pids):
    """Private memory, mapped memory and descriptors of some processes, and the job's disk use."""
    status = "".join(Path(f"/proc/{pid}/status").read_text() for pid in pids)
    private, shared = (
        sum(map(int, re.findall(rf"{field}:\s+(\d+)", status))) for field in ("RssAnon", "RssShmem")
    )
    descriptors = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)
    return private, shared, descriptors, len(list(job.folder.glob("**/step-*/*")))


def test_memory_descriptors_and_disk_level_off_over_200_saves_and_20_kills(job, undisturbed):
    flags = ["--simulate-nodes=2", "--nproc-per-node=2", "--local-ckpt-dir=local"]
    flags += ["--replica-interval=2", "--local-ckpt-interval=5", "--persistent-ckpt-interval=5"]
    process = job.start(*flags, steps=ENDLESS)
    footprints = []
    for kills in range(21):
        job.wait_for("committed", 10 * (kills + 1), tier="persistent")
        # Rank 0 survives throughout, and rank 1 is new each time.
        pids = [job.pid_of(node=0), job.pid_of(node=1), job.pid_of(rank=0), job.pid_of(rank=1)]
        footprints.append(footprint(job, pids))
        if kills < 20:
            os.kill(pids[-1], signal.SIGKILL)
            job.wait_for("restored", kills + 1)
    last = job.stop(process)

    # A save in progress adds a little to each, so the quietest moments are compared.
    for series in zip(*footprints, strict=True):
        assert min(series[-7:]) <= 1.2 * max(series[:7])
    assert job.digest() == undisturbed(4, last)


def peak_memory(job, flags):
    """Runs two ranks until they have saved. The most that the agent and a rank had resident."""
    saves = len(job.committed("persistent"))
    process = job.start(*flags, "--nproc-per-node=2", steps=ENDLESS)
    job.wait_for("committed", saves + 2, tier="persistent")
    pids = [job.pid_of(node=0), job.pid_of(rank=0), job.pid_of(rank=1)]
    status = "".join(Path(f"/proc/{pid}/status").read_text() for pid in pids)
    job.stop(process)
    agent, *ranks = (int(kib) << 10 for kib in re.findall(r"VmHWM:\s+(\d+)", status))
    return agent, max(ranks)


def test_a_resume_needs_no_more_memory_than_a_fresh_start(job):
    flags = ["--hidden-size=768", "--ffn-hidden-size=2048", "--num-layers=4"]
    flags += ["--global-batch-size=2", "--local-ckpt-dir=local", "--persistent-ckpt-interval=3"]
    fresh = peak_memory(job, flags)
    peaks = {"local": peak_memory(job, flags)}
    shutil.rmtree(job.local)
    peaks["persistent"] = peak_memory(job, flags)
    job.run(*flags, steps=job.committed("persistent")[-1] + 1)
    peaks["resharded"] = peak_memory(job, flags)

    assert [sources for _, sources in job.restores()] == [["local"], *[["persistent"]] * 3]
    # Far less than a second copy of one rank's half would take.
    allowance = ckpt("ls", job.local)[-1]["bytes"] / 10
    print(f"fresh: {fresh}, resumed: {peaks}, allowance: {allowance}")
    for source, (agent, rank) in peaks.items():
        assert agent <= fresh[0] + allowance and rank <= fresh[1] + allowance, source


@pytest.mark.parametrize("seed", range(3))
def test_faults_of_every_kind_at_random_moments_end_exact(job, undisturbed, seed):
    chance = random.Random(seed)
    flags = ["--simulate-nodes=3", "--nproc-per-node=2", "--local-ckpt-dir=local"]
    flags += ["--replica-interval=3", "--local-ckpt-interval=11", "--persistent-ckpt-interval=17"]
    process = job.start(*flags, "--max-restarts=50", steps=ENDLESS)
    job.wait_for("committed", tier="persistent")
    for _ in range(40):
        restores = len(job.restores())
        job.wait_for("step", len(job.events("step")) + chance.randrange(1, 12))
        # Half of the faults come in pairs, so that the second lands in the first one's recovery.
        kinds = chance.choices(["rank", "rank", "hang", "node"], k=chance.randrange(1, 3))
        if chance.random() < 0.1:
            job.kill_everything()
            process = job.start(*flags, "--max-restarts=50", steps=ENDLESS)
            kinds = []
        for kind in kinds:
            which = (
                {"node": chance.randrange(3)} if kind == "node" else {"rank": chance.randrange(6)}
            )
            number = signal.SIGSTOP if kind == "hang" else signal.SIGKILL
            subprocess.run(["kill", f"-{number:d}", str(job.pid_of(**which))], capture_output=True)
        job.wait_for("restored", restores + 1)
    last = job.stop(process)

    assert min(step for step, _ in job.restores()) > 0
    assert job.digest() == undisturbed(6, last)
