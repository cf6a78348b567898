"""R4: the time that a lost node costs when a spare is ready, on two nodes of one rank each.

Each node is a command of its own, with the defaults, and node 0 hosts the coordinator. The warm-up
starts once a step has been replicated, since steps are slow while slots are faulted in. The suite
then sends SIGKILL to an agent, whose ranks die with it. Its connections close, so the loss is seen
at once; a host that goes silent is seen only after a timeout. The figure is derived as in R1.

The goal is R1, measured in the same turns, plus twice the time that one node's state takes over
loopback at iperf3's rate. `small` is slow to warm up, so it gets a third of the repeats.
"""

import os
import signal
from dataclasses import replace
from functools import partial
from math import ceil

from bench import commands
from bench.events import LOG, Event, named
from bench.job import RUN_SECONDS, Command, start
from bench.presets import TINY, Preset
from bench.results import BACKSTAY, Comparison, Goal, Unit
from bench.rows import recovery, transfer
from bench.rows.recovery import RANKS, Recovery
from bench.settings import Settings
from bench.turns import take_turns

VICTIMS = {"node lost": 1, "coordinator's node lost": 0}
# Enough for iperf3 to reach its rate.
LINK_BYTES = 1 << 30
# Node 0 is alone until it has taken office.
LAUNCH = f"""
    "$@" --node-rank=0 &
    until grep -qs node_started {LOG}; do kill -0 $! || exit; sleep 0.01; done
    "$@" --node-rank=1 &
    "$@" &
    wait
"""


def two_nodes_and_a_spare(settings: Settings, preset: Preset) -> Command:
    flags = [f"--nnodes={RANKS}", "--network-interface=lo"]
    # As many as R1's ranks have. Left alone, each node would take every core.
    threads = max(1, len(os.sched_getaffinity(0)) // RANKS)
    node = commands.backstay_train(settings, preset, *flags, threads=threads)
    return Command(["sh", "-c", LAUNCH, "sh", *node.arguments], node.environment)


def is_ready(events: list[Event]) -> bool | None:
    replicated = any(event["tier"] == "replica" for event in named(events, "committed"))
    return (replicated and bool(named(events, "spare_started"))) or None


def lose_a_node(settings: Settings, preset: Preset, node: int, _: int) -> Recovery:
    with start(two_nodes_and_a_spare(settings, preset), settings.scratch) as job:
        job.wait_for(is_ready, "a replica and a spare", RUN_SECONDS)
        return recovery.time_recovery(job, preset, lambda: job.pid_of("node", node), signal.SIGKILL)


def compare(settings: Settings, preset: Preset) -> list[Comparison]:
    title = f"R4 {preset.name}"
    repeats = settings.repeats if preset == TINY else ceil(settings.repeats / 3)
    one_node = partial(recovery.backstay, settings, preset)
    contenders = {
        "rank killed": partial(recovery.strike_a_rank, settings, preset, one_node, signal.SIGKILL),
        **{case: partial(lose_a_node, settings, preset, node) for case, node in VICTIMS.items()},
    }
    outcomes = take_turns(title, contenders, repeats)
    iperf = partial(transfer.iperf, settings, LINK_BYTES, max(transfer.STREAMS))
    (rates,) = take_turns(title, {"iperf3": iperf}, settings.repeats).values()

    figures = {
        case: replace(recovery.figure(outcome), contender=BACKSTAY)
        for case, outcome in outcomes.items()
    }
    rank = figures["rank killed"].estimate
    link = rates.figure(lambda rate: preset.state_bytes / RANKS / rate)
    bound = rank.median + 2 * link.estimate.median if rank and link.estimate else None
    goal = Goal("R1 + 2 x link" + (f" = {bound * 1000:,.0f} ms" if bound else ""), bound)
    return [
        Comparison(f"{preset.name}: {case}", Unit.SECONDS, [], figure, [goal] * (case in VICTIMS))
        for case, figure in {"a node's bytes on the link": link, **figures}.items()
    ]


def measure(settings: Settings) -> list[Comparison]:
    return [comparison for preset in settings.presets for comparison in compare(settings, preset)]
