"""R6: the coordinator of 2,048 nodes with 8 ranks each. This row has no peers.

The program in bench/coordinator runs the real coordinator, with its lease and its event log, in one
process, and mock agents in another. Each has its own gRPC connection over loopback, with mutual
TLS. They send heartbeats as real agents do, complete a step together every second, and answer at
once. Every step is committed to the memory tier, and is due for a round of replicas.

Processor time is that of the coordinator's whole process over eight rounds. A fault's figure runs
until the last agent has its order to restore, so it includes the one thread that plays all agents.
"""

from statistics import median

from bench.job import Command
from bench.programs import Figures, figures_of, find
from bench.results import BACKSTAY, Comparison, Goal, Unit
from bench.settings import Settings
from bench.turns import take_turns

NODES = 2048


def measure(settings: Settings) -> list[Comparison]:
    def run(_: int) -> Figures:
        program = find(settings.backstay.with_name("backstay-coordinator-bench"))
        return figures_of(Command([program, str(NODES)], {}), settings.scratch)

    outcome = take_turns("R6", {BACKSTAY: run}, settings.repeats)[BACKSTAY]

    def alone(case: str, key: str, unit: Unit, goal: str, note: str = "") -> Comparison:
        figure = outcome.figure(lambda figures: figures[key], note)
        return Comparison(f"{NODES:,} nodes: {case}", unit, [], figure, [Goal(goal, 1)])

    rates = [figures["rounds per second"] for figures in outcome.results.values()]
    rounds = f"{median(rates):.2f} replica rounds a second" if rates else ""
    return [
        alone("coordinator's CPU", "cores", Unit.CORES, "under 1 core", rounds),
        alone("rank killed, to plan", "rank killed", Unit.SECONDS, "within 1 s"),
        alone("node lost, to plan", "node lost", Unit.SECONDS, "within 1 s"),
    ]
