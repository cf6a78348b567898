"""Jobs that shrink and grow."""

import os
import signal

import pytest
from jobs import ENDLESS, STEPS, Job, ckpt

ELASTIC = ["--nnodes=2:4", "--resize-delay=0.3", "--fp32"]


def follow(folder, sizes):
    """The digest of a job that had each number of ranks until its step, and was then stopped."""
    job = Job(folder)
    for ranks, step in sizes:
        job.run(f"--nproc-per-node={ranks}", "--fp32", steps=step)
    return job.digest()


def test_it_shrinks_from_four_nodes_to_two_and_grows_back(job, tmp_path_factory):
    flags = [*ELASTIC, "--network-interface=lo", "--replicas=2", "--replica-interval=5"]
    # Node 0 is to host the coordinator, so that it sees both losses.
    nodes = [job.start(*flags, "--node-rank=0", steps=ENDLESS)]
    job.wait_for("node_started")
    nodes += [job.start(*flags, f"--node-rank={node}", steps=ENDLESS) for node in (1, 2, 3)]
    job.wait_for("committed", 2, tier="replica")
    for node in (1, 2):
        os.killpg(nodes[node].pid, signal.SIGKILL)
    shrunk = job.wait_for("restored")
    job.wait_for("step", step=shrunk["step"] + 30)
    nodes = [nodes[0], nodes[3], *(job.start(*flags, steps=ENDLESS) for _ in range(2))]
    job.wait_for("resized", nodes=4)
    job.wait_for("restored", len(job.events("resized")))
    last = job.stop(*nodes)

    assert sorted(job.faults()) == [("node_lost", 1, None), ("node_lost", 2, None)]
    sizes = [4, *(e["nodes"] for e in job.events("resized"))]
    assert sizes in ([4, 2, 4], [4, 2, 3, 4])
    assert all(step > 0 and sources == ["persistent"] for step, sources in job.restores())
    steps = [step for step, _ in job.restores()] + [last]
    assert job.digest() == follow(
        tmp_path_factory.mktemp("planned"), zip(sizes, steps, strict=True)
    )

    # The same samples at each step, whatever the size.
    fixed = Job(tmp_path_factory.mktemp("fixed"))
    fixed.run("--fp32", steps=last)
    assert job.losses() == pytest.approx(fixed.losses(), abs=1e-3)


def test_it_takes_only_sizes_that_share_out_the_batch(job, tmp_path_factory):
    # Twelve samples go to six nodes or four, but not to five.
    flags = ["--nnodes=1:6", "--simulate-nodes=6", "--no-replace-nodes", *ELASTIC[1:]]
    job.run(*flags, "--replica-interval=5", "--inject=node_lost@step=22,node=5")

    ((step, _),) = job.restores()
    assert [e["nodes"] for e in job.events("resized")] == [4] and 0 < step <= 22
    assert len(job.events("spare_started")) == 1
    assert job.digest() == follow(tmp_path_factory.mktemp("planned"), [(6, step), (4, STEPS)])


def test_it_starts_with_the_nodes_that_there_are(job, undisturbed):
    job.run(*ELASTIC, "--simulate-nodes=3")

    assert [e["nodes"] for e in job.events("resized")] == [3] and job.faults() == []
    assert job.digest() == undisturbed(3, STEPS, "--fp32")


def test_a_new_coordinator_goes_on_at_the_size_that_it_finds(job, undisturbed):
    flags = [*ELASTIC, "--simulate-nodes=3", "--replica-interval=5"]
    job.run(*flags, "--inject=coordinator_killed@step=22")

    ((step, sources),) = job.restores()
    assert [e["nodes"] for e in job.events("resized")] == [3]
    assert step > 0 and sources == ["memory", "replica"]
    assert job.digest() == undisturbed(3, STEPS, "--fp32")


def test_a_host_that_keeps_failing_is_left_out_by_shrinking(job):
    kills = [f"--inject=rank_killed@step={step},node=1" for step in (10, 20, 30)]
    job.run(*ELASTIC, "--simulate-nodes=4", "--replica-interval=-1", *kills)

    assert len(job.events("excluded")) == 1 and [e["nodes"] for e in job.events("resized")] == [3]
    assert job.restores()[-1] == (30, ["persistent"])


def test_a_step_that_only_local_disks_have_loads_at_another_layout(job, tmp_path_factory):
    flags = ["--local-ckpt-dir=local", "--local-ckpt-interval=20", "--fp32"]
    job.start("--nproc-per-node=4", *flags, steps=ENDLESS)
    job.wait_for("committed", tier="local")
    job.kill_everything()
    saved = [row["step"] for row in ckpt("ls", job.local) if row["state"] == "whole"][-1]
    job.run("--nproc-per-node=3", *flags, steps=saved + 5)

    assert job.restores() == [(saved, ["persistent"])]
    assert job.digest() == follow(tmp_path_factory.mktemp("planned"), [(4, saved), (3, saved + 5)])
