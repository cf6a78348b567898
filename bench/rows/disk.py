"""C3, C4 and C5: one rank's state to the local disk and back, beside PyTorch's savers and fio.

The state is as large as the fp32 weights and Adam moments of the largest preset chosen. Every
contender saves twice and loads twice, and the first times are reported apart: a virtual machine's
disk is slow to read into memory that it has never read into. Backstay's CPU time includes copying
the state into a slot, which the built-in trainer doesn't do. Its restore verifies every chunk;
torch.save and safetensors check nothing. fio moves as many bytes with io_uring and O_DIRECT,
through a few small buffers, and is the limit.
"""

import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench import commands
from bench.job import Command
from bench.programs import Figures, figures_of, find, library, run_in
from bench.results import BACKSTAY, Comparison, Figure, Unit, times_better
from bench.settings import Settings
from bench.turns import Outcome, take_turns

FIO = "fio (the limit)"
DCP = "DCP"
DCP_ASYNC = "DCP async"
PEERS = {DCP: "dcp", DCP_ASYNC: "dcp-async", "torch.save": "torch", "safetensors": "safetensors"}

measured: dict[str, Outcome[Figures]] = {}


def fio(settings: Settings, size: int) -> Figures:
    flags = ["--name=file", "--ioengine=io_uring", "--direct=1", "--bs=1M", "--iodepth=16"]
    flags += [f"--size={size}", "--output-format=json"]

    def seconds(folder: Path, direction: str) -> float:
        command = Command([find("fio"), *flags, f"--rw={direction}", "--end_fsync=1"], {})
        output, _ = run_in(folder, command)
        return float(json.loads(output)["jobs"][0][direction]["runtime"]) / 1000

    with tempfile.TemporaryDirectory(dir=settings.scratch) as name:
        folder = Path(name)
        seconds(folder, "write")
        (folder / "file.0.0").unlink()
        durable = seconds(folder, "write")
        seconds(folder, "read")
        return {"durable": durable, "restore": seconds(folder, "read")}


def outcomes(settings: Settings) -> dict[str, Outcome[Figures]]:
    """The three rows share their runs."""
    preset = settings.presets[-1]
    size, tensors = preset.state_bytes, preset.state_tensors

    def peer(method: str, _: int) -> Figures:
        arguments = [method, str(size), str(tensors)]
        command = commands.peer(settings, "bench.peers.save_load", *arguments, threads=2)
        return figures_of(command, settings.scratch)

    contenders: dict[str, Callable[[int], Figures]] = {
        **{name: partial(peer, method) for name, method in PEERS.items()},
        FIO: lambda _: fio(settings, size),
        BACKSTAY: lambda _: figures_of(library(settings, "disk", size, tensors), settings.scratch),
    }
    if not measured:
        measured.update(take_turns("C3 to C5", contenders, settings.repeats))
    return measured


def column(settings: Settings, key: str, *names: str) -> list[Figure]:
    return [outcomes(settings)[name].figure(lambda run: run[key]) for name in names]


def measure_cpu(settings: Settings) -> list[Comparison]:
    peers = column(settings, "cpu", *PEERS)
    goal = times_better("1/5 of DCP async", 5, column(settings, "cpu", DCP_ASYNC), Unit.SECONDS)
    with_copy = outcomes(settings)[BACKSTAY].figure(lambda run: run["cpu"] + run["copy"])
    (from_slot,) = column(settings, "cpu", BACKSTAY)
    return [
        Comparison("CPU time, with the copy", Unit.SECONDS, peers, with_copy, [goal]),
        Comparison("CPU time, from a slot", Unit.SECONDS, [], from_slot),
    ]


def beside_fio(settings: Settings, key: str, case: str) -> Comparison:
    limit, ours = column(settings, key, FIO, BACKSTAY)
    goal = times_better("85% of fio", 0.85, [limit], Unit.SECONDS)
    return Comparison(f"{case}, beside the limit", Unit.SECONDS, [limit], ours, [goal])


def first_time(settings: Settings, key: str, case: str) -> Comparison:
    *peers, ours = column(settings, key, *PEERS, BACKSTAY)
    return Comparison(f"{case}, first time", Unit.SECONDS, peers, ours)


def measure_save(settings: Settings) -> list[Comparison]:
    *peers, ours = column(settings, "durable", *PEERS, BACKSTAY)
    goal = times_better("ahead of all", 1, peers, Unit.SECONDS)
    return [
        Comparison("until durable", Unit.SECONDS, peers, ours, [goal]),
        beside_fio(settings, "durable", "until durable"),
        first_time(settings, "first", "until durable"),
    ]


def measure_restore(settings: Settings) -> list[Comparison]:
    *peers, ours = column(settings, "restore", *PEERS, BACKSTAY)
    goal = times_better("2x DCP", 2, column(settings, "restore", DCP, DCP_ASYNC), Unit.SECONDS)
    return [
        Comparison("cold restore", Unit.SECONDS, peers, ours, [goal]),
        beside_fio(settings, "restore", "cold restore"),
        first_time(settings, "first_restore", "cold restore"),
    ]
