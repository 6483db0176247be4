"""95% intervals from resampling blocks."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri, stdtrit

from canopy_evaluators.metrics import compute, coverage_levels
from canopy_evaluators.scheme import EvaluationError
from canopy_evaluators.sums import BlockSums

MIN_BLOCKS = 30
RESAMPLES = 1000
MIN_RESAMPLES = 200
MAX_RESAMPLES = 20_000


class Estimate(NamedTuple):
    value: float | None
    low: float | None = None
    high: float | None = None


class Resampled(NamedTuple):
    """The metrics of one bin, or of all labels, and the same over resamples of the blocks."""

    values: dict[str, np.ndarray]
    draws: dict[str, np.ndarray]
    blocks: int


def check_resamples(resamples: int) -> None:
    if not MIN_RESAMPLES <= resamples <= MAX_RESAMPLES:
        raise EvaluationError(f"Resamples must be between {MIN_RESAMPLES} and {MAX_RESAMPLES:,}, not {resamples}.")


def resample(sums: BlockSums, per_unit: np.ndarray, resamples: int = RESAMPLES) -> Resampled:
    """`per_unit` is (units, statistics). Equal numbers of units get equal resamples, so results pair up."""
    draws = _weights(len(per_unit), resamples) @ per_unit
    values = compute(sums.named(per_unit.sum(axis=0)))
    return Resampled(values, compute(sums.named(draws)), sums.blocks_in(per_unit))


def estimate(sums: BlockSums, per_unit: np.ndarray, resamples: int = RESAMPLES) -> dict[str, Estimate]:
    """Each defined metric, with an interval where at least `MIN_BLOCKS` blocks hold labels."""
    values, draws, blocks = resample(sums, per_unit, resamples)
    estimates = {name: Estimate(float(value)) for name, value in values.items() if np.isfinite(value)}
    if blocks < MIN_BLOCKS:
        return estimates
    # Plain percentiles are too narrow with few blocks; widen them as Student's t would (Hesterberg, 2015).
    tail = ndtr(-critical_value(0.025, blocks))
    for name, (value, _, _) in estimates.items():
        if name == "calibration_error":
            low, high = _calibration_band(values, draws, blocks)
        else:
            low, high = np.nanquantile(draws[name], [tail, 1 - tail])
        estimates[name] = Estimate(value, float(low), float(high))
    return estimates


def critical_value(tail: float, blocks: int) -> float:
    """The bootstrap standard errors that noise exceeds with probability `tail`, on one side."""
    return float(-stdtrit(blocks - 1, tail) * np.sqrt(blocks / (blocks - 1)))


def _calibration_band(values: dict[str, np.ndarray], draws: dict[str, np.ndarray], blocks: int) -> tuple[float, float]:
    """The least and greatest mean |EC - t| within a simultaneous band on the signed errors.

    A percentile interval of a mean of absolute values would never hold 0.
    """
    # On the logit scale, since a share near 0 or 1 has skewed noise.
    levels = coverage_levels(values)
    shares, resampled = (logit(np.clip([own[name] for name in levels], 1e-4, 1 - 1e-4)) for own in (values, draws))
    deviations = resampled - shares[:, None]
    spread = np.nanstd(deviations, axis=1)
    worst = (np.abs(deviations) / np.maximum(spread, 1e-12)[:, None]).max(axis=0)
    margin = spread * np.nanquantile(worst, 0.95) * critical_value(0.025, blocks) / ndtri(0.975)
    found = np.array([values[name] for name in levels])
    ends = np.minimum(expit(shares - margin), found), np.maximum(expit(shares + margin), found)
    low, high = (end - list(levels.values()) for end in ends)
    return np.abs(np.clip(0, low, high)).mean(), np.maximum(-low, high).mean()


@lru_cache(maxsize=2)
def _weights(units: int, resamples: int) -> np.ndarray:
    check_resamples(resamples)
    # RandomState's stream is frozen, so stored results keep their intervals and ranks on any NumPy.
    return np.random.RandomState(0).multinomial(units, np.full(units, 1 / units), resamples).astype(np.float64)
