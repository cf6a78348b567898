"""A rank dies or hangs, and the job goes on from memory."""

import os
import signal

import pytest
from jobs import ENDLESS, STEPS


@pytest.mark.parametrize("kind", ["rank_killed", "rank_hung"])
@pytest.mark.parametrize(("per_node", "victim"), [(1, 0), (2, 3)])
def test_injected_fault_costs_no_step(job, undisturbed, kind, per_node, victim):
    inject = f"--inject={kind}@step=25,rank={victim}"
    output = job.run("--simulate-nodes=2", f"--nproc-per-node={per_node}", inject)

    assert [e["kind"] for e in job.events("fault_injected")] == [kind]
    assert job.faults() == [(kind, victim // per_node, victim)]
    assert job.restores() == [(25, ["memory"])]
    assert [e["step"] for e in job.events("step")] == list(range(1, STEPS + 1))
    # Only the culprit was replaced.
    started = sorted(e["rank"] for e in job.events("rank_started"))
    assert started == sorted([*range(2 * per_node), victim])
    assert f"fault ({kind}): rank {victim} on node {victim // per_node}" in output
    assert "step 25 from memory, 0 steps to redo" in output
    assert job.digest() == undisturbed(2 * per_node)
    job.wait_until_all_are_gone()


@pytest.mark.parametrize(
    ("number", "kind"), [(signal.SIGKILL, "rank_killed"), (signal.SIGSTOP, "rank_hung")]
)
def test_signal_from_outside(job, undisturbed, number, kind):
    process = job.start("--simulate-nodes=2", "--nproc-per-node=2", steps=ENDLESS)
    job.wait_for("step", step=20)
    os.kill(job.pid_of(rank=1), number)
    restored = job.wait_for("restored")
    last = job.stop(process)

    assert job.faults() == [(kind, 0, 1)]
    assert restored["sources"] == ["memory"]
    assert restored["step"] == job.committed("memory", before=restored["time"])[-1] >= 20
    assert job.digest() == undisturbed(4, last)


def test_a_storm_of_kills_at_any_moment_ends_exact(job, undisturbed):
    flags = ["--simulate-nodes=2", "--nproc-per-node=2", "--local-ckpt-dir=local"]
    flags += ["--replica-interval=3", "--local-ckpt-interval=7", "--persistent-ckpt-interval=20"]
    job.run(*flags, "--sim-fault-desc=rank_killed,0.05", "--max-restarts=1000", steps=300)

    assert len(job.faults()) >= 3
    assert {tuple(sources) for step, sources in job.restores() if step > 0} == {("memory",)}
    assert job.digest() == undisturbed(4, 300)


def test_sparse_snapshots_redo_the_steps_since(job, undisturbed):
    # The persistent tier's steps are snapshots too, and must not displace the memory tier's.
    flags = ["--memory-ckpt-interval=10", "--persistent-ckpt-interval=7"]
    output = job.run("--nproc-per-node=3", *flags, "--inject=rank_killed@step=33")

    assert job.restores() == [(30, ["memory"])]
    assert "3 steps to redo" in output
    assert job.committed("memory") == [10, 20, 30, 40, 50, 60]
    assert job.digest() == undisturbed(3)


def test_snapshots_by_the_clock(job, undisturbed):
    job.run("--nproc-per-node=3", "--memory-ckpt-interval=1ms", "--inject=rank_killed@step=40")

    (restored,) = job.events("restored")
    assert restored["sources"] == ["memory"]
    assert job.committed("memory", before=restored["time"])[-1] <= restored["step"] <= 40
    assert job.digest() == undisturbed(3)


def test_with_nothing_saved_it_starts_again_and_says_so(job, undisturbed):
    output = job.run("--memory-ckpt-interval=-1", "--inject=rank_killed@step=9")

    assert job.restores() == [(0, [])]
    assert "starting again from step 0, 9 steps to redo" in output
    assert job.digest() == undisturbed(1)


def test_a_fault_at_the_last_step_still_saves_it(job, undisturbed):
    job.run("--nproc-per-node=3", f"--inject=rank_killed@step={STEPS}")

    assert job.restores() == [(STEPS, ["memory"])]
    assert job.digest() == undisturbed(3)
