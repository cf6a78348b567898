"""`backstay simulate`, against arithmetic and against a real job."""

import json

import pytest
from jobs import backstay
from pytest import approx


def simulate(*flags):
    result = backstay("simulate", "--json", "--spares=9", *flags)
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    assert found["simulated"] is True
    for run in found["runs"]:
        assert sum(run["seconds"].values()) == approx(run["wall_seconds"])
    return found["runs"]


def test_with_only_a_persistent_tier_a_fault_loses_half_an_interval_and_the_upload():
    flags = ["--memory-ckpt-interval=-1", "--replica-interval=-1", "--persistent-ckpt-interval=10"]
    flags += ["--step-time=60", "--state-size=1TB", "--storage-bandwidth=10GB", "--duration=40d"]
    (run,) = simulate(*flags, "--fault-every=3h", "--node-loss-share=1", "--repair-time=1h")
    assert run["faults"] == approx(40 * 8, rel=0.15)
    each = {cause: seconds / run["faults"] for cause, seconds in run["seconds"].items()}
    assert each["detection"] == approx(5, rel=0.05)
    assert each["recovery"] == approx(60 + 100, rel=0.05)
    assert each["redone_steps"] == approx(600 / 2 + 100, rel=0.1)


def test_spares_spare_the_wait_and_replicas_the_steps():
    flags = ["--duration=4d", "--step-time=30", "--node-loss-share=1", "--repair-time=1h"]
    spared, alone, unreplicated, _ = simulate(*flags, "--spares=0", "--replica-interval=auto,-1")
    assert alone["seconds"]["recovery"] / alone["faults"] == approx(3600 + 60, rel=0.05)
    assert spared["seconds"]["recovery"] / spared["faults"] == approx(60, rel=0.05)
    assert spared["faults"] == unreplicated["faults"]
    assert spared["redone_steps"] <= 2 * spared["faults"] < unreplicated["redone_steps"] / 2


def test_a_few_modelled_nodes_answer_as_all_would():
    flags = ["--nnodes=48", "--duration=12h", "--step-time=30", "--fault-every=1h"]
    (few,) = simulate(*flags)
    (every,) = simulate(*flags, "--modelled-nodes=48")
    assert few["faults"] == every["faults"] > 5
    assert few["seconds"] == approx(every["seconds"], rel=0.01)


def test_it_redoes_the_steps_that_a_real_job_does(job):
    # With these intervals, no copy is under way at a fault, however slow the machine is.
    flags = ["--memory-ckpt-interval=10", "--replica-interval=-1", "--persistent-ckpt-interval=-1"]
    flags += ["--inject=rank_killed@step=17,node=1", "--inject=node_lost@step=33,node=1"]
    job.run("--simulate-nodes=2", *flags, steps=40)
    real = json.loads(job.command("report", "--json"))["incidents"]
    (run,) = simulate("--nnodes=2", "--fault-every=never", "--max-steps=40", *flags)
    assert run["faults"] == len(real) == 2
    assert run["redone_steps"] == sum(each["redone_steps"] for each in real) == 7 + 33


def test_the_text_says_that_it_is_simulated():
    result = backstay("simulate", "--nnodes=2048", "--duration=1h")
    assert result.stdout.startswith("SIMULATED, not measured: 16,384 GPUs on 2,048 nodes")


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--step-time=0", "--step-time"),
        ("--step-time=1ms", "too long"),
        ("--fault-every=1", "too long"),
        ("--fault-every=often", "--fault-every"),
        ("--network-bandwidth=0", "--network-bandwidth"),
        ("--node-loss-share=nan", "--node-loss-share"),
        ("--replica-interval=5,x", "--replica-interval"),
        ("--inject=nan@step=3", "only rank_killed and node_lost"),
        ("--spares=" + ",".join(map(str, range(65))), "combinations"),
    ],
)
def test_bad_input_is_refused(flag, cause):
    result = backstay("simulate", flag)
    assert result.returncode == 2 and cause in result.stderr
