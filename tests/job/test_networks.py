"""Hosts with networks of their own, and what happens when those fail."""

import os
import re
import signal
import subprocess

import pytest
from hosts import Switch, why_not_possible
from jobs import ENDLESS, wait_until

pytestmark = pytest.mark.long

NODES = 3
INTERVAL = 20


@pytest.fixture
def switch():
    if reason := why_not_possible():
        pytest.skip(reason)
    switch = Switch()
    yield switch
    switch.close()


class Cluster:
    """A job that is training on three hosts, with a fourth as its spare. Host 0 coordinates."""

    def __init__(self, job, switch):
        self.job = job
        self.hosts = switch.add_hosts(NODES + 1)
        self.commands = []
        flags = [f"--nnodes={NODES}", "--network-interface=first"]
        flags += [f"--replica-interval={INTERVAL}", f"--persistent-ckpt-interval={5 * INTERVAL}"]
        for number, host in enumerate(self.hosts):
            claim = [f"--node-rank={number}"] if number < NODES else []
            self.commands.append(job.start(*flags, *claim, steps=ENDLESS, under=host.enter))
            job.wait_for("node_started" if claim else "spare_started", host=host.name)
        job.wait_for("committed", tier="replica")

    def assert_the_spare_replaces(self, node):
        job = self.job
        restored = job.wait_for("restored")
        assert ("node_lost", node, None) in job.faults()
        assert job.events("node_started", node=node)[-1]["host"] == self.hosts[NODES].name
        assert restored["sources"] == ["memory", "replica"]
        assert restored["step"] >= job.committed("replica", before=restored["time"])[-1]
        assert restored["step"] % INTERVAL == 0

    def heal(self, node):
        """The host that was cut off comes back, with its old ranks and their state."""
        command = self.commands[node]
        self.hosts[node].heal()
        wait_until(
            lambda: self.job.events("spare_started", pid=command.pid) or command.poll() is not None,
            "the host to become a spare, or leave",
        )
        assert command.poll() in (None, 75), command.output()

    def assert_one_exact_history(self, undisturbed):
        job = self.job
        # The spare's command is first, since only a node's signal stops the job.
        last = job.stop(*[each for each in self.commands[::-1] if each.poll() is None])
        (restored,) = job.events("restored")
        steps = [step["step"] for step in job.events("step") if step["time"] > restored["time"]]
        assert steps == list(range(restored["step"] + 1, steps[-1] + 1))
        assert len(job.events("stopped")) == 1
        assert job.digest() == undisturbed(NODES, last)


@pytest.fixture
def cluster(job, switch):
    return Cluster(job, switch)


def test_a_cut_link(job, cluster, undisturbed):
    cluster.hosts[1].unplug()
    cluster.assert_the_spare_replaces(1)
    cluster.heal(1)
    cluster.assert_one_exact_history(undisturbed)
    assert job.faults() == [("node_lost", 1, None)]


@pytest.mark.parametrize("direction", ["input", "output"])
def test_a_one_way_partition(job, cluster, undisturbed, direction):
    cluster.hosts[2].drop(direction)
    cluster.assert_the_spare_replaces(2)
    cluster.heal(2)
    cluster.assert_one_exact_history(undisturbed)
    assert job.faults() == [("node_lost", 2, None)]


def test_the_coordinators_host_loses_power(job, cluster, undisturbed):
    # With its link gone first, no peer is told that its connections have closed.
    os.killpg(cluster.commands[0].pid, signal.SIGSTOP)
    cluster.hosts[0].unplug()
    os.killpg(cluster.commands[0].pid, signal.SIGKILL)
    cluster.assert_the_spare_replaces(0)
    cluster.assert_one_exact_history(undisturbed)
    assert job.faults() == [("node_lost", 0, None)]


def test_the_coordinators_host_is_cut_off_but_still_sees_the_store(job, cluster, undisturbed):
    cluster.hosts[0].unplug()
    cluster.assert_the_spare_replaces(0)
    cluster.heal(0)
    cluster.assert_one_exact_history(undisturbed)
    # The first coordinator blames those that it can't hear, until it gives up its office.
    *mistaken, last = job.faults()
    assert set(mistaken) <= {("node_lost", 1, None), ("node_lost", 2, None)}
    assert last == ("node_lost", 0, None)
    assert [len(job.events("rank_started", rank=rank)) for rank in range(NODES)] == [2, 1, 1]


def test_control_replicas_and_gradients_use_the_chosen_one_of_two_networks(job, switch):
    hosts = switch.add_hosts(2)
    for host in hosts:
        job.start("--nnodes=2", "--network-interface=second", steps=ENDLESS, under=host.enter)
    job.wait_for("committed", tier="replica")

    sockets = "".join(host.run("ss -Htan") for host in hosts)
    addresses = set(re.findall(r"\d+\.\d+\.\d+\.\d+", sockets)) - {"0.0.0.0"}
    assert addresses == {host.address("second") for host in hosts}


@pytest.mark.parametrize("with_endpoint", [True, False])
def test_hosts_whose_names_do_not_resolve(job, switch, undisturbed, with_endpoint):
    hosts = switch.add_hosts(NODES)
    lookup = subprocess.run([*hosts[0].enter, "getent", "hosts", hosts[0].name])
    assert lookup.returncode != 0
    flags = [f"--nnodes={NODES}", f"--replica-interval={INTERVAL}"]
    flags += [f"--master-addr={hosts[0].address()}"] if with_endpoint else []
    for command in [job.start(*flags, under=host.enter) for host in hosts]:
        job.finish(command)

    assert {e["host"] for e in job.events("node_started")} == {host.name for host in hosts}
    assert job.faults() == [] and job.committed("replica") != []
    assert job.digest() == undisturbed(NODES)
