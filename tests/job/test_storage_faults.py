"""Storage that is full, fails or never answers, and a folder that keeps one checkpoint."""

import os
import random
import signal
import time

import pytest
from jobs import BACKSTAY, ENDLESS, backstay, ckpt, wait_until

FLAGS = ["--nproc-per-node=3", "--persistent-ckpt-interval=20", "--storage-timeout=2"]
CAUSES = {"full": "No space left", "failing": "Input/output error", "silent": "has not answered"}


@pytest.fixture
def switch(job, monkeypatch):
    """While this is a link to a fault's name, the persistent folder has that fault."""
    monkeypatch.setenv("LD_PRELOAD", str(BACKSTAY.parents[1] / "tests" / "libfaulty_storage.so"))
    monkeypatch.setenv("FAULTY_FOLDER", str(job.persistent))
    monkeypatch.setenv("FAULTY_SWITCH", str(job.folder / "switch"))
    return job.folder / "switch"


def wait_for_commit(job, tier):
    job.wait_for("committed", len(job.committed(tier)) + 1, tier=tier)


@pytest.mark.parametrize("fault", CAUSES)
def test_training_and_recovery_go_on_and_the_tier_catches_up(job, switch, fault):
    process = job.start(*FLAGS, steps=ENDLESS)
    wait_for_commit(job, "persistent")
    switch.symlink_to(fault)
    wait_until(lambda: CAUSES[fault] in process.output(), "a warning")
    os.kill(job.pid_of(rank=1), signal.SIGKILL)
    restored = job.wait_for("restored")
    job.wait_for("step", step=restored["step"] + 50)
    last_before = job.committed("persistent")[-1]
    switch.unlink()
    wait_for_commit(job, "persistent")
    last = job.stop(process)

    assert job.faults() == [("rank_killed", 0, 1)] and restored["sources"] == ["memory"]
    # The steps that it missed were skipped, not queued.
    assert not any(
        last_before < step < restored["step"] for step in job.committed("persistent")[:-1]
    )
    assert ckpt("verify", job.persistent, f"--step={last}")[0]["ok"]


@pytest.mark.parametrize("fault", ["silent", pytest.param("full", marks=pytest.mark.long)])
def test_a_job_whose_last_save_cannot_be_made_exits_and_later_resumes(
    job, undisturbed, switch, fault
):
    process = job.start(*FLAGS, steps=ENDLESS)
    wait_for_commit(job, "persistent")
    switch.symlink_to(fault)
    process.terminate()
    assert CAUSES[fault] in job.finish(process, status=1)
    switch.unlink()
    saved = [row["step"] for row in ckpt("ls", job.persistent) if row["state"] == "whole"][-1]
    job.run(*FLAGS, steps=saved + 5)

    assert job.restores() == [(saved, ["persistent"])]
    assert job.digest() == undisturbed(3, saved + 5)


def test_a_full_local_disk_holds_up_no_other_tier(job, switch, monkeypatch):
    monkeypatch.setenv("FAULTY_FOLDER", str(job.local))
    process = job.start(*FLAGS, "--local-ckpt-dir=local", "--local-ckpt-interval=10", steps=ENDLESS)
    wait_for_commit(job, "local")
    switch.symlink_to("full")
    wait_until(lambda: "not saved to local disk" in process.output(), "a warning")
    wait_for_commit(job, "persistent")
    assert backstay("ckpt", "verify", job.local).returncode == 0
    switch.unlink()
    wait_for_commit(job, "local")
    job.stop(process)

    assert job.faults() == []


def test_keeping_one_on_four_nodes_leaves_a_whole_checkpoint_at_every_instant(job):
    process = job.start(
        "--simulate-nodes=4", "--keep=1", "--persistent-ckpt-interval=1", steps=ENDLESS
    )
    chance = random.Random(1)
    for _ in range(15):
        # Pruning comes just before the event, so each look falls somewhere in the next save.
        wait_for_commit(job, "persistent")
        time.sleep(chance.uniform(0, 0.08))
        # Far too briefly for any node to be missed.
        os.killpg(process.pid, signal.SIGSTOP)
        rows = backstay("ckpt", "verify", job.persistent).stdout.splitlines()
        os.killpg(process.pid, signal.SIGCONT)
        whole = [row for row in rows if row.endswith(": ok")]
        assert 1 <= len(whole) <= 2, rows
    last = job.stop(process)

    assert [row["step"] for row in ckpt("ls", job.persistent)] == [last]
