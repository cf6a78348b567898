"""Medians and their spreads."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb
from statistics import median

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    median: float
    low: float
    high: float
    samples: int
    # Set when `low` and `high` bound the median, and not the samples.
    confidence: float | None = None


def with_range(samples: Sequence[float]) -> Estimate:
    return Estimate(median(samples), min(samples), max(samples), len(samples))


def with_confidence_interval(samples: Sequence[float]) -> Estimate:
    """Inverts the sign test, which assumes no distribution: step times have long tails.

    Fewer than six samples can't reach CONFIDENCE. They get their range, at the level that it has.
    """
    ordered = sorted(samples)
    count = len(ordered)

    def coverage(trimmed: int) -> float:
        return 1 - 2 * sum(comb(count, below) for below in range(trimmed + 1)) / (1 << count)

    trimmed = 0
    while coverage(trimmed + 1) >= CONFIDENCE:
        trimmed += 1
    return Estimate(
        median(ordered), ordered[trimmed], ordered[-1 - trimmed], count, coverage(trimmed)
    )
