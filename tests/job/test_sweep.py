"""`backstay sweep` ranks what runs, survives what doesn't, and leaves nothing behind."""

import contextlib
import csv
import json
import os
import signal
from pathlib import Path

import pytest
from jobs import BACKSTAY, backstay, fingerprint, wait_until

SHAPE = {"num_layers": 1, "hidden_size": 32, "num_attention_heads": 2, "seq_length": 16}
STUCK = {"simulate_nodes": 2, "inject": ["rank_stuck@step=2,rank=1"], "step_timeout": 1000}


def write(job, name, **flags):
    (job.folder / "configs").mkdir(exist_ok=True)
    (job.folder / "configs" / name).write_text(json.dumps({**SHAPE, "device": "cpu", **flags}))


def start(job, *flags):
    return job.launch([BACKSTAY, "sweep", "configs", "--job-name=sweep", *flags])


def rows(job):
    with (job.folder / "runs/sweep/sweep.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def steps(job, name):
    path = job.folder / "runs/sweep" / name / "events.jsonl"
    events = map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else [])
    return [event for event in events if event["event"] == "step"]


def processes_in(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            found += [process.name] * ((process / "cwd").readlink() == folder)
    return found


def test_it_ranks_those_that_run_and_names_why_the_others_did_not(job):
    odd = '=SUM(1,"2")\n.yaml'
    real = {"save": "real", "load": "real", "tensorboard_dir": "real"}
    write(job, "deep.json", num_layers=8, train_samples=10**6, **real)
    write(job, odd, nproc_per_node=2, global_batch_size=4, ENV_VARS={"LEAK": 1})
    write(job, "leak.yml", lr="${LEAK}")
    write(job, "misfit.json", hidden_size=33)
    write(job, "crash.json", inject="rank_killed@step=2")
    write(job, "notes.txt")
    table = job.finish(start(job, "--lr=0.01"))

    found = {row["config"]: row for row in rows(job)}
    assert [row["place"] for row in found.values()] == ["1", "2", "", "", ""]
    speeds = [float(row["tokens_per_second"]) for row in rows(job)[:2]]
    assert speeds == sorted(speeds, reverse=True)
    for cell, name, tokens in [("deep.json", "deep.json", 8 * 16), (f"'{odd}", odd, 4 * 16)]:
        _, second, third = steps(job, name)[:3]
        speed = 2 * tokens / (second["seconds"] + third["seconds"])
        assert float(found[cell]["tokens_per_second"]) == pytest.approx(speed, abs=0.1)
        assert float(found[cell]["loss"]) == pytest.approx(third["loss"], abs=1e-4)
    for name, cause in [("leak.yml", "LEAK"), ("misfit.json", "33"), ("crash.json", "SIGKILL")]:
        assert found[name]["status"] == "failed" and cause in found[name]["error"]
        assert found[name]["error"].lstrip("'") in table
    assert processes_in(job.folder) == [] and fingerprint(job.folder) == {}
    assert not (job.folder / "real").exists() and not list(job.folder.rglob("checkpoints"))


def test_one_that_hangs_is_ended_and_the_next_is_tried(job):
    write(job, "1.json", **STUCK)
    write(job, "2.json", hidden_size=33)

    assert "no configuration ran" in job.finish(start(job, "--timeout=2"), status=1)
    hung, misfit = rows(job)
    assert "timed out" in hung["error"] and misfit["config"] == "2.json"
    assert processes_in(job.folder) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_sweep_keeps_its_results_and_leaves_no_process(job, number):
    write(job, "1.json")
    write(job, "2.json", **STUCK)
    write(job, "3.json")
    command = start(job, "--train-iters=20")
    wait_until(lambda: steps(job, "2.json"), "the second configuration")
    assert len(processes_in(job.folder)) > 4
    os.killpg(command.pid, number)

    job.finish(command, status=1)
    assert processes_in(job.folder) == [] and not list(job.folder.rglob("checkpoints"))
    assert [row["error"] for row in rows(job)] == ["", "interrupted"]
    assert len(steps(job, "1.json")) >= 20


@pytest.mark.long
def test_two_nodes_sweep_together(job):
    write(job, "1.json")
    write(job, "2.json", num_layers=2)
    for command in [start(job, "--nnodes=2", "--network-interface=lo") for _ in range(2)]:
        job.finish(command)

    assert [(row["status"], row["ranks"]) for row in rows(job)] == [("ok", "2")] * 2
    assert processes_in(job.folder) == []


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["missing"], "cannot list missing"),
        (["."], "has no .yaml"),
        (["configs", "--num-layres=2"], "--num-layers"),
        (["configs", "--csv=/proc/x.csv"], "/proc/x.csv"),
        (["configs", "--job-name=../up"], "--job-name"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(job, flags, cause):
    write(job, "1.json")
    result = backstay("sweep", *flags, cwd=job.folder)

    assert result.returncode == 2 and cause in result.stderr
    assert not list(job.folder.rglob("events.jsonl"))


def test_a_base_files_budget_and_loss_scale_do_not_shape_the_trials(job):
    write(job, "half.json", fp16=True, load="real/", save="real")
    (job.folder / "base.json").write_text('{"train_iters": 320000}')
    job.finish(start(job, "--config=base.json"))

    assert [row["status"] for row in rows(job)] == ["ok"]
    assert all("gradient_norm" in step["values"] for step in steps(job, "half.json"))
    assert len(steps(job, "half.json")) >= 3
