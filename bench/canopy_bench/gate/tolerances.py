"""How much worse a result may be: as given, as measured between a baseline's seeds, or by default."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from canopy_bench.core.errors import InputError
from canopy_bench.gate.cells import ALL, Cell
from canopy_bench.gate.verdict import FALSE_ALARMS
from canopy_evaluators.metrics import nominal

DEFAULTS = {"coverage": 0.02, "bin_coverage": 0.05, "score": 0.03}
# Scores fail on one side and coverages on two. Together that is about half of the false alarms: the other half goes
# to checks that are partly correlated, for which no formula is exact.
_SCORE_TAIL = 0.2 * FALSE_ALARMS
_COVERAGE_TAIL = 0.16 * FALSE_ALARMS
_POOLING_GAIN = 4
"""Pooling multiplies the degrees of freedom by no more than this, since the pooled spreads are not all equal."""


@dataclass(frozen=True)
class Tolerances:
    """One that is None is measured, if the baseline has several seeds, and is otherwise the default."""

    coverage: float | None = None
    """How much further from nominal an EC or a PICP may be, over all labels."""
    bin_coverage: float | None = None
    """The same within a bin."""
    score: float | None = None
    """How much WIS and MAE may grow, as a share of the baseline's."""

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value is not None and not 0 <= value < 1:
                raise InputError(f"The {name} tolerance must be at least 0 and under 1, not {value}: 3% is 0.03.")


class Series(NamedTuple):
    """One metric in one cell, over a baseline's seeds."""

    cell: Cell
    metric: str
    values: np.ndarray
    labels: float

    @property
    def kind(self) -> str:
        """Its field of `Tolerances`."""
        if nominal(self.metric) is None:
            return "score"
        return "coverage" if self.cell == ALL else "bin_coverage"

    @property
    def scale(self) -> float:
        """What its spread is expected to be in proportion to."""
        level = nominal(self.metric)
        if level is None:
            return max(float(self.values.mean()), 1e-12)
        # Between a change that all labels share, and noise that falls with the root of their number.
        return float(np.sqrt(level * (1 - level)) / self.labels**0.25)


class Tolerance(NamedTuple):
    size: float
    """In the metric's unit."""
    seeds: int | None = None
    """How many it was measured from."""


def tolerances_of(series: Sequence[Series], given: Tolerances) -> list[Tolerance]:
    pools = defaultdict(list)
    for one in series:
        if len(one.values) > 1:
            pools[one.kind, one.cell.binning].append(one.values.var(ddof=1) / one.scale**2)
    pooled = {key: np.sqrt(np.mean(variances)) for key, variances in pools.items()}
    scores = sum(one.kind == "score" for one in series)
    found = []
    for one in series:
        seeds, size = len(one.values), getattr(given, one.kind)
        if size is None and seeds > 1:
            # A few seeds may agree by chance, so no spread counts as less than that of its like.
            spread = max(one.values.std(ddof=1), one.scale * pooled[one.kind, one.cell.binning])
            tail, checks = (_SCORE_TAIL, scores) if one.kind == "score" else (_COVERAGE_TAIL, len(series) - scores)
            found.append(Tolerance(float(spread) * _multiplier(seeds, checks, tail), seeds))
        else:
            size = DEFAULTS[one.kind] if size is None else size
            found.append(Tolerance(size * one.scale if one.kind == "score" else size))
    return found


def _multiplier(seeds: int, checks: int, tail: float) -> float:
    """The pooled SDs from the seeds' mean that a further seed exceeds in any check, with a chance of at most `tail`.

    If the checks all move together, they are one test, with the degrees of freedom of one SD. If they are independent,
    they are many tests, and pooling gives more degrees of freedom. It allows for the worse of the two.
    """
    together = -stdtrit(seeds - 1, tail)
    apart = -stdtrit(min(checks, _POOLING_GAIN) * (seeds - 1), tail / checks)
    return float(max(together, apart) * np.sqrt(1 + 1 / seeds))
