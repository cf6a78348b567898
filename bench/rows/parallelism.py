"""P1: what each kind of parallelism costs, as tokens per second beside one rank's.

One rank has two threads, and each of two ranks has one, so all use the same two cores. The model
is the preset, or for experts its mixture, with a global batch of at least eight samples. Rates are
taken as T1's are.
"""

from dataclasses import replace
from functools import partial

from bench import commands
from bench.job import Run, run_steps
from bench.presets import Preset
from bench.results import Comparison, Unit
from bench.rows.training import THREADS, rate_of, steps_of
from bench.settings import Settings
from bench.turns import take_turns

BATCH = 8
ALONE = "one rank"
PIPELINE = "--pipeline-model-parallel-size=2"
DENSE = {
    "data": [],
    "data, overlapped": ["--enable-comm-overlap"],
    "data, two optimizer replicas": ["--num-optimizer-replicas=2"],
    "tensor": ["--tensor-model-parallel-size=2"],
    "pipeline": [PIPELINE],
    "pipeline, interleaved": [PIPELINE, "--num-virtual-stages-per-pipeline-rank=2"],
    "context": ["--context-parallel-size=2"],
}
SPARSE = {"expert": ["--expert-model-parallel-size=2"]}


def compare(settings: Settings, preset: Preset, kinds: dict[str, list[str]]) -> list[Comparison]:
    def run(ranks: int, flags: list[str], _: int) -> Run:
        flags = [*flags, f"--nproc-per-node={ranks}", f"--global-batch-size={preset.batch}"]
        command = commands.backstay_train(settings, preset, *flags, threads=THREADS // ranks)
        return run_steps(command, settings.scratch, steps_of(preset))

    contenders = {kind: partial(run, THREADS, flags) for kind, flags in kinds.items()}
    outcomes = take_turns(
        f"P1 {preset.name}", {ALONE: partial(run, 1, []), **contenders}, settings.repeats
    )
    alone, *split = (outcome.figure(partial(rate_of, preset)) for outcome in outcomes.values())
    return [
        Comparison(f"{preset.name}: {figure.contender}", Unit.TOKENS_PER_SECOND, [alone], figure)
        for figure in split
    ]


def measure(settings: Settings) -> list[Comparison]:
    comparisons = []
    for preset in (replace(each, batch=max(each.batch, BATCH)) for each in settings.presets):
        comparisons += compare(settings, preset, DENSE)
        comparisons += compare(settings, preset.of_family("moe"), SPARSE)
    return comparisons
