"""T1: tokens per second, on one rank with two threads. T4: the same for the other families.

The peers train the same model in PyTorch, eagerly and under torch.compile, and save nothing.
Backstay keeps its default checkpointing. A run's rate is its tokens over the wall time between
`step` events, after the warm-up. The time from the start of the process to the end of the first
step is reported apart; torch.compile's cache is empty in its first run and warm in the others.
"""

from collections.abc import Callable
from functools import partial
from statistics import fmean

from bench import commands
from bench.events import step_seconds
from bench.job import Run, run_steps
from bench.presets import TINY, Preset
from bench.results import BACKSTAY, Comparison, Unit, times_better
from bench.settings import Settings
from bench.turns import take_turns

THREADS = 2
# On a virtual machine, the first touch of gigabytes of memory takes several steps.
WARM_UP_STEPS = 10


def steps_of(preset: Preset) -> int:
    return WARM_UP_STEPS + (40 if preset.hidden == TINY.hidden else 6)


def rate_of(preset: Preset, run: Run) -> float:
    return preset.tokens_per_step / fmean(step_seconds(run.steps, after=WARM_UP_STEPS).values())


def contenders(settings: Settings, preset: Preset) -> dict[str, Callable[[int], Run]]:
    steps = steps_of(preset)

    def pytorch(*flags: str) -> Run:
        command = commands.peer(settings, "bench.peers.train", preset.name, *flags, threads=THREADS)
        return run_steps(command, settings.scratch, steps)

    def backstay() -> Run:
        command = commands.backstay_train(settings, preset, threads=THREADS)
        return run_steps(command, settings.scratch, steps)

    return {
        "PyTorch eager": lambda _: pytorch(),
        "torch.compile": lambda _: pytorch("--compile"),
        BACKSTAY: lambda _: backstay(),
    }


def compare(settings: Settings, preset: Preset) -> list[Comparison]:
    def start_up(run: Run) -> float:
        return float(run.steps[0]["time"] - run.started)

    outcomes = take_turns(preset.name, contenders(settings, preset), settings.repeats)
    eager, compiled, ours = (
        outcome.figure(partial(rate_of, preset)) for outcome in outcomes.values()
    )
    *peers_start, our_start = (outcome.figure(start_up) for outcome in outcomes.values())
    unit = Unit.TOKENS_PER_SECOND
    goals = [
        times_better("2x eager", 2, [eager], unit),
        times_better("ahead of compile", 1, [compiled], unit),
    ]
    return [
        Comparison(f"{preset.name}: training", unit, [eager, compiled], ours, goals),
        Comparison(f"{preset.name}: start to first step", Unit.SECONDS, peers_start, our_start),
    ]


def measure(settings: Settings) -> list[Comparison]:
    return [comparison for preset in settings.presets for comparison in compare(settings, preset)]


def measure_families(settings: Settings) -> list[Comparison]:
    families = ("gpt", "gemma", "moe")
    presets = [preset.of_family(family) for preset in settings.presets for family in families]
    return [compare(settings, preset)[0] for preset in presets]
