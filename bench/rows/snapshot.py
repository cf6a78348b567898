"""C1: how long a snapshot blocks training, and how much one on every step slows the run.

All contenders train on one rank with two threads. The first snapshot is reported apart: for a peer
its first call, and for Backstay all that its first step takes beyond a later one.

The peers are DCP's async_save by a thread and by a process, each with a reused stager and a cached
plan, on the largest preset chosen. A run trains without saving and then saves on every step; its
slowdown compares the two parts. It counts as blocked only inside async_save, and not while it waits
for the previous save to finish.

Backstay runs with the memory tier alone. Its whole-run slowdown compares a run that takes a
snapshot on every step with one that takes none. Runs differ by more than the goal, so a third run
gives a paired estimate, with a snapshot on every fourth step: step 4k takes the checksums, step
4k+1 writes to another slot, and their neighbours 4k-1 and 4k+2 do neither. The first two less the
neighbours is one snapshot's extra time, free of steady drift. Like the peers, Backstay counts as
blocked only inside its snapshot calls. What the checksums and the second slot add to the
optimizer's pass shows in the slowdown, and is given in milliseconds beside the paired one.
"""

from collections.abc import Callable
from dataclasses import replace
from statistics import fmean, median

from bench import commands
from bench.estimate import with_confidence_interval, with_range
from bench.events import step_seconds
from bench.job import Run, run_steps
from bench.presets import SMALL, TINY, Preset
from bench.results import BACKSTAY, Comparison, Figure, Goal, Unit, times_better
from bench.settings import Settings
from bench.turns import Outcome, take_turns

THREADS = 2
SLOWDOWN_GOAL = Goal("at most 1%", 0.01)

# Enough for Backstay to have written to each of its slots.
WARM_UP_SNAPSHOTS = 3
TIMED_STEPS = {TINY: 60, SMALL: 8}
PAIRED_INTERVAL = 4
PAIRS = {TINY: 100, SMALL: 16}

# DCP has one staging buffer, which its first save allocates and touches.
PEER_WARM_UP_STEPS = 2
PEER_TIMED_STEPS = 3
PEER_FIRST_SAVE = PEER_WARM_UP_STEPS + PEER_TIMED_STEPS + 1

EVERY_STEP = f"{BACKSTAY}, every step"
NEVER = f"{BACKSTAY}, no snapshots"
PAIRED = f"{BACKSTAY}, paired"


def contenders(settings: Settings, preset: Preset) -> dict[str, Callable[[int], Run]]:
    def dcp(writer: str) -> Run:
        arguments = [preset.name, f"--writer={writer}", f"--first-save={PEER_FIRST_SAVE}"]
        command = commands.peer(settings, "bench.peers.async_save", *arguments, threads=THREADS)
        steps = PEER_FIRST_SAVE + 1 + PEER_TIMED_STEPS
        return run_steps(commands.on_loopback(command), settings.scratch, steps)

    def backstay(interval: int, steps: int) -> Run:
        flags = [f"--memory-ckpt-interval={interval}", "--persistent-ckpt-interval=-1"]
        command = commands.backstay_train(settings, preset, *flags, threads=THREADS)
        return run_steps(command, settings.scratch, steps)

    steps = WARM_UP_SNAPSHOTS + 1 + TIMED_STEPS[preset]
    paired_steps = PAIRED_INTERVAL * (WARM_UP_SNAPSHOTS + PAIRS[preset]) + 2
    ours: dict[str, Callable[[int], Run]] = {
        EVERY_STEP: lambda _: backstay(1, steps),
        NEVER: lambda _: backstay(-1, steps),
        PAIRED: lambda _: backstay(PAIRED_INTERVAL, paired_steps),
    }
    if preset != settings.presets[-1]:
        return ours
    return {
        "DCP async, thread": lambda _: dcp("thread"),
        "DCP async, process": lambda _: dcp("process"),
        **ours,
    }


def in_calls(run: Run) -> list[float]:
    """The time inside the snapshot calls, for each step that made any."""
    return [step["snapshot_seconds"] for step in run.steps if step.get("snapshot_seconds")]


def peer_slowdown(run: Run) -> float:
    plain = step_seconds(run.steps[: PEER_FIRST_SAVE - 1], after=PEER_WARM_UP_STEPS)
    # The step after the first save still waits for that save.
    saving = step_seconds(run.steps, after=PEER_FIRST_SAVE + 1)
    return fmean(saving.values()) / fmean(plain.values()) - 1


def pairs(run: Run) -> list[tuple[float, float]]:
    """For each snapshot after the warm-up: its extra time, and the time of a plain step near it."""
    seconds = {step["step"]: step["seconds"] for step in run.steps}
    found = []
    for step in range(PAIRED_INTERVAL * (WARM_UP_SNAPSHOTS + 1), max(seconds), PAIRED_INTERVAL):
        plain = seconds[step - 1] + seconds[step + 2]
        found.append((seconds[step] + seconds[step + 1] - plain, plain / 2))
    return found


def our_blocked(every_step: Outcome[Run]) -> Figure:
    figure = every_step.pooled(lambda run: in_calls(run)[WARM_UP_SNAPSHOTS:])
    return replace(figure, contender=BACKSTAY)


def our_slowdown(every_step: Outcome[Run], never: Outcome[Run]) -> Figure:
    def mean_step(run: Run) -> float:
        return fmean(step_seconds(run.steps, after=WARM_UP_SNAPSHOTS + 1).values())

    samples = [
        mean_step(run) / mean_step(never.results[repeat]) - 1
        for repeat, run in every_step.results.items()
        if repeat in never.results
    ]
    estimate = with_range(samples) if samples else None
    return Figure(BACKSTAY, estimate, every_step.failures + never.failures)


def our_paired_slowdown(paired: Outcome[Run]) -> Figure:
    figure = paired.pooled(
        lambda run: [extra / plain for extra, plain in pairs(run)], with_confidence_interval
    )
    extra = paired.pooled(lambda run: [extra for extra, _ in pairs(run)]).estimate
    note = f"{extra.median * 1e3:.2g} ms a snapshot" if extra else ""
    return replace(figure, contender=BACKSTAY, note=note)


def our_first_snapshot(every_step: Outcome[Run]) -> Figure:
    """The first write to a slot is inside the step, so this takes the whole step's extra time."""

    def extra(run: Run) -> float:
        return float(run.steps[0]["seconds"] - median(step["seconds"] for step in run.steps))

    figure = every_step.figure(extra, note="first step less a later one, with its warm-up")
    return replace(figure, contender=BACKSTAY)


def compare(settings: Settings, preset: Preset) -> list[Comparison]:
    outcomes = take_turns(f"C1 {preset.name}", contenders(settings, preset), settings.repeats)
    *peers, every_step, never, paired = outcomes.values()
    blocked = [peer.pooled(lambda run: in_calls(run)[1:]) for peer in peers]
    goals = [times_better("100x", 100, blocked, Unit.SECONDS)] if preset == SMALL else []
    first = [peer.figure(lambda run: in_calls(run)[0]) for peer in peers]
    slowdown = [peer.figure(peer_slowdown) for peer in peers]
    our_whole_run, our_paired = our_slowdown(every_step, never), our_paired_slowdown(paired)
    comparisons = [
        Comparison("blocked", Unit.SECONDS, blocked, our_blocked(every_step), goals),
        Comparison("first snapshot", Unit.SECONDS, first, our_first_snapshot(every_step)),
        Comparison("slowdown, whole run", Unit.FRACTION, slowdown, our_whole_run, [SLOWDOWN_GOAL]),
        Comparison("slowdown, paired", Unit.FRACTION, [], our_paired, [SLOWDOWN_GOAL]),
    ]
    return [replace(each, case=f"{preset.name}: {each.case}") for each in comparisons]


def measure(settings: Settings) -> list[Comparison]:
    return [comparison for preset in settings.presets for comparison in compare(settings, preset)]
