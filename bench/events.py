"""Backstay's event log, which the peers' programs write too: one JSON object on each line."""

import json
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

Event = dict[str, Any]

# Relative to a job's working folder.
LOG = Path("job/events.jsonl")


def record(event: str, **fields: object) -> None:
    line = json.dumps({"time": time.time(), "event": event, **fields})
    LOG.parent.mkdir(exist_ok=True)
    with LOG.open("a") as log:
        log.write(line + "\n")


class Reader:
    """Follows a log that may not exist yet, and whose last line may be incomplete."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / LOG
        self._offset = 0

    def new_events(self) -> list[Event]:
        if not self._path.exists():
            return []
        with self._path.open("rb") as log:
            log.seek(self._offset)
            lines = [line for line in log if line.endswith(b"\n")]
        self._offset += sum(map(len, lines))
        return [json.loads(line) for line in lines]


def named(events: list[Event], name: str) -> list[Event]:
    return [event for event in events if event["event"] == name]


def step_seconds(events: list[Event], after: int) -> dict[int, float]:
    """The wall time from the previous step's end to this one's, for each step above `after`."""
    return {
        current["step"]: current["time"] - previous["time"]
        for previous, current in pairwise(named(events, "step"))
        if current["step"] > after
    }
