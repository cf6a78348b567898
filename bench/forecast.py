"""Checks `backstay simulate` against a real drill: python -m bench.forecast [DRILL FLAGS...]

A short drill gives the simulation its inputs. A longer one, with other faults, is then both run and
simulated, and the two accounts are printed side by side.
"""

import argparse
import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median
from typing import Any

from bench.events import Event

INTERVALS = ["--replica-interval=4", "--persistent-ckpt-interval=10", "--memory-ckpt-interval=1"]
# It shares no factor with an interval, so faults fall at every distance from a save.
STEPS_PER_FAULT = 13
CALM_STEPS = 22
CALIBRATION_FAULTS = 8


@dataclass(frozen=True)
class Drill:
    steps: int
    events: list[Event]
    report: dict[str, Any]

    def named(self, name: str, **fields: object) -> list[Event]:
        return [e for e in self.events if {"event": name, **fields}.items() <= e.items()]

    def mean_seconds(self, cause: str, kind: str | None = None) -> float:
        incidents = [e for e in self.report["incidents"] if kind in (None, e["kind"])]
        return float(mean(incident["seconds"][cause] for incident in incidents))


def ask(backstay: Path, *arguments: str | Path) -> Any:
    command = [backstay, *arguments, "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def drill(backstay: Path, folder: Path, faults: int, seed: int, flags: list[str]) -> Drill:
    steps = CALM_STEPS + STEPS_PER_FAULT * faults
    storm = [f"--faults={faults}", "--kinds=rank_killed,node_lost", f"--seed={seed}"]
    place = [f"--log-dir={folder}", f"--job-name={seed}", "--max-host-faults=0"]
    ask(backstay, "drill", *storm, *place, f"--max-steps={steps}", *INTERVALS, *flags)
    job = folder / f"{seed}-storm"
    events = [json.loads(line) for line in (job / "events.jsonl").read_text().splitlines()]
    return Drill(steps, events, ask(backstay, "report", job))


def inputs_from(run: Drill) -> list[str]:
    nodes = len({event["node"] for event in run.named("node_started")})
    state = run.named("planned")[0]["state_bytes"]
    restart = run.mean_seconds("recovery", "rank_killed")
    repair = max(0.0, run.mean_seconds("recovery", "node_lost") - restart)
    times = {
        "step": run.report["seconds"]["training"] / run.steps,
        "snapshot": run.report["seconds"]["checkpoint_stalls"] / run.steps,
        "detection": run.mean_seconds("detection"),
        "restart": restart,
        "repair": repair,
    }
    replica, upload = (
        median(event["seconds"] for event in run.named("committed", tier=tier))
        for tier in ("replica", "persistent")
    )
    return [
        *(f"--{name}-time={max(seconds, 1e-6):.6f}" for name, seconds in times.items()),
        f"--nnodes={nodes}",
        f"--modelled-nodes={max(4, nodes)}",
        f"--state-size={state * nodes}",
        f"--network-bandwidth={round(state / replica)}",
        f"--storage-bandwidth={round(state * nodes / upload)}",
    ]


def faults_of(run: Drill) -> list[str]:
    injections, step = [], 0
    for event in run.events:
        step = event["step"] if event["event"] == "step" else step
        if event["event"] == "fault_injected":
            injections.append(f"--inject={event['kind']}@step={step},node={event['node']}")
    return injections


def figures(seconds: dict[str, float], redone_steps: int) -> dict[str, float]:
    """The simulation isn't told how long the first start takes, so that is left out."""
    parts = ("training", "checkpoint_stalls", "detection", "recovery", "redone_steps")
    wall = sum(seconds[part] for part in parts)
    return {
        **{f"{part}, s": seconds[part] for part in parts},
        "steps redone": redone_steps,
        "goodput": seconds["training"] / wall,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backstay", type=Path, default=Path("build/bin/backstay"))
    parser.add_argument("--faults", type=int, default=30, help="in the drill that is compared")
    arguments, flags = parser.parse_known_args()
    backstay = arguments.backstay
    with tempfile.TemporaryDirectory() as folder:
        inputs = inputs_from(drill(backstay, Path(folder), CALIBRATION_FAULTS, 1, flags))
        run = drill(backstay, Path(folder), arguments.faults, 2, flags)
    storm = ["--fault-every=never", "--spares=0", f"--max-steps={run.steps}", *faults_of(run)]
    (forecast,) = ask(backstay, "simulate", *inputs, *INTERVALS, *storm)["runs"]

    redone = sum(incident["redone_steps"] for incident in run.report["incidents"])
    real = figures(run.report["seconds"], redone)
    simulated = figures(forecast["seconds"], forecast["redone_steps"])
    print(f"{arguments.faults} faults in {run.steps} steps; inputs: {' '.join(inputs)}")
    print(f"{'':<22}{'real':>10}{'simulated':>12}")
    for name, figure in real.items():
        print(f"{name:<22}{figure:>10.3f}{simulated[name]:>12.3f}")


if __name__ == "__main__":
    main()
