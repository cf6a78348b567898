"""A node goes, and its pieces come back from their replicas."""

import os
import signal

import pytest
from jobs import ENDLESS, STEPS, free_port

NO_DISKS = ["--persistent-ckpt-interval=-1"]


def assert_restored_from_replica(job, interval):
    (restored,) = job.events("restored")
    assert restored["sources"] == ["memory", "replica"]
    # A step whose copies were all made counts, even if the fault came before it was announced.
    assert restored["step"] >= job.committed("replica", before=restored["time"])[-1] > 0
    assert restored["step"] % interval == 0
    assert job.committed("local") == []
    assert job.committed("persistent") == [
        (job.events("finished") or job.events("stopped"))[0]["step"]
    ]


# One of the two nodes hosts the coordinator, so both kinds of loss are here.
@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize("per_node", [1, 2])
def test_injected_loss(job, undisturbed, per_node, victim):
    flags = ["--simulate-nodes=2", f"--nproc-per-node={per_node}", "--replica-interval=100"]
    output = job.run(*flags, *NO_DISKS, f"--inject=node_lost@step=190,node={victim}", steps=300)

    assert job.faults() == [("node_lost", victim, None)]
    assert job.restores() == [(100, ["memory", "replica"])]
    assert_restored_from_replica(job, 100)
    assert "step 100 from memory + replica, 90 steps to redo" in output
    assert job.digest() == undisturbed(2 * per_node, 300)
    job.wait_until_all_are_gone()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_agent_signalled_from_outside(job, undisturbed, number):
    process = job.start("--simulate-nodes=4", *NO_DISKS, steps=ENDLESS)
    job.wait_for("committed", tier="replica")
    os.kill(job.pid_of(node=2), number)
    job.wait_for("restored")
    last = job.stop(process)

    assert job.faults() == [("node_lost", 2, None)]
    assert_restored_from_replica(job, 1)
    assert job.digest() == undisturbed(4, last)


def test_redundancy_is_rebuilt_so_that_every_node_can_go_in_turn(job, undisturbed):
    process = job.start("--simulate-nodes=3", "--replica-interval=20", *NO_DISKS, steps=ENDLESS)
    for node in range(3):
        since = job.wait_for("restored", node)["time"] if node else 0
        job.wait_for("committed", len(job.committed("replica", before=since)) + 1, tier="replica")
        os.kill(job.pid_of(node=node), signal.SIGKILL)
    job.wait_for("restored", 3)
    last = job.stop(process)

    assert job.faults() == [("node_lost", node, None) for node in range(3)]
    assert [sources for _, sources in job.restores()] == [["memory", "replica"]] * 3
    assert job.digest() == undisturbed(3, last)


def test_a_spare_takes_the_place(job, undisturbed):
    flags = ["--simulate-nodes=3", "--spares=1", "--no-replace-nodes", "--replica-interval=5"]
    job.run(*flags, *NO_DISKS, "--inject=node_lost@step=190,node=1", steps=300)

    assert job.pid_of(node=1) == job.events("spare_started")[0]["pid"]
    assert_restored_from_replica(job, 5)
    assert job.digest() == undisturbed(3, 300)


def test_two_replicas_survive_two_nodes_at_once(job, undisturbed):
    process = job.start("--simulate-nodes=4", "--replicas=2", *NO_DISKS, steps=ENDLESS)
    job.wait_for("committed", tier="replica")
    for pid in [job.pid_of(node=node) for node in (1, 2)]:
        os.kill(pid, signal.SIGKILL)
    job.wait_for("restored")
    last = job.stop(process)

    assert_restored_from_replica(job, 1)
    assert job.digest() == undisturbed(4, last)


def test_with_no_replacement_it_saves_what_it_has_and_asks_for_a_requeue(job, undisturbed):
    flags = ["--simulate-nodes=3", "--no-replace-nodes", "--join-timeout=3", *NO_DISKS]
    flags += ["--replica-interval=100", "--inject=node_lost@step=190"]
    job.run(*flags, steps=300, status=75)
    assert job.committed("persistent") == [100]

    job.run(*flags, steps=300)
    assert len(job.events("fault_injected")) == 1
    assert job.restores() == [(100, ["persistent"])]
    assert job.digest() == undisturbed(3, 300)


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize("with_endpoint", [True, False])
def test_separately_started_commands(job, undisturbed, with_endpoint, victim):
    port = free_port()

    def start(node):
        where = ["--master-addr=127.0.0.1", f"--master-port={port}", f"--node-rank={node}"]
        where = where if with_endpoint else ["--network-interface=lo"]
        flags = ["--nnodes=2", "--nproc-per-node=2", "--replica-interval=10", *NO_DISKS]
        return job.start(*flags, *where, steps=ENDLESS)

    commands = [start(1), start(0)]
    job.wait_for("committed", tier="replica")
    (lost,) = [each for each in commands if each.pid == job.pid_of(node=victim)]
    lost.kill()
    commands.remove(lost)
    job.wait_for("fault")
    commands.append(start(victim))
    job.wait_for("restored")
    last = job.stop(*commands)

    assert job.faults() == [("node_lost", victim, None)]
    assert_restored_from_replica(job, 10)
    assert job.digest() == undisturbed(4, last)


def test_a_bandwidth_cap_slows_replicas_but_not_training(job):
    flags = ["--simulate-nodes=2", "--replica-interval=1", "--replica-bandwidth=2MB"]
    process = job.start(*flags, steps=ENDLESS)
    first, third = (job.wait_for("committed", count, tier="replica") for count in (1, 3))
    job.stop(process)

    piece = job.events("planned")[0]["state_bytes"]
    assert third["time"] - first["time"] > 0.9 * 2 * piece / 2e6
    assert any("skipped" in e for e in job.events("committed", tier="replica"))


@pytest.mark.parametrize("victim", [0, 1])
def test_optimizer_replicas_are_not_sent_and_are_stored_once(job, undisturbed, victim):
    twice = "--num-optimizer-replicas=2"
    flags = ["--simulate-nodes=2", "--nproc-per-node=2", "--local-ckpt-dir=local", twice]
    job.run(*flags, f"--inject=node_lost@step=25,node={victim}")

    assert job.events("planned")[0]["replica_slots"] == 0
    assert job.restores() == [(25, ["memory", "replica"])]
    for folder in (job.persistent, job.local / "node-0", job.local / "node-1"):
        assert len(list(job.checkpoint(STEPS, folder).glob("*.piece"))) == 2
    assert job.digest() == undisturbed(4, STEPS, twice)

    job.run("--nproc-per-node=3", steps=STEPS + 1)
    assert job.restores()[-1] == (STEPS, ["persistent"])
