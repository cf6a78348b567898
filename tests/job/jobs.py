"""Runs real `backstay` jobs in a scratch folder, and reads what they leave there."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BACKSTAY = Path(os.environ.get("BACKSTAY_BUILD", ROOT / "build")).resolve() / "bin" / "backstay"
# Then most of a process's memory is the sanitizer's, and no bound on it holds.
SANITIZED = "BACKSTAY_SANITIZE" in os.environ
PATIENCE = 600 if SANITIZED else 120
# Small enough for hundreds of steps a second, with several chunks in each of four pieces.
MODEL = [
    *("--num-layers=2", "--hidden-size=96", "--num-attention-heads=4", "--num-query-groups=2"),
    *("--ffn-hidden-size=232", "--seq-length=32", "--global-batch-size=12", "--mock-data"),
    "--device=cpu",
]
STEPS = 60
# For a job that the test itself ends, so that it can't finish before the test has acted.
ENDLESS = 10**6


def backstay(*arguments, cwd=None):
    command = [BACKSTAY, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=PATIENCE)


def ckpt(*arguments, status=0):
    """What a `backstay ckpt` command prints as JSON."""
    result = backstay("ckpt", *arguments, "--json")
    assert result.returncode == status, result.stdout + result.stderr
    return json.loads(result.stdout)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def flip_byte(path, offset=None):
    data = bytearray(path.read_bytes())
    data[len(data) // 3 if offset is None else offset] ^= 0x10
    path.write_bytes(data)


def fingerprint(folder):
    """Every checkpoint file under a folder, with its bytes."""
    return {path: path.read_bytes() for path in folder.glob("**/step-*/*")}


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.002)
    return result


class Job:
    """One job's folders, and the commands that were started for it."""

    def __init__(self, folder):
        self.folder = folder
        self.persistent = folder / "persistent" / "job"
        self.local = folder / "local" / "job"
        self.commands = []

    def start(self, *flags, steps=STEPS, under=()):
        """`under` is a command, such as `nsenter`, that becomes the job's."""
        common = ["--job-name=job", "--persistent-ckpt-dir=persistent", f"--max-steps={steps}"]
        return self.launch([*under, BACKSTAY, "train", *MODEL, *common, *map(str, flags)])

    def launch(self, command):
        output = self.folder / f"output-{len(self.commands)}"
        with output.open("w") as file:
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        process.output = output.read_text
        self.commands.append(process)
        return process

    def finish(self, process, status=0):
        """Waits for a command to end with `status`, and returns what it printed."""
        assert process.wait(PATIENCE) == status, process.output()
        return process.output()

    def run(self, *flags, steps=STEPS, status=0):
        return self.finish(self.start(*flags, steps=steps), status)

    def stop(self, *commands):
        """Lets the job train a little more, stops it, and returns the step that it saved."""
        self.wait_for("step", len(self.events("step")) + 5)
        commands[0].terminate()
        for command in commands:
            self.finish(command, status=75)
        return self.events("stopped")[-1]["step"]

    def command(self, name, *arguments, status=0):
        """Runs a command on the job's own folder, and returns what it printed."""
        result = backstay(name, self.folder / "runs" / "job", *arguments)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    def losses(self):
        """Of each step, the last that was computed."""
        return {e["step"]: e["loss"] for e in self.events("step")}

    def events(self, name, **fields):
        path = self.folder / "runs" / "job" / "events.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        wanted = {"event": name, **fields}.items()
        return [event for event in map(json.loads, lines) if wanted <= event.items()]

    def wait_for(self, name, count=1, **fields):
        """The `count`th such event."""
        found = wait_until(lambda: self.events(name, **fields)[count - 1 :], f"{name} {fields}")
        return found[0]

    def pid_of(self, **which):
        (kind,) = which
        return self.events(f"{kind}_started", **which)[-1]["pid"]

    def committed(self, tier, before=float("inf")):
        return [e["step"] for e in self.events("committed", tier=tier) if e["time"] < before]

    def faults(self):
        return [(e["kind"], e.get("node"), e.get("rank")) for e in self.events("fault")]

    def restores(self):
        return [(e["step"], e["sources"]) for e in self.events("restored")]

    def digest(self, *flags, folder=None):
        result = backstay("ckpt", "digest", folder or self.persistent, *flags)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def checkpoint(self, step, folder=None):
        (path,) = (folder or self.persistent).glob(f"step-{step:08}-*")
        return path

    def kill_everything(self):
        for process in self.commands:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        self.wait_until_all_are_gone()

    def wait_until_all_are_gone(self):
        pids = [e["pid"] for kind in ("node", "rank") for e in self.events(f"{kind}_started")]
        wait_until(lambda: not any(map(is_running, pids)), "the job's processes to end")
