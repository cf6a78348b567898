"""Runs the bundle's programs for one part of the check, within that part's time."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from bench.events import Event, Reader, named
from bench.job import ROOT


class CheckError(Exception):
    """A part failed. `output` has the last words of the program at fault."""

    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(reason)
        self.output = output


def expect(condition: bool, complaint: str) -> None:
    if not condition:
        raise CheckError(complaint)


@dataclass(frozen=True)
class Training:
    events: list[Event]
    digest: str

    @property
    def losses(self) -> list[float]:
        """Of each step, the last that was computed."""
        return list({step["step"]: step["loss"] for step in named(self.events, "step")}.values())


@dataclass(frozen=True)
class Site:
    device: str
    scratch: Path
    # In time.monotonic()'s terms.
    deadline: float

    def run(self, *command: str | Path, folder: Path | None = None) -> str:
        """Returns the standard output of a command that succeeds. It leaves no process behind."""
        with subprocess.Popen(
            [sys.executable, "-m", "bench.reaper", *command],
            cwd=folder or self.scratch,
            env={**os.environ, "PYTHONPATH": f"{ROOT}:{ROOT / 'python'}"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as process:
            try:
                output, errors = process.communicate(timeout=self.deadline - time.monotonic())
            except subprocess.TimeoutExpired:
                process.terminate()
                raise CheckError("ran out of time", "".join(process.communicate())) from None
            finally:
                process.terminate()
        if process.returncode != 0:
            last_words = (errors or output).strip().rpartition("\n")[2]
            raise CheckError(f"status {process.returncode}: {last_words}", output + errors)
        return output

    def job(self, name: str, command: str, *arguments: str) -> Training:
        """A second call with the same name resumes the job."""
        folder = self.scratch / name
        folder.mkdir(exist_ok=True)
        backstay = ROOT / "bin/backstay"
        job = ["--log-dir=.", "--job-name=job", "--persistent-ckpt-dir=saved"]
        self.run(backstay, command, *job, *arguments, folder=folder)
        digest = self.run(backstay, "ckpt", "digest", "saved/job", folder=folder)
        return Training(Reader(folder).new_events(), digest.strip())

    def train(self, name: str, steps: int, *flags: str) -> Training:
        """Trains `tiny` on the sample text."""
        data = f"--data-path={ROOT / 'data/sample.txt'}"
        return self.job(
            name, "train", f"--device={self.device}", f"--max-steps={steps}", data, *flags
        )
