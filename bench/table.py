"""Prints every row's comparisons, as one table or as JSON."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict

from bench.estimate import Estimate
from bench.results import Comparison, Figure, Unit

Rows = Mapping[str, Sequence[Comparison]]

HEADER = ["row", "case", "contender", "median", "spread", "vs best peer", "goal", "result", "note"]
LEGEND = "Spread is min to max, or a confidence interval (CI). A ratio above 1 beats the best peer."


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def median_and_spread(estimate: Estimate | None, unit: Unit) -> list[str]:
    if estimate is None:
        return ["not run", ""]
    scale, symbol = 1.0, unit.value
    if unit is Unit.FRACTION:
        scale, symbol = 100, "%"
    elif unit is Unit.SECONDS and abs(estimate.median) < 1:
        scale, symbol = 1000, "ms"
    elif unit is Unit.BYTES:
        scale, symbol = 2**-20, "MiB"
    elif unit is Unit.BYTES_PER_SECOND:
        scale, symbol = 1e-9, "GB/s"
    spread = f"{number(estimate.low * scale)} to {number(estimate.high * scale)}"
    if estimate.confidence is not None:
        spread += f" ({estimate.confidence:.0%} CI)"
    return [f"{number(estimate.median * scale)} {symbol}", spread]


def remarks(figure: Figure) -> str:
    reasons = "; ".join(dict.fromkeys(figure.failures))
    if figure.estimate is None:
        return reasons
    failures = f"{len(figure.failures)} failed: {reasons}" if reasons else ""
    return "; ".join(filter(None, [figure.note, failures]))


def lines(comparison: Comparison) -> Iterator[list[str]]:
    """The cells from `contender` on. A second goal gets a line of its own."""
    for figure in [*comparison.peers, comparison.ours]:
        ratio = comparison.ratio(figure)
        cells = [figure.contender, *median_and_spread(figure.estimate, comparison.unit)]
        cells.append("" if ratio is None else f"{number(ratio)}x")
        goals = comparison.goals if figure is comparison.ours else []
        first, *others = [[goal.text, comparison.verdict(goal)] for goal in goals] or [["", ""]]
        yield [*cells, *first, remarks(figure)]
        for judged in others:
            yield [""] * len(cells) + [*judged, ""]


def as_text(rows: Rows) -> str:
    grid = [HEADER]
    for row, comparisons in rows.items():
        for comparison in comparisons:
            for index, cells in enumerate(lines(comparison)):
                grid.append((["", ""] if index else [row, comparison.case]) + cells)
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    text = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in grid]
    return "\n".join([*text, "", LEGEND])


def as_json(rows: Rows) -> str:
    records = [
        {
            "row": row,
            "case": comparison.case,
            "unit": comparison.unit,
            "figures": [
                {**asdict(figure), "ratio": comparison.ratio(figure)}
                for figure in [*comparison.peers, comparison.ours]
            ],
            "goals": [
                {**asdict(goal), "result": comparison.verdict(goal)} for goal in comparison.goals
            ],
        }
        for row, comparisons in rows.items()
        for comparison in comparisons
    ]
    return json.dumps(records, indent=2)
