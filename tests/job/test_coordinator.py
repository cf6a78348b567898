"""The coordinator alone, its loss, and nodes that wake after they were replaced."""

import os
import signal

import pytest
from jobs import BACKSTAY, ENDLESS, ckpt, wait_until

NODE = ["--nnodes=3", "--network-interface=lo", "--replica-interval=5"]


def start_coordinator(job):
    flags = ["--job-name=job", "--persistent-ckpt-dir=persistent", "--network-interface=lo"]
    process = job.launch([BACKSTAY, "coordinator", *flags])
    wait_until(lambda: "coordinating" in process.output() or process.poll(), "the coordinator")
    return process


def test_a_lone_coordinator_runs_the_job_and_ends_with_it(job, undisturbed):
    coordinator = start_coordinator(job)
    assert "has a coordinator already" in job.finish(start_coordinator(job), status=2)
    nodes = [job.start(*NODE, "--inject=rank_killed@step=20") for _ in range(3)]

    assert [job.finish(node) for node in nodes] == [""] * 3
    assert "finished step 60" in job.finish(coordinator)
    assert job.restores() == [(20, ["memory"])]
    assert job.digest() == undisturbed(3)


def test_the_nodes_take_over_from_a_lone_coordinator(job, undisturbed):
    coordinator = start_coordinator(job)
    job.run("--simulate-nodes=3", "--inject=coordinator_killed@step=20")

    assert coordinator.wait() == -signal.SIGKILL
    assert job.faults() == [("coordinator_killed", None, None)]
    assert job.restores() == [(20, ["memory"])] and len(job.events("rank_started")) == 3
    assert job.digest() == undisturbed(3)


def test_the_coordinators_node_is_lost_again_and_again_amid_commits(job, undisturbed):
    flags = ["--simulate-nodes=3", "--spares=1", "--replica-interval=1", "--keep=1"]
    kills = [f"--inject=coordinator_killed@step={step}" for step in (15, 30, 45)]
    job.run(*flags, "--persistent-ckpt-interval=1", *kills)

    assert len(job.events("fault_injected")) == len(job.restores()) == 3
    assert all(step > 0 for step, _ in job.restores())
    assert job.digest() == undisturbed(3)


def test_a_node_is_killed_while_it_joins(job, undisturbed):
    first, doomed = (job.start(*NODE, f"--node-rank={node}") for node in (0, 1))
    job.wait_for("node_started", node=1)
    os.killpg(doomed.pid, signal.SIGKILL)
    for node in [first, job.start(*NODE), job.start(*NODE)]:
        job.finish(node)

    assert job.digest() == undisturbed(3)


@pytest.mark.parametrize("hosts_coordinator", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_frozen_node_wakes_as_a_spare(job, undisturbed, hosts_coordinator):
    flags = [*NODE, "--persistent-ckpt-interval=5", "--keep=1"]
    nodes = [job.start(*flags, "--node-rank=0", steps=ENDLESS)]
    job.wait_for("node_started")
    nodes += [job.start(*flags, f"--node-rank={node}", steps=ENDLESS) for node in (1, 2)]
    job.wait_for("committed", tier="replica")
    nodes.append(job.start(*flags, steps=ENDLESS))
    job.wait_for("spare_started")
    victim = 0 if hosts_coordinator else 1
    job.command("inject", f"node_frozen,node={victim}")
    restored = job.wait_for("restored")
    os.kill(nodes[victim].pid, signal.SIGCONT)
    job.wait_for("spare_started", pid=nodes[victim].pid)
    last = job.stop(nodes[2], *nodes)

    assert job.faults() == [("node_lost", victim, None)]
    assert restored["step"] > 0 and "replica" in restored["sources"]
    assert all(row["ok"] for row in ckpt("verify", job.persistent, f"--step={last}"))
    assert job.digest() == undisturbed(3, last)


def test_a_crash_loop_that_takes_the_coordinator_each_time_ends(job):
    flags = ["--simulate-nodes=2", "--replicas=0", "--max-restarts=2"]
    output = job.run(*flags, *["--inject=coordinator_killed@step=5"] * 8, status=1)

    assert "giving up after 2 restarts" in output
    assert len(job.events("fault_injected")) == 3
