"""What a row reports, and how it is judged."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from bench.estimate import Estimate

BACKSTAY = "Backstay"


class Unit(StrEnum):
    SECONDS = "s"
    CORES = "cores"
    FRACTION = "fraction"
    TOKENS_PER_SECOND = "tokens/s"
    BYTES = "B"
    BYTES_PER_SECOND = "B/s"

    @property
    def more_is_better(self) -> bool:
        return self in (Unit.TOKENS_PER_SECOND, Unit.BYTES_PER_SECOND)


@dataclass(frozen=True)
class Figure:
    """A contender's result. It has no estimate if every run failed, and then `failures` say why."""

    contender: str
    estimate: Estimate | None
    failures: Sequence[str] = ()
    note: str = ""


@dataclass(frozen=True)
class Goal:
    """Backstay's median must be as good as `bound`, which is unknown if no peer ran."""

    text: str
    bound: float | None


@dataclass(frozen=True)
class Comparison:
    case: str
    unit: Unit
    peers: Sequence[Figure]
    ours: Figure
    goals: Sequence[Goal] = ()

    def ratio(self, figure: Figure) -> float | None:
        """How many times better than the best peer. None for a cost that noise has hidden."""
        best = best_median(self.peers, self.unit)
        if best is None or figure.estimate is None or min(best, figure.estimate.median) <= 0:
            return None
        ratio = figure.estimate.median / best
        return ratio if self.unit.more_is_better else 1 / ratio

    def verdict(self, goal: Goal) -> str:
        ours = self.ours.estimate
        if ours is None or goal.bound is None:
            return "not measured"
        if self.ours.failures:
            return "missed"
        met = ours.median >= goal.bound if self.unit.more_is_better else ours.median <= goal.bound
        doubt = ", within noise" if ours.low < goal.bound < ours.high else ""
        return ("met" if met else "missed") + doubt


def best_median(figures: Sequence[Figure], unit: Unit) -> float | None:
    medians = [figure.estimate.median for figure in figures if figure.estimate]
    return (max if unit.more_is_better else min)(medians, default=None)


def times_better(text: str, factor: float, peers: Sequence[Figure], unit: Unit) -> Goal:
    """The goal of beating the best of `peers` by `factor`."""
    best = best_median(peers, unit)
    if best is None:
        return Goal(text, None)
    return Goal(text, best * factor if unit.more_is_better else best / factor)
