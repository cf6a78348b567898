"""S1 and S2: how the checkpoint library and the offline tools grow. These rows have no peers.

S1 saves, restores and reshards one rank's state as it grows tenfold in bytes and a hundredfold in
tensors, and runs each offline tool on the result. A case is linear if it takes at most 1.5 times
what the smaller one, scaled up, would. Memory is the most that was resident, less the two slots.

S2 commits and loads the manifest of a Llama with 405 billion parameters on 16,384 ranks. Under
FSDP every rank has rows of every tensor; 3D is 8-way tensor, 16-way pipeline and 128-way data
parallelism with a sharded optimizer.
"""

import json
import tempfile
import time
from functools import partial
from pathlib import Path

from bench.job import Command
from bench.programs import Figures, figures_of, find, library, run_in
from bench.results import BACKSTAY, Comparison, Goal, Unit
from bench.settings import Settings
from bench.turns import Outcome, take_turns

MIB = 1 << 20
SLACK = 1.5
TOOL_GOAL = Goal("under 256 MiB", 256 * MIB)
RANKS = 16384
# Each pair's second case is the first, scaled by the factor. A case is bytes and tensors.
GROWTHS = [
    (10, (150 * MIB, 300), (1500 * MIB, 300)),
    (100, (10_000_000, 1000), (1_000_000_000, 100_000)),
]
TOOLS = [
    ["verify", "saved"],
    ["digest", "saved"],
    ["show", "saved", "--json"],
    ["export", "saved", "file.safetensors"],
    ["import", "file.safetensors", "copy"],
    ["diff", "saved", "copy"],
]


def run_case(settings: Settings, size: int, tensors: int, _repeat: int) -> Figures:
    with tempfile.TemporaryDirectory(dir=settings.scratch) as name:
        output, memory = run_in(Path(name), library(settings, "disk", size, tensors))
        figures: Figures = json.loads(output)
        figures |= {"memory": memory - figures["slots"], "tools' memory": 0}
        began = time.perf_counter()
        for tool in TOOLS:
            _, memory = run_in(Path(name), Command([find(settings.backstay), "ckpt", *tool], {}))
            figures["tools' memory"] = max(figures["tools' memory"], memory)
        return {**figures, "six tools": time.perf_counter() - began}


def alone(case: str, outcome: Outcome[Figures], key: str, unit: Unit, *goals: Goal) -> Comparison:
    return Comparison(f"{case}: {key}", unit, [], outcome.figure(lambda run: run[key]), goals)


def measure_growth(settings: Settings) -> list[Comparison]:
    comparisons = []
    units = dict.fromkeys(["durable", "restore", "reshard", "six tools"], Unit.SECONDS)
    for factor, *cases in GROWTHS:
        names = [f"{size / MIB:,.0f} MiB in {tensors:,} tensors" for size, tensors in cases]
        small, large = (
            take_turns(name, {BACKSTAY: partial(run_case, settings, *case)}, settings.repeats)[
                BACKSTAY
            ]
            for name, case in zip(names, cases, strict=True)
        )
        for key, unit in {**units, "memory": Unit.BYTES}.items():
            base = alone(names[0], small, key, unit)
            bound = base.ours.estimate.median * factor * SLACK if base.ours.estimate else None
            comparisons += [base, alone(names[1], large, key, unit, Goal("linear", bound))]
        comparisons.append(alone(names[1], large, "tools' memory", Unit.BYTES, TOOL_GOAL))
    return comparisons


def measure_manifests(settings: Settings) -> list[Comparison]:
    def run(sharding: str, _: int) -> Figures:
        return figures_of(library(settings, "manifest", RANKS, sharding), settings.scratch)

    comparisons = []
    units = {"size": Unit.BYTES, "load": Unit.SECONDS, "commit": Unit.SECONDS, "memory": Unit.BYTES}
    for sharding in ("fsdp", "3d"):
        case = f"manifest, {sharding.upper()}"
        outcome = take_turns(case, {BACKSTAY: partial(run, sharding)}, settings.repeats)[BACKSTAY]
        comparisons += [alone(case, outcome, key, unit) for key, unit in units.items()]
    return comparisons
