"""Every family of models, in every precision and on real data, ends exact after faults."""

import json
import math
import os
import signal
import subprocess
from pathlib import Path

import pytest
from jobs import BACKSTAY, MODEL, SANITIZED, Job, backstay, wait_until

STEPS = 30
FAMILIES = {
    "llama": ["--use-rope-scaling"],
    "gpt": ["--model=tiny-gpt"],
    "gemma": ["--model=tiny-gemma", "--hidden-dropout=0.1"],
    "moe": ["--model=tiny-moe", "--moe-expert-capacity-factor=1", "--attention-dropout=0.1"],
}
PRECISIONS = {
    "fp32": ["--fp32"],
    "bf16": ["--bf16"],
    # The scale falls at first, and then rises and overflows by turns.
    "fp16": ["--fp16", "--initial-loss-scale=8388608", "--loss-scale-window=2", "--hysteresis=1"],
    "fp8": ["--fp8-format=e4m3", "--exp-avg-dtype=bf16", "--exp-avg-sq-dtype=bf16"],
}
SCHEDULE = ["--lr-warmup-iters=8", "--lr-decay-iters=25", "--lr-decay-style=cosine"]
FAULTS = [
    *("--simulate-nodes=3", "--replica-interval=5", "--persistent-ckpt-interval=-1"),
    *("--inject=rank_killed@step=3,rank=1", "--inject=rank_killed@step=12,rank=0"),
    "--inject=node_lost@step=23,node=2",
]


def values(job, name):
    return {e["step"]: e["values"][name] for e in job.events("step") if name in e.get("values", {})}


def processor_ticks(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]))


def assert_recovered_three_times(job):
    kills = [fault for fault in job.faults() if fault[0] != "rank_slow"]
    assert kills == [("rank_killed", 1, 1), ("rank_killed", 0, 0), ("node_lost", 2, None)]
    first, second, (step, sources) = job.restores()
    assert [first, second] == [(3, ["memory"]), (12, ["memory"])]
    assert step > 0 and "replica" in sources


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("family", FAMILIES)
def test_exact_after_three_faults(job, undisturbed, family, precision):
    flags = [*FAMILIES[family], *PRECISIONS[precision], *SCHEDULE]
    job.run(*flags, *FAULTS, steps=STEPS)

    assert_recovered_three_times(job)
    assert job.digest() == undisturbed(3, STEPS, *flags)
    if precision == "fp16":
        scales = list(values(job, "loss_scale").values())
        assert scales != sorted(scales) and scales != sorted(scales, reverse=True)


def test_faults_on_and_after_the_end_of_an_epoch_repeat_and_skip_no_sample(job, tmp_path):
    # Three steps of twelve samples are an epoch.
    text = tmp_path / "text"
    text.write_bytes(bytes(index * index % 251 for index in range(36 * 32 + 1)))
    flags = ["--mock-data=false", f"--data-path={text}"]
    job.run(*flags, *FAULTS, steps=STEPS)
    (tmp_path / "calm").mkdir()
    calm = Job(tmp_path / "calm")
    calm.run(*flags, "--nproc-per-node=3", steps=STEPS)

    assert_recovered_three_times(job)
    assert job.losses() == calm.losses() and job.digest() == calm.digest()


def test_evaluation_reads_its_own_split_and_changes_nothing(job, tmp_path):
    # Training sees only one letter, which the other two splits have less and less of.
    text = tmp_path / "text"
    text.write_text("a" * 8000 + "aaab" * 250 + "b" * 1000)
    flags = ["--model=tiny-gpt", "--mock-data=false", f"--data-path={text}", "--split=8,1,1"]
    output = job.run(*flags, "--eval-interval=10", "--eval-iters=2", steps=25)
    (tmp_path / "plain").mkdir()
    plain = Job(tmp_path / "plain")
    plain.run(*flags, steps=25)

    validation = values(job, "validation_loss")
    assert list(validation) == [10, 20, 25] and "validation" in output
    assert job.losses()[25] < validation[25] < values(job, "test_loss")[25]
    assert job.digest() == plain.digest()


def test_a_fault_during_an_evaluation_does_not_lose_it(job):
    process = job.start("--nproc-per-node=2", "--eval-interval=2", "--eval-iters=1000", steps=2)
    job.wait_for("step", step=1)
    rank = job.pid_of(rank=1)
    # A step takes three times the processor time of one batch, and so far less than this.
    began = processor_ticks(rank)
    wait_until(lambda: processor_ticks(rank) > began + 3, "the evaluation")
    os.kill(rank, signal.SIGKILL)
    job.finish(process)

    assert job.restores() == [(1, ["memory"])]
    assert list(values(job, "validation_loss")) == list(values(job, "test_loss")) == [2]


def test_the_loss_scale_may_come_and_go_when_a_job_resumes(job):
    job.run(steps=5)
    job.run("--fp16", "--initial-loss-scale=256", steps=10)
    job.run("--nproc-per-node=2", "--fp16", "--initial-loss-scale=16", steps=12)
    job.run(steps=15)

    assert [step for step, _ in job.restores()] == [5, 10, 12]
    assert values(job, "loss_scale") == dict.fromkeys(range(6, 13), 256)


def test_a_thousand_layers_take_memory_in_proportion(tmp_path):
    def peak_bytes(layers):
        flags = ["--model=tiny-gpt", f"--num-layers={layers}", "--hidden-size=32"]
        flags += ["--ffn-hidden-size=64", "--global-batch-size=2", "--max-steps=3"]
        command = [BACKSTAY, "train", *MODEL, *flags, f"--job-name={layers}"]
        process = subprocess.Popen(command, cwd=tmp_path)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        assert process.returncode == 0
        lines = (tmp_path / "runs" / str(layers) / "events.jsonl").read_text().splitlines()
        losses = [event["loss"] for event in map(json.loads, lines) if event["event"] == "step"]
        assert losses == [pytest.approx(math.log(256), abs=0.1)] * 3
        return usage.ru_maxrss

    assert peak_bytes(1024) < 4 * peak_bytes(256) or SANITIZED


def test_a_dry_run_of_405b_plans_the_job_and_writes_nothing(tmp_path):
    flags = ["--model=405B", "--nnodes=36", "--nproc-per-node=8", "--device=cuda", "--dry-run"]
    result = backstay("train", *flags, cwd=tmp_path)

    assert result.returncode == 0, result.stderr
    assert "405853388800" in result.stdout and "4.4 TiB" in result.stdout
    assert "tensor 8 x pipeline 18 x data 2, 7 virtual stages" in result.stdout
    assert "node 0 to node " in result.stdout
    assert list(tmp_path.iterdir()) == []
