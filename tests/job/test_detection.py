"""Ranks that are stuck or slow, and hosts that keep failing."""

import socket

import pytest
from jobs import ENDLESS, STEPS, wait_until


@pytest.mark.parametrize("limit", ["--timeout-floor=1", "--step-timeout=1"])
def test_a_stuck_rank_is_told_from_those_that_wait_for_it(job, undisturbed, limit):
    flags = ["--simulate-nodes=2", "--nproc-per-node=2", limit]
    output = job.run(*flags, "--inject=rank_stuck@step=10,rank=2")

    assert job.faults() == [("rank_stuck", 1, 2)]
    (fault,) = job.events("fault")
    assert fault["waiting"] == [0, 1, 3]
    assert fault["host"] == job.events("node_started", node=1)[0]["host"]
    assert "backstay::rank::Client::" in fault["stack"]
    assert "didn't complete step 11" in output and "waiting for it: 0, 1, 3" in output
    assert job.restores() == [(10, ["memory"])]
    assert len(job.events("rank_started")) == 5
    assert job.digest() == undisturbed(4)


def test_a_slow_rank_is_named_and_left_running(job, undisturbed):
    process = job.start("--nproc-per-node=3", "--inject=rank_slow@step=5,rank=1", steps=ENDLESS)
    fault = job.wait_for("fault")
    last = job.stop(process)

    assert job.faults() == [("rank_slow", 0, 1)] and fault["host"] == socket.gethostname()
    assert "more slowly than the median rank" in fault["reason"]
    assert job.restores() == [] and len(job.events("rank_started")) == 3
    assert job.digest() == undisturbed(3, last)


def test_a_slow_rank_is_replaced_if_that_is_asked_for(job, undisturbed):
    flags = ["--nproc-per-node=3", "--replace-stragglers", "--inject=rank_slow@step=5,rank=0"]
    process = job.start(*flags, steps=ENDLESS)
    restored = job.wait_for("restored")
    last = job.stop(process)

    assert job.faults() == [("rank_slow", 0, 0)] and restored["sources"] == ["memory"]
    assert [e["rank"] for e in job.events("rank_started")][3:] == [0]
    assert job.digest() == undisturbed(3, last)


KILLS = [f"--inject=rank_killed@step={step},node=1" for step in (10, 20, 30)]


def test_a_host_that_keeps_failing_hands_its_state_to_a_spare(job, undisturbed):
    job.run("--simulate-nodes=3", "--spares=1", "--replica-interval=-1", *KILLS)

    before, after = (e["host"] for e in job.events("node_started", node=1))
    assert [e["host"] for e in job.events("excluded")] == [before]
    assert [e["host"] for e in job.events("spare_started")] == [after, before]
    assert job.restores() == [(10, ["memory"]), (20, ["memory"]), (30, ["memory", "replica"])]
    assert job.digest() == undisturbed(3)


def test_a_host_that_the_job_cannot_do_without_stays(job, undisturbed):
    job.run("--simulate-nodes=3", *KILLS)

    assert job.events("excluded") == [] and len(job.events("node_started")) == 3
    assert job.restores() == [(step, ["memory"]) for step in (10, 20, 30)]
    assert job.digest() == undisturbed(3)


def test_a_rank_that_dies_at_one_step_each_time_ends_the_job(job):
    kills = ["--inject=rank_killed@step=9,rank=1"] * 4
    flags = ["--nproc-per-node=3", "--memory-ckpt-interval=4", "--max-restarts=2"]
    output = job.run(*flags, *kills, status=1)

    assert "giving up after 2 restarts" in output
    assert job.faults() == [("rank_killed", 0, 1)] * 3
    assert job.restores() == [(8, ["memory"])] * 2
    assert job.events("fault")[0]["reason"] in job.events("failed")[0]["reason"]
    assert job.committed("persistent") == []


def test_a_corrupted_piece_is_read_from_its_other_copy(job, undisturbed):
    flags = ["--simulate-nodes=3", "--local-ckpt-dir=local", "--local-ckpt-interval=200"]
    job.start(*flags, steps=ENDLESS)
    saved = job.wait_for("committed", tier="local")["step"]
    piece = job.checkpoint(saved, job.local / "node-1") / "rank-00001.piece"
    intact = piece.read_bytes()
    job.command("inject", "ckpt_corrupt,rank=1")
    wait_until(lambda: piece.read_bytes() != intact, "the damage")
    job.kill_everything()
    assert job.committed("local") == [saved]
    output = job.run(*flags, steps=saved + 5)

    assert job.restores() == [(saved, ["local"])] and str(piece.relative_to(job.folder)) in output
    assert job.digest() == undisturbed(3, saved + 5)


@pytest.mark.parametrize(
    ("kind", "cause"), [("disk_full", "No space left"), ("storage_stalled", "has not answered")]
)
def test_an_injected_fault_of_storage_passes(job, undisturbed, kind, cause):
    flags = ["--simulate-nodes=3", "--persistent-ckpt-interval=10", "--storage-timeout=0.5"]
    job.run(*flags, f"--inject={kind}@step=19,for=1.5")

    assert any(cause in e["message"] for e in job.events("warning"))
    assert job.faults() == [] and job.committed("persistent")[-1] == STEPS
    assert job.digest() == undisturbed(3)
