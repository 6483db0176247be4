"""A trial scores a recalibration on blocks that it was not fitted on."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from canopy_evaluators.intervals import Estimate
from canopy_evaluators.metrics import LEAST, MOST, compute
from canopy_evaluators.recalibration.fitting import CalibrationSet, fit
from canopy_evaluators.scheme import Scheme
from canopy_evaluators.statistics import Predictions, label_statistics

SIZES = (2, 5, 10, 20)
DRAWS = 39
SPREAD = 0.9
"""A further draw is as likely to fall in each of the 40 gaps that 39 leave, and 36 lie from the 2nd to the 38th."""
_GROUPS = 5
_KEPT = ("wis", "mae", "bias", "picp_", "mpiw_", f"{LEAST}picp_", f"{MOST}picp_")


class Trial(NamedTuple):
    blocks: int
    labels: int
    metrics: dict[str, Estimate]


def with_local_labels(known: CalibrationSet, scheme: Scheme, seed: int = 0) -> list[Trial]:
    """Fit on each number of random blocks, up to half of them, and score on all the others.

    Each metric is the median over the draws, with the range that holds a further draw `SPREAD` of the time.
    """
    known = known.take(np.arange(len(known.label)))
    blocks, random = int(known.block.max()) + 1, np.random.default_rng(seed)
    trials = []
    for size in (size for size in SIZES if 2 * size <= blocks):
        drawn = [np.isin(known.block, random.choice(blocks, size, replace=False)) for _ in range(DRAWS)]
        scores = [_metrics(_totals_on_the_rest(known, fitted_on, scheme)) for fitted_on in drawn]
        trials.append(Trial(size, int(np.median(np.sum(drawn, axis=1))), _over_draws(scores)))
    return trials


def as_given(known: CalibrationSet, scheme: Scheme) -> Trial:
    return _trial(known, _totals(Predictions(known.label, known.levels, known.quantiles), scheme))


def cross_fitted(known: CalibrationSet, scheme: Scheme) -> Trial | None:
    """Score each fifth of the blocks as corrected by the other four. Give None for a single block."""
    known = known.take(np.arange(len(known.label)))
    group = known.block % _GROUPS
    if not group.any():
        return None
    parts = [_totals_on_the_rest(known, group != number, scheme) for number in np.unique(group)]
    totals = Counter[str]()
    for part in parts:
        totals.update(part)
    # Few labels leave a point model's outer levels unbounded, and then a part lacks that interval.
    partial = {name for name in totals if name.startswith(_KEPT) and not all(name in part for part in parts)}
    return _trial(known, {name: total for name, total in totals.items() if name not in partial})


def _over_draws(scores: list[dict[str, float]]) -> dict[str, Estimate]:
    """Summarise each metric that all draws have. In a draw without ties, both ends of their range are the count."""
    found = {}
    for name in dict.fromkeys(name for score in scores for name in score):
        counted = name.removeprefix(LEAST).removeprefix(MOST)
        if all(counted in score for score in scores):
            values = sorted(score.get(name, score[counted]) for score in scores)
            found[name] = Estimate(values[DRAWS // 2], values[1], values[-2])
    return found


def _trial(known: CalibrationSet, totals: dict[str, float]) -> Trial:
    metrics = {name: Estimate(value) for name, value in _metrics(totals).items()}
    return Trial(len(np.unique(known.block)), len(known.label), metrics)


def _totals_on_the_rest(known: CalibrationSet, fitted_on: np.ndarray, scheme: Scheme) -> dict[str, float]:
    fitted, rest = fit(known.take(np.flatnonzero(fitted_on)), scheme), known.take(np.flatnonzero(~fitted_on))
    corrected = fitted.apply(rest.quantiles, slope=rest.slope, border=rest.border)
    return _totals(Predictions(rest.label, fitted.levels, corrected), scheme)


def _totals(rows: Predictions, scheme: Scheme) -> dict[str, float]:
    return {name: float(values.sum()) for name, values in label_statistics(rows, 0, None, scheme.signed).items()}


def _metrics(totals: dict[str, float]) -> dict[str, float]:
    metrics = compute({name: np.array(total) for name, total in totals.items()})
    return {name: float(value) for name, value in metrics.items() if name.startswith(_KEPT)}
