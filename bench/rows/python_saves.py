"""C2, C3 and C6 from Python: what a Job's snapshot and `backstay.save` cost a script.

C2 times `job.step()` on one thread, with a snapshot on every step, in turns with the C library's
memcpy of the same tensors. The first comes four seconds after the Job is made, as if after a first
step. C3 and C6 time `backstay.save` and the peers on two threads, after a first save. Backstay's
CPU time includes that of the process that writes for it.
"""

import json
import tempfile
from functools import partial
from pathlib import Path

from bench import commands
from bench.programs import Figures, figures_of, run_in
from bench.results import BACKSTAY, Comparison, Unit, times_better
from bench.rows import disk
from bench.settings import Settings
from bench.turns import Outcome, take_turns

MANY_TENSORS = 10_000
THEIR_BYTES = 99 << 20


def saves(settings: Settings, title: str, size: int, tensors: int) -> dict[str, Outcome[Figures]]:
    def save(method: str, _: int) -> Figures:
        arguments = [method, str(size), str(tensors)]
        command = commands.peer(settings, "bench.peers.save_load", *arguments, threads=2)
        return figures_of(commands.with_package(settings, command), settings.scratch)

    methods = {**disk.PEERS, BACKSTAY: "backstay"}
    return take_turns(title, {n: partial(save, m) for n, m in methods.items()}, settings.repeats)


def compare(
    outcomes: dict[str, Outcome[Figures]], key: str, case: str, factor: int | None = None
) -> Comparison:
    *peers, ours = (each.figure(lambda run: run[key]) for each in outcomes.values())
    goals = [times_better(f"{factor}x", factor, peers, Unit.SECONDS)] if factor else []
    return Comparison(case, Unit.SECONDS, peers, ours, goals)


def measure_snapshots(settings: Settings) -> list[Comparison]:
    preset = settings.presets[-1]

    def snapshots(_: int) -> Figures:
        flags = ["--memory-ckpt-interval=1", "-m", "bench.scripts.snapshots"]
        sizes = str(preset.state_bytes), str(preset.state_tensors)
        with tempfile.TemporaryDirectory(dir=settings.scratch) as folder:
            run_in(Path(folder), commands.backstay_run(settings, *flags, *sizes))
            return dict(json.loads(Path(folder, "figures.json").read_text()))

    outcome = take_turns("C2", {BACKSTAY: snapshots}, settings.repeats)[BACKSTAY]
    blocked, first = (outcome.figure(lambda run, k=key: run[k]) for key in ("blocked", "first"))  # type: ignore[misc]
    memcpy = Outcome("memcpy (the limit)", outcome.results).figure(lambda run: run["memcpy"])
    within = times_better("within 1.1x", 1 / 1.1, [memcpy], Unit.SECONDS)
    near = times_better("within 2x of later ones", 1 / 2, [blocked], Unit.SECONDS)
    return [
        Comparison("Job: blocked", Unit.SECONDS, [memcpy], blocked, [within]),
        Comparison("Job: first snapshot", Unit.SECONDS, [], first, [near]),
    ]


def measure_large(settings: Settings) -> list[Comparison]:
    preset = settings.presets[-1]
    outcomes = saves(settings, "C3 from Python", preset.state_bytes, preset.state_tensors)
    beside_dcp = {name: outcomes[name] for name in (disk.DCP_ASYNC, BACKSTAY)}
    return [
        compare(beside_dcp, "cpu", "save: CPU time", 5),
        compare(outcomes, "blocked", "save: blocked"),
        compare(outcomes, "durable", "save: until durable"),
        compare(outcomes, "first", "save: until durable, first time"),
        compare(outcomes, "restore", "load: cold"),
    ]


def measure_many(settings: Settings) -> list[Comparison]:
    outcomes = saves(settings, "C6", THEIR_BYTES, MANY_TENSORS)
    return [
        compare(outcomes, "blocked", "10,000 tensors: blocked", 10),
        compare(outcomes, "durable", "10,000 tensors: until durable", 4),
        compare(outcomes, "restore", "10,000 tensors: cold load"),
    ]
