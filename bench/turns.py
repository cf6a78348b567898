"""Has contenders take turns, so that a slow spell of the machine falls on them all."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from bench.estimate import Estimate, with_range
from bench.job import JobError
from bench.results import Figure

Result = TypeVar("Result")


@dataclass
class Outcome(Generic[Result]):
    """One contender's results by repeat, and the reasons for those that are missing."""

    contender: str
    results: dict[int, Result] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def figure(self, value: Callable[[Result], float], note: str = "") -> Figure:
        return self.pooled(lambda result: [value(result)], note=note)

    def pooled(
        self,
        values: Callable[[Result], list[float]],
        summarise: Callable[[list[float]], Estimate] = with_range,
        note: str = "",
    ) -> Figure:
        samples = [value for result in self.results.values() for value in values(result)]
        return Figure(self.contender, summarise(samples) if samples else None, self.failures, note)


def take_turns(
    title: str, contenders: Mapping[str, Callable[[int], Result]], repeats: int
) -> dict[str, Outcome[Result]]:
    """Calls each contender with each repeat's index. Every other repeat goes in reverse order."""
    outcomes = {name: Outcome[Result](name) for name in contenders}
    for repeat in range(repeats):
        for name in list(contenders)[:: -1 if repeat % 2 else 1]:
            print(f"{title}, run {repeat + 1} of {repeats}: {name}", file=sys.stderr)
            try:
                outcomes[name].results[repeat] = contenders[name](repeat)
            except JobError as error:
                print(f"  failed: {error}\n{error.output}".rstrip(), file=sys.stderr)
                outcomes[name].failures.append(str(error))
    return outcomes
