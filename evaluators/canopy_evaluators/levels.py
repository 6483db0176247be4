"""Quantile levels name a table's columns, and bound its central intervals."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

STANDARD_LEVELS = (0.05, 0.1, 0.15, 0.2, 0.25, 0.5, 0.75, 0.8, 0.85, 0.9, 0.95)
WIDEST_CRPS_STEP = 0.05
_PREFIX = "quantile_"


class Interval(NamedTuple):
    coverage: float
    lower: int
    upper: int


def canonical(level: float) -> float:
    """Round away float noise, so that (1 - 0.8) / 2 is the level 0.1."""
    return round(float(level), 6)


def column_of(level: float) -> str:
    return f"{_PREFIX}{canonical(level):g}"


def true_column_of(level: float) -> str:
    """Name the column of the true value's quantile, in a table whose labels have an SD."""
    return f"true_{column_of(level)}"


def is_true_column(column: str) -> bool:
    return column.startswith(f"true_{_PREFIX}")


def level_of(column: str) -> float | None:
    """Give the level in a name such as `quantile_0.05`, or None for any other name."""
    if not column.startswith(_PREFIX):
        return None
    try:
        return canonical(float(column.removeprefix(_PREFIX).replace(",", ".")))
    except ValueError:
        return None


def nearest_interval(levels: Sequence[float]) -> Interval | None:
    """One interval stands for all in summaries: 80%, or the nearest that these levels give."""
    return min(central_intervals(levels), key=lambda interval: abs(interval.coverage - 0.8), default=None)


def crps_weights(levels: Sequence[float]) -> list[float] | None:
    """Give the trapezoid rule's weights for CRPS as an integral of pinball losses, or None if levels are too sparse.

    The expected loss of a true quantile falls to 0 at the levels 0 and 1, so no tail has to be invented.
    """
    steps = [high - low for low, high in pairwise([0, *levels, 1])]
    if canonical(max(steps)) > WIDEST_CRPS_STEP:
        return None
    return [(below + above) / 2 for below, above in pairwise(steps)]


def central_intervals(levels: Sequence[float]) -> list[Interval]:
    """List the intervals whose two ends are both among `levels`, narrowest first, with the ends' positions."""
    position = {canonical(level): index for index, level in enumerate(levels)}
    return sorted(
        Interval(canonical(1 - 2 * level), index, position[canonical(1 - level)])
        for level, index in position.items()
        if level < 0.5 and canonical(1 - level) in position
    )
