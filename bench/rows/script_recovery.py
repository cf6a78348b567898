"""R2 and R5: what faults cost a PyTorch script, on two ranks.

R2 is R1 for a stack of four linear layers, with Backstay's Job at its defaults.

R5 kills a rank three times, 20 s apart, and times the minute from the first kill to the first step
past it. The time lost is that span, less the steps that were gained in it at the pace of a run that
saves nothing and has no faults. So it counts saving, recovery and redone steps alike. The peers
save at the interval that loses least, sqrt(2 x a save's processor time x 20 s): torchrun with
DCP's async_save, and NVRx with an unsynced torch.save.
"""

import math
import os
import signal
import time
from collections.abc import Callable
from functools import partial
from statistics import fmean

from bench import commands
from bench.events import named, step_seconds
from bench.job import Command, run_steps, start
from bench.presets import LINEAR, Preset
from bench.programs import figures_of
from bench.results import BACKSTAY, Comparison, Unit, times_better
from bench.rows import recovery
from bench.settings import Settings
from bench.turns import take_turns

KILLS = 3
PERIOD = 20
TORCHRUN = "torchrun, DCP async"


def backstay(settings: Settings, preset: Preset) -> Command:
    flags = [f"--nproc-per-node={recovery.RANKS}", "-m", "bench.scripts.train", preset.name]
    return commands.backstay_run(settings, *flags)


def measure_kill(settings: Settings) -> list[Comparison]:
    jobs = recovery.peers(settings, LINEAR)
    jobs[BACKSTAY] = partial(backstay, settings, LINEAR)
    contenders = {
        name: partial(recovery.strike_a_rank, settings, LINEAR, command, signal.SIGKILL)
        for name, command in jobs.items()
    }
    *theirs, ours = map(recovery.figure, take_turns("R2", contenders, settings.repeats).values())
    goal = times_better("4x", 4, theirs, Unit.SECONDS)
    return [Comparison("script: rank killed", Unit.SECONDS, theirs, ours, [goal])]


def plain_step(settings: Settings, preset: Preset) -> float:
    warm = recovery.WARM_UP_STEPS[preset]
    command = recovery.torchrun(settings, preset, "--every=0")
    run = run_steps(command, settings.scratch, warm + 4 * recovery.TIMED_STEPS[preset])
    return fmean(step_seconds(run.steps, after=warm).values())


def time_lost(
    settings: Settings, preset: Preset, command: Callable[[], Command], step: float, _: int
) -> float:
    """For each kill."""
    with start(command(), settings.scratch) as job:
        job.wait_for(
            lambda events: len(named(events, "step")) > recovery.WARM_UP_STEPS[preset] or None,
            "its first steps",
            recovery.GIVE_UP_SECONDS,
        )
        time.sleep(PERIOD / 2)
        began = time.time()
        for kill in range(KILLS):
            os.kill(job.wait_for(lambda _: job.pid_of("rank", 1), "a rank", 1), signal.SIGKILL)
            time.sleep(began + PERIOD * (kill + 1) - time.time())
        ended = time.time()
        last = job.wait_for(
            lambda events: next((e for e in named(events, "step") if e["time"] > ended), None),
            "a recovery",
            recovery.GIVE_UP_SECONDS,
        )
    first = [event for event in named(job.events, "step") if event["time"] < began][-1]
    return float(last["time"] - first["time"] - (last["step"] - first["step"]) * step) / KILLS


def compare(settings: Settings, preset: Preset) -> Comparison:
    step = plain_step(settings, preset)

    def every(method: str) -> str:
        arguments = [method, str(preset.state_bytes), str(preset.state_tensors)]
        command = commands.peer(settings, "bench.peers.save_load", *arguments, threads=1)
        cost = figures_of(command, settings.scratch)["cpu"]
        return f"--every={math.ceil(math.sqrt(2 * cost * PERIOD) / step)}"

    spares = f"--spares={KILLS}"
    jobs = {
        TORCHRUN: partial(recovery.torchrun, settings, preset, "--dcp", every("dcp-async")),
        "NVRx in-process, warm": partial(
            recovery.in_process, settings, preset, "--warm", spares, every("torch")
        ),
        BACKSTAY: partial(backstay, settings, preset),
    }
    contenders = {n: partial(time_lost, settings, preset, job, step) for n, job in jobs.items()}
    outcomes = take_turns(f"R5 {preset.name}", contenders, settings.repeats)
    *theirs, ours = (outcome.figure(float) for outcome in outcomes.values())
    goals = [times_better("half of the best", 2, theirs, Unit.SECONDS)]
    if preset.name == "tiny":
        goals.append(times_better("1/10 of torchrun", 10, theirs[:1], Unit.SECONDS))
    return Comparison(f"{preset.name}: lost in each {PERIOD} s", Unit.SECONDS, theirs, ours, goals)


def measure_run(settings: Settings) -> list[Comparison]:
    return [compare(settings, preset) for preset in settings.presets]
