"""Runs one job in a folder of its own, and follows its events."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from bench.events import Event, Reader, named

ROOT = Path(__file__).resolve().parent.parent
OUTPUT = "output.log"
POLL_SECONDS = 0.1
# Long enough for torch.compile with an empty cache.
RUN_SECONDS = 600

Found = TypeVar("Found")


class JobError(Exception):
    """A job can't start, or didn't get as far as it should. `output` ends with its last words."""

    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(reason)
        self.output = output


@dataclass(frozen=True)
class Command:
    arguments: list[str]
    environment: Mapping[str, str]


class Job:
    def __init__(self, process: subprocess.Popen[bytes], folder: Path) -> None:
        self.started = time.time()
        self.events: list[Event] = []
        self._process = process
        self._folder = folder
        self._reader = Reader(folder)

    def wait_for(
        self, find: Callable[[list[Event]], Found | None], what: str, seconds: float
    ) -> Found:
        """Returns what `find` makes of the events, as soon as it makes anything of them."""
        deadline = time.monotonic() + seconds
        while True:
            status = self._process.poll()
            self.events += self._reader.new_events()
            if (found := find(self.events)) is not None:
                return found
            if status is not None:
                raise self._error(f"exited with status {status} before {what}")
            if time.monotonic() > deadline:
                raise self._error(f"{seconds:g} s passed without {what}")
            time.sleep(POLL_SECONDS)

    def wait_for_steps(self, count: int) -> list[Event]:
        """Returns the first `count` step events of a job that nothing has disturbed."""

        def find(events: list[Event]) -> list[Event] | None:
            steps = named(events, "step")[:count]
            numbers = [step["step"] for step in steps]
            if named(events, "fault") or numbers != list(range(1, len(steps) + 1)):
                raise self._error("met a fault that the suite didn't cause")
            return steps if len(steps) == count else None

        return self.wait_for(find, f"step {count}", RUN_SECONDS)

    def pid_of(self, kind: str, number: int) -> int:
        """Of the process that is this `rank` or `node`, by the events that have been read."""
        started = named(self.events, f"{kind}_started")
        return int([event["pid"] for event in started if event[kind] == number][-1])

    def _error(self, reason: str) -> JobError:
        lines = (self._folder / OUTPUT).read_text(errors="replace").strip().splitlines()
        last_words = f": {lines[-1].strip()[:120]}" if lines else ""
        return JobError(reason + last_words, "\n".join(lines[-30:]))


@contextmanager
def start(command: Command, scratch: Path) -> Iterator[Job]:
    """On leaving the block, the job's processes are gone and so are its files."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        with Path(folder, OUTPUT).open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", "bench.reaper", *command.arguments],
                cwd=folder,
                env={**os.environ, "PYTHONPATH": str(ROOT), **command.environment},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C must not kill the reaper before it has reaped.
            )
        try:
            yield Job(process, Path(folder))
        finally:
            process.terminate()
            process.wait()


@dataclass(frozen=True)
class Run:
    """An undisturbed job's `step` events, and the Unix time at which it started."""

    started: float
    steps: list[Event]


def run_steps(command: Command, scratch: Path, steps: int) -> Run:
    with start(command, scratch) as job:
        return Run(job.started, job.wait_for_steps(steps))
