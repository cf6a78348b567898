"""R3: the time that a frozen rank costs, on two ranks. It is R1, with SIGSTOP for SIGKILL.

Backstay runs with its defaults. The peer is R1's best, NVRx's in-process restart with a warm spare.
It can only tell a frozen rank by a timeout, which also kills a healthy rank that spends as long in
any one call. So it runs with a timeout of a few of `tiny`'s steps, and with one of a second.
"""

import signal
from functools import partial

from bench.presets import TINY, Preset
from bench.results import BACKSTAY, Comparison, Unit, times_better
from bench.rows import recovery
from bench.settings import Settings
from bench.turns import take_turns

TIMEOUTS = (0.25, 1)


def compare(settings: Settings, preset: Preset) -> Comparison:
    jobs = {
        f"NVRx in-process, {timeout:g} s timeout": partial(
            recovery.in_process, settings, preset, "--warm", f"--timeout={timeout}"
        )
        for timeout in (TIMEOUTS if preset == TINY else ())
    }
    jobs[BACKSTAY] = partial(recovery.backstay, settings, preset)
    contenders = {
        name: partial(recovery.strike_a_rank, settings, preset, command, signal.SIGSTOP)
        for name, command in jobs.items()
    }
    outcomes = take_turns(f"R3 {preset.name}", contenders, settings.repeats)
    *theirs, ours = map(recovery.figure, outcomes.values())
    goals = [times_better("2x", 2, theirs, Unit.SECONDS)] if theirs else []
    return Comparison(f"{preset.name}: rank frozen", Unit.SECONDS, theirs, ours, goals)


def measure(settings: Settings) -> list[Comparison]:
    return [compare(settings, preset) for preset in settings.presets]
