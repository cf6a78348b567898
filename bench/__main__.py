"""Measures Backstay beside its peers, and prints one table. Progress goes to standard error.

The exit status is 1 if a run of Backstay failed. A missed goal is a result, not a failure.
"""

import argparse
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path

from bench import table
from bench.job import ROOT
from bench.presets import PRESETS
from bench.results import Comparison
from bench.rows import (
    codec,
    coordinator,
    disk,
    frozen_rank,
    gpu_snapshot,
    gpu_training,
    lost_node,
    parallelism,
    python_saves,
    recovery,
    scale,
    script_recovery,
    snapshot,
    tokenizing,
    training,
    transfer,
)
from bench.settings import Settings

ROWS: dict[str, Callable[[Settings], list[Comparison]]] = {
    "C1": snapshot.measure,
    "C2": python_saves.measure_snapshots,
    "C3": disk.measure_cpu,
    "C3py": python_saves.measure_large,
    "C4": disk.measure_save,
    "C5": disk.measure_restore,
    "C6": python_saves.measure_many,
    "C7": transfer.measure,
    "C8": codec.measure,
    "S1": scale.measure_growth,
    "S2": scale.measure_manifests,
    "R1": recovery.measure,
    "R2": script_recovery.measure_kill,
    "R3": frozen_rank.measure,
    "R4": lost_node.measure,
    "R5": script_recovery.measure_run,
    "R6": coordinator.measure,
    "T1": training.measure,
    "T4": training.measure_families,
    "P1": parallelism.measure,
    "D1": tokenizing.measure,
}
# Measured only when asked for.
GPU_ROWS = {"T2": gpu_training.measure, "T3": gpu_snapshot.measure}


def some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        chosen = text.split(",")
        for name in chosen:
            if name not in choices:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {','.join(choices)}")
        return [name for name in choices if name in chosen]

    return parse


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def folder_on_disk(text: str) -> Path:
    folder = Path(text).resolve()
    if not folder.is_dir():
        raise argparse.ArgumentTypeError(f"{folder} is not a folder")
    kind = subprocess.check_output(["stat", "-f", "-c", "%T", folder], text=True).strip()
    if kind in ("tmpfs", "ramfs"):
        raise argparse.ArgumentTypeError(f"{folder} is in memory ({kind}): give a folder on a disk")
    return folder


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    flag = parser.add_argument
    flag("--only", type=some_of(ROWS | GPU_ROWS), default=",".join(ROWS), help="rows to measure")
    flag("--presets", type=some_of(PRESETS), default=",".join(PRESETS), help="models to train")
    flag("--repeats", type=count, default=3, help="runs of each contender in each case")
    flag("--device", choices=["cuda", "cpu"], default="cuda", help="where T2 and T3 run")
    flag("--json", action="store_true", help="print JSON in place of the table")
    flag("--backstay", type=Path, default=ROOT / "build/bin/backstay", help="the program")
    flag("--dir", type=folder_on_disk, default="/var/tmp", help="where scratch files go")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=arguments.dir) as scratch:
        presets = [PRESETS[name] for name in arguments.presets]
        settings = Settings(
            arguments.backstay.resolve(),
            presets,
            arguments.repeats,
            Path(scratch),
            arguments.device,
        )
        rows = {row: (ROWS | GPU_ROWS)[row](settings) for row in arguments.only}
    print(table.as_json(rows) if arguments.json else table.as_text(rows))
    return int(any(comparison.ours.failures for row in rows.values() for comparison in row))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
