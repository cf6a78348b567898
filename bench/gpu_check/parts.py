"""The parts of the check. Each returns its lines of the table, or raises CheckError."""

import json
import sys
from statistics import fmean, median

from bench.estimate import Estimate
from bench.events import named
from bench.gpu_check.site import CheckError, Site, Training, expect
from bench.job import ROOT
from bench.results import Unit
from bench.table import median_and_spread

# Rounding differences grow as training goes on, so runs are compared over their first steps.
COMPARED_STEPS = 5
LOSS_TOLERANCE = 0.03
STEPS = 20


def expect_like_losses(found: Training, wanted: Training, which: str) -> None:
    for step in range(COMPARED_STEPS):
        ours, theirs = found.losses[step], wanted.losses[step]
        complaint = f"step {step + 1} has loss {ours:.4f}, but {theirs:.4f} {which}"
        expect(abs(ours - theirs) <= LOSS_TOLERANCE, complaint)


def expect_exact_recovery(disturbed: Training, undisturbed: Training, restores: int) -> None:
    expect(not named(undisturbed.events, "fault"), "the undisturbed run had a fault")
    found = len(named(disturbed.events, "restored"))
    expect(found == restores, f"{found} restores, where {restores} were due")
    expect(disturbed.digest == undisturbed.digest, "the digest isn't the undisturbed run's")


def operators(site: Site) -> list[str]:
    report = site.scratch / "operators.json"
    site.run(
        ROOT / "bin/operators_test",
        f"--gtest_filter=*/{site.device}_*",
        f"--gtest_output=json:{report}",
    )
    suites = json.loads(report.read_text())["testsuites"]
    results = [case["result"] for suite in suites for case in suite["testsuite"]]
    expect(set(results) == {"COMPLETED"}, f"the cases for {site.device} were skipped")
    return [f"{len(results)} cases agree with the references and the CPU"]


def training(site: Site) -> list[str]:
    run = site.train("learning", 100)
    expect_like_losses(run, site.train("cpu", COMPARED_STEPS, "--device=cpu"), "on the CPU")
    first, last = run.losses[0], fmean(run.losses[-10:])
    summary = f"the loss went from {first:.2f} to {last:.2f} in {len(run.losses)} steps"
    expect(last < 0.6 * first, summary)
    return [summary + ", and starts as on the CPU"]


def restore(site: Site) -> list[str]:
    site.train("killed", STEPS // 2, "--inject=rank_killed@step=5")
    resumed = site.train("killed", STEPS)
    expect_exact_recovery(resumed, site.train("undisturbed", STEPS), restores=2)
    return [f"digest {resumed.digest[:12]} with and without a kill and a restart from disk"]


def nccl(site: Site) -> list[str]:
    two = "--nproc-per-node=2"
    undisturbed = site.train("two", STEPS, two)
    expect_like_losses(undisturbed, site.train("one", COMPARED_STEPS), "on one rank")
    killed = site.train(
        "two-killed",
        STEPS,
        two,
        "--inject=rank_killed@step=5,rank=1",
        "--inject=rank_hung@step=12,rank=0",
    )
    expect_exact_recovery(killed, undisturbed, restores=2)
    return [f"two ranks agree with one; digest {killed.digest[:12]} with and without two faults"]


def models(site: Site) -> list[str]:
    """The other families and precisions, each split in another way over two ranks."""
    bf16_moments = ["--exp-avg-dtype=bf16", "--exp-avg-sq-dtype=bf16"]
    cases = {
        "gpt": ["--fp16", "--initial-loss-scale=1024", "--pipeline-model-parallel-size=2"],
        "gemma": ["--fp8-format=e4m3", *bf16_moments, "--tensor-model-parallel-size=2"],
        "moe": [
            *("--expert-model-parallel-size=2", "--context-parallel-size=2"),
            "--optimizer-cpu-offload",
        ],
    }
    for family, flags in cases.items():
        flags += [f"--model=tiny-{family}", "--nproc-per-node=2", "--lr=1e-4"]
        killed = site.train(family, COMPARED_STEPS, *flags, "--inject=rank_killed@step=3,rank=1")
        expect(len(named(killed.events, "restored")) == 1, f"{family} was not restored once")
        on_cpu = site.train(f"{family}-cpu", COMPARED_STEPS, *flags, "--device=cpu")
        expect_like_losses(killed, on_cpu, f"on the CPU, for {family}")
    return ["GPT in fp16, Gemma in FP8 and experts, split and killed, train as on the CPU"]


def python(site: Site) -> list[str]:
    script = ["-m", "bench.gpu_check.script", site.device]
    undisturbed = site.job("script", "run", *script)
    kills = [f"--inject=rank_killed@step={step}" for step in (6, 13)]
    killed = site.job("script-killed", "run", "--memory-ckpt-interval=1", *kills, *script)
    expect_exact_recovery(killed, undisturbed, restores=2)
    steps = [event["step"] for event in named(killed.events, "restored")]
    expect(steps[0] >= 5 and steps[1] >= 11, f"kills at steps 6 and 13 went back to {steps}")
    blocked = median(step["snapshot_seconds"] for step in named(killed.events, "step"))
    return [
        f"digest {killed.digest[:12]} with and without two kills; {blocked * 1e3:.2f} ms blocked"
    ]


def benchmark(row: str, site: Site) -> list[str]:
    """A missed goal is a result. A contender that couldn't be measured is a failure."""
    flags = [f"--only={row}", f"--device={site.device}", f"--dir={site.scratch}", "--repeats=1"]
    backstay = f"--backstay={ROOT / 'bin/backstay'}"
    lines, complete = [], True
    for case in json.loads(site.run(sys.executable, "-m", "bench", *flags, backstay, "--json")):
        for figure in case["figures"]:
            estimate = Estimate(**figure["estimate"]) if figure["estimate"] else None
            middle, _ = median_and_spread(estimate, Unit(case["unit"]))
            lines.append(
                " ".join([f"{case['case']}: {figure['contender']}", middle, *figure["failures"]])
            )
            complete &= estimate is not None
        lines += [
            f"{case['case']}: goal {goal['text']}: {goal['result']}" for goal in case["goals"]
        ]
    if not complete:
        raise CheckError("\n".join(lines))
    return lines
