"""T3: how long a snapshot holds up a GPU, and how much one on every step slows the run.

A host thread that waits says nothing of whether its GPU does. So both contenders take a snapshot on
every fourth step, and count as blocked for the extra time of the steps around it, as in C1's paired
estimate. The peer is DCP's asynchronous stager with pinned memory. It only stages: it neither
checksums nor writes.
"""

from dataclasses import replace

from bench import gpu
from bench.estimate import with_confidence_interval
from bench.job import Run
from bench.results import BACKSTAY, Comparison, Figure, Unit, times_better
from bench.rows import snapshot
from bench.settings import Settings
from bench.turns import Outcome, take_turns

PAIRED_STEPS = snapshot.PAIRED_INTERVAL * (snapshot.WARM_UP_SNAPSHOTS + 4) + 2
STEPS = snapshot.WARM_UP_SNAPSHOTS + 1 + 6


def blocked(paired: Outcome[Run]) -> Figure:
    return paired.pooled(
        lambda run: [extra for extra, _ in snapshot.pairs(run)], with_confidence_interval
    )


def measure(settings: Settings) -> list[Comparison]:
    def backstay(interval: int, steps: int) -> Run:
        flags = [f"--memory-ckpt-interval={interval}", "--persistent-ckpt-interval=-1"]
        return gpu.run_backstay(settings, steps, *flags)

    name = gpu.preset_for(settings.device).name
    staging = f"--stage-every={snapshot.PAIRED_INTERVAL}"
    outcomes = take_turns(
        f"T3 {name}",
        {
            snapshot.PAIRED: lambda _: backstay(snapshot.PAIRED_INTERVAL, PAIRED_STEPS),
            snapshot.EVERY_STEP: lambda _: backstay(1, STEPS),
            snapshot.NEVER: lambda _: backstay(-1, STEPS),
            "DCP async stager": lambda _: gpu.run_pytorch(settings, PAIRED_STEPS, staging),
        },
        settings.repeats,
    )
    paired, every_step, never, peer = outcomes.values()
    peers = [blocked(peer)]
    ours = replace(blocked(paired), contender=BACKSTAY)
    goal = times_better("10x", 10, peers, Unit.SECONDS)
    slowdown = snapshot.our_slowdown(every_step, never)
    return [
        Comparison(f"{name}: blocked", Unit.SECONDS, peers, ours, [goal]),
        Comparison(f"{name}: slowdown", Unit.FRACTION, [], slowdown, [snapshot.SLOWDOWN_GOAL]),
    ]
