"""R1: the time that a killed rank costs, on two ranks.

After the warm-up, the suite sends SIGKILL to a rank at a random moment within a step. Repeats
alternate between the ranks. The figure is the time from the kill to the end of the first step after
the `restored` event, less the median step before the kill. A step is redone if it had completed but
is newer than the restored one; the step that the kill interrupts is not counted.

Backstay runs with its defaults. The peers train `tiny` with DDP over Gloo and checkpoint on every
step, with the settings that recover soonest; `small` is reported for Backstay alone.
"""

import os
import random
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median

from bench import commands
from bench.events import Event, named, step_seconds
from bench.job import ROOT, Command, Job, start
from bench.presets import LINEAR, SMALL, TINY, Preset
from bench.results import BACKSTAY, Comparison, Figure, Unit, times_better
from bench.settings import Settings
from bench.turns import Outcome, take_turns

RANKS = 2
WARM_UP_STEPS = {LINEAR: 1000, TINY: 10, SMALL: 4}
TIMED_STEPS = {LINEAR: 100, TINY: 15, SMALL: 5}
GIVE_UP_SECONDS = 90
NVRX = "nvidia_resiliency_ext"
ELASTIC = [f"--nproc-per-node={RANKS}", "--max-restarts=5", "--monitor-interval=0.01"]
SCRIPT = str(ROOT / "bench/peers/resumable.py")


@dataclass(frozen=True)
class Recovery:
    seconds: float
    redone_steps: int


def read_recovery(events: list[Event], killed: float, step_time: float) -> Recovery | None:
    """Returns nothing until a step has completed after the recovery."""
    restores = [event for event in named(events, "restored") if event["time"] > killed]
    if not restores:
        return None
    restored = restores[0]
    steps = named(events, "step")
    earlier = [step for step in steps if step["time"] <= restored["time"]]
    later = [step for step in steps if step["time"] > restored["time"]]
    if not later:
        return None
    redone = max(0, earlier[-1]["step"] - restored["step"])
    return Recovery(later[0]["time"] - killed - step_time, redone)


def time_recovery(job: Job, preset: Preset, pid: Callable[[], int], number: int) -> Recovery:
    """Lets the job warm up from here on, and signals the process that `pid` then names."""
    warm = len(named(job.events, "step")) + WARM_UP_STEPS[preset]
    job.wait_for_steps(warm + TIMED_STEPS[preset])
    step_time = median(step_seconds(job.events, after=warm).values())
    victim = pid()
    time.sleep(random.uniform(0, step_time))
    struck = time.time()
    os.kill(victim, number)
    return job.wait_for(
        lambda events: read_recovery(events, struck, step_time), "a recovery", GIVE_UP_SECONDS
    )


def strike_a_rank(
    settings: Settings, preset: Preset, command: Callable[[], Command], number: int, repeat: int
) -> Recovery:
    with start(command(), settings.scratch) as job:
        return time_recovery(job, preset, lambda: job.pid_of("rank", (repeat + 1) % RANKS), number)


def backstay(settings: Settings, preset: Preset) -> Command:
    return commands.backstay_train(settings, preset, f"--nproc-per-node={RANKS}")


def launch(settings: Settings, module: str, *arguments: str, needs: str = "torch") -> Command:
    return commands.on_loopback(commands.peer(settings, module, *arguments, threads=1, needs=needs))


def in_process(settings: Settings, preset: Preset, *flags: str) -> Command:
    arguments = [f"--ranks={RANKS}", *flags, preset.name]
    return launch(settings, "bench.peers.in_process", *arguments, needs=NVRX)


def torchrun(settings: Settings, preset: Preset, *flags: str) -> Command:
    # Forked workers inherit torchrun's import of PyTorch.
    own = ["--start-method=fork", "--run-path", "--shutdown-timeout=0", "--master-addr=127.0.0.1"]
    return launch(settings, "torch.distributed.run", *ELASTIC, *own, SCRIPT, preset.name, *flags)


def ft_launcher(settings: Settings, preset: Preset) -> Command:
    # With this PyTorch, ft_launcher 0.4 crashes when a forked worker dies, so it doesn't fork.
    own = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:29400", "--local-addr=127.0.0.1"]
    own += ["--workers-stop-timeout=0", "--ignore-missing-fault-tol-cfg"]
    module = f"{NVRX}.fault_tolerance.launcher"
    return launch(settings, module, *ELASTIC, *own, SCRIPT, preset.name, needs=NVRX)


def peers(settings: Settings, preset: Preset) -> dict[str, Callable[[], Command]]:
    return {
        "torchrun": partial(torchrun, settings, preset),
        "NVRx ft_launcher": partial(ft_launcher, settings, preset),
        "NVRx in-process": partial(in_process, settings, preset),
        "NVRx in-process, warm": partial(in_process, settings, preset, "--warm"),
    }


def figure(outcome: Outcome[Recovery]) -> Figure:
    redone = ", ".join(str(recovery.redone_steps) for recovery in outcome.results.values())
    return outcome.figure(lambda recovery: recovery.seconds, note=f"steps redone: {redone}")


def compare(settings: Settings, preset: Preset) -> Comparison:
    jobs = peers(settings, preset) if preset == TINY else {}
    jobs[BACKSTAY] = partial(backstay, settings, preset)
    contenders = {
        name: partial(strike_a_rank, settings, preset, command, signal.SIGKILL)
        for name, command in jobs.items()
    }
    outcomes = take_turns(f"R1 {preset.name}", contenders, settings.repeats)
    *theirs, ours = map(figure, outcomes.values())
    goals = [times_better("10x", 10, theirs, Unit.SECONDS)] if theirs else []
    return Comparison(f"{preset.name}: rank killed", Unit.SECONDS, theirs, ours, goals)


def measure(settings: Settings) -> list[Comparison]:
    return [compare(settings, preset) for preset in settings.presets]
