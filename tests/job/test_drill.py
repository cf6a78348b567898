"""`backstay drill`."""

import json
import os
import subprocess

import pytest
from jobs import BACKSTAY, MODEL, backstay

QUICK = "--kinds=rank_killed,node_lost,nan,bit_flip,preempt,coordinator_killed"


def drill(folder, *flags, patience=120):
    command = [BACKSTAY, "drill", *MODEL, "--json", *flags]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=patience)
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout)


def storm_of(result):
    return [(fault["step"], fault["kind"]) for fault in result["faults"]]


def test_a_seed_gives_one_storm_and_it_ends_exact(tmp_path, undisturbed):
    flags = [QUICK, "--faults=6", "--simulate-nodes=3"]
    result = drill(tmp_path, *flags, "--job-name=one")

    assert result["passed"] and result["digest"] == undisturbed(3, 52)
    assert sorted(kind for _, kind in storm_of(result)) == sorted(QUICK.split("=")[1].split(","))
    assert all(fault["seen_as"] for fault in result["faults"])
    assert any("replica" in fault["sources"] for fault in result["faults"])
    assert storm_of(drill(tmp_path, *flags, "--job-name=two")) == storm_of(result)
    again = backstay("drill", *MODEL, *flags, "--job-name=one", cwd=tmp_path)
    assert again.returncode == 2 and "has been run already" in again.stderr


def test_each_node_runs_its_own_command(job, undisturbed):
    command = [
        BACKSTAY,
        "drill",
        *MODEL,
        QUICK,
        "--faults=6",
        "--nnodes=3",
        "--network-interface=lo",
    ]
    for process in [job.launch(command) for _ in range(3)]:
        assert f"passed: both runs end with digest {undisturbed(3, 52)}" in job.finish(process)


def test_a_job_that_does_not_survive_fails_the_drill(tmp_path):
    flags = ["--kinds=rank_killed", "--faults=1", "--max-restarts=0"]
    result = backstay("drill", *MODEL, *flags, cwd=tmp_path)

    assert result.returncode == 1 and "FAILED: the job didn't get through" in result.stdout


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--kinds=meteor", "the kinds are"),
        ("--max-steps=30", "at least"),
        ("--nnodes=2:4", "one number"),
    ],
)
def test_bad_flags(tmp_path, flag, cause):
    result = backstay("drill", *MODEL, flag, cwd=tmp_path)
    assert result.returncode == 2 and cause in result.stderr


@pytest.mark.long
def test_200_mixed_faults_on_four_nodes_end_exact(tmp_path):
    result = drill(tmp_path, "--faults=200", "--simulate-nodes=4", "--spares=1", patience=1500)

    assert result["passed"] and len(result["faults"]) >= 200
    assert result["digest"] == result["undisturbed_digest"]


@pytest.mark.long
def test_ten_minutes_on_oversubscribed_cpus_give_no_false_alarm(job):
    spinner = ["sh", "-c", "while :; do :; done"]
    for _ in range(4 * len(os.sched_getaffinity(0))):
        job.launch(spinner)
    flags = ["--simulate-nodes=4", "--local-ckpt-dir=local", "--local-ckpt-interval=20s"]
    process = job.start(*flags, "--persistent-ckpt-interval=1m", "--max-runtime=10m", steps=10**9)

    assert process.wait(900) == 75
    assert job.faults() == [] and job.restores() == [] and job.events("warning") == []
    assert len(job.committed("persistent")) >= 9
