"""Runs programs that end by themselves and print their figures as JSON."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from bench.job import ROOT, RUN_SECONDS, Command, JobError
from bench.settings import Settings

Figures = dict[str, Any]


def find(program: str | Path) -> str:
    if (path := shutil.which(program)) is None:
        raise JobError(f"there is no program {program}: run `make bench`")
    return path


def library(settings: Settings, *arguments: object) -> Command:
    """One measurement of the checkpoint library, by the program in bench/ckpt."""
    program = find(settings.backstay.with_name("backstay-ckpt-bench"))
    return Command([program, *map(str, arguments)], {})


def run_in(folder: Path, command: Command) -> tuple[str, int]:
    """Returns a command's output, and the most memory that it had resident."""
    # A child of this process would start its count from this process's memory.
    timed = [find("time"), "--format=%M", "timeout", str(RUN_SECONDS), *command.arguments]
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **command.environment}
    result = subprocess.run(timed, cwd=folder, env=environment, capture_output=True, text=True)
    *messages, kibibytes = result.stderr.splitlines()
    if result.returncode != 0:
        raise JobError(f"exited with status {result.returncode}", "\n".join(messages[-30:]))
    return result.stdout, int(kibibytes) << 10


def figures_of(command: Command, scratch: Path) -> Figures:
    """Runs it in a folder of its own, and adds its `memory`."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        output, memory = run_in(Path(folder), command)
    return {**json.loads(output), "memory": memory}
