"""Metrics get 95% intervals, and a coverage gets a verdict.

An interval speaks of the site that the labelled blocks are spread over. That of one run is of its fitted models, and
that of pooled runs is of the method.
"""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri, stdtrit

from canopy_evaluators.jackknife import Jackknife, noise_of
from canopy_evaluators.metrics import LEAST, MOST, compute, coverage_levels, is_share, nearest_to_nominal, nominal
from canopy_evaluators.noise import Noise, Numbers
from canopy_evaluators.sums import BlockSums, Sums

MIN_BLOCKS = 30
TAIL = 0.025
RESAMPLES = 1000
CLOSE = 0.05
"""Intervals hold if their coverage is shown to be this close to nominal."""
_FEW_DEGREES_OF_FREEDOM = 10


class Estimate(NamedTuple):
    value: float | None
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, value: float, low: Numbers, high: Numbers) -> "Estimate":
        """Leave out an interval that is undefined or endless, and keep rounding from putting the value outside it."""
        if not np.isfinite(low + high):
            return cls(float(value))
        return cls(float(value), min(float(low), float(value)), max(float(high), float(value)))


class Coverage(StrEnum):
    HOLD = "hold"
    OFF = "off"
    CANNOT_TELL = "cannot tell"


def estimate(sums: BlockSums, resamples: int = RESAMPLES) -> dict[str, Estimate]:
    """Estimate each defined metric, with an interval where at least `MIN_BLOCKS` blocks hold labels."""
    totals = sums.totals()
    values = {name: float(value) for name, value in compute(totals).items() if np.isfinite(value)}
    if sums.blocks < MIN_BLOCKS:
        return {name: Estimate(value) for name, value in values.items()}
    plain = Jackknife.of(sums)
    scale = _Scale(plain.names, float(totals["count"]))
    scaled = plain.scaled(scale.apply)
    noise = noise_of(scaled)
    lows, highs = scale.ends(plain.value, noise, TAIL)
    # A count's interval reaches down over the range that ties allow, so that a calibrated model's holds nominal.
    estimates = {name: Estimate.of(values[name], lows.get(LEAST + name, lows[name]), highs[name]) for name in lows}
    if "calibration_error" in values:
        band = scale.ends(plain.value, noise, _simultaneous_tail(scaled, resamples))
        estimates["calibration_error"] = Estimate.of(values["calibration_error"], *_calibration_error_within(*band))
    return estimates


def tie_range(metrics: Mapping[str, Estimate], name: str) -> tuple[float, float] | None:
    """Give the least and the most that ties allow a coverage to be, or None without ties or for another metric."""
    least, most = (metrics.get(end + name, Estimate(None)).value for end in (LEAST, MOST))
    return None if least is None or most is None else (least, most)


def allowing_for_ties(metrics: Mapping[str, Estimate], name: str) -> Estimate:
    """Give what a metric is judged by. Where labels tie, that is the point of their range nearest to nominal."""
    ends, level = tie_range(metrics, name), nominal(name)
    if ends is None or level is None:
        return metrics.get(name, Estimate(None))
    return Estimate(float(np.clip(level, *ends)), metrics[LEAST + name].low, metrics[MOST + name].high)


def coverage_verdict(metrics: Mapping[str, Estimate], name: str, tests: int = 1) -> Coverage:
    """Judge a coverage such as `picp_0.8`. It holds if its 90% interval lies within `CLOSE` of nominal.

    Otherwise it is off if its 95% interval excludes nominal, widened for so many `tests` (Bonferroni).
    """
    level, (value, low, high) = nominal(name), allowing_for_ties(metrics, name)
    if level is None or value is None or low is None or high is None:
        return Coverage.CANNOT_TELL
    centres, ends = logit(np.clip([tie_range(metrics, name) or (value, value), (low, high)], 1e-9, 1 - 1e-9))
    # A record keeps no degrees of freedom. Many are cautious for narrowing an interval, and few for widening it.
    narrowing = ndtri(2 * TAIL) / ndtri(TAIL)
    widening = stdtrit(_FEW_DEGREES_OF_FREEDOM, TAIL / tests) / stdtrit(_FEW_DEGREES_OF_FREEDOM, TAIL)
    low, high = expit(centres + narrowing * (ends - centres))
    if level - CLOSE <= low and high <= level + CLOSE:
        return Coverage.HOLD
    low, high = expit(centres + widening * (ends - centres))
    return Coverage.CANNOT_TELL if low <= level <= high else Coverage.OFF


def safe_log(values: np.ndarray) -> np.ndarray:
    """A perfect score of 0 gets a finite logarithm."""
    return np.asarray(np.log(np.maximum(values, np.finfo(float).tiny)))


class _Scale:
    """On its scale a metric has no bounds: the logit of a share, and the log of a score or of 1 - R2 or 1 - skill."""

    def __init__(self, names: Sequence[str], labels: float) -> None:
        self._names, self._labels = names, labels
        self._share = np.array([is_share(name) for name in names], bool)
        self._under_one = np.array([name in ("r2", "skill") for name in names], bool)
        self._positive = ~self._share & ~self._under_one & (np.array(names) != "bias")

    def apply(self, values: np.ndarray) -> np.ndarray:
        scaled, half_a_label = values.copy(), 0.5 / self._labels
        scaled[..., self._share] = logit(np.clip(values[..., self._share], half_a_label, 1 - half_a_label))
        scaled[..., self._under_one] = -safe_log(1 - values[..., self._under_one])
        scaled[..., self._positive] = safe_log(values[..., self._positive])
        return scaled

    def ends(self, values: np.ndarray, noise: Noise, tail: float) -> tuple[Sums, Sums]:
        margin = noise.margin(tail)
        scaled = self.apply(values) + np.array([-margin, margin])
        with np.errstate(over="ignore"):
            unscaled = [values, expit(scaled), -np.expm1(-scaled), np.exp(scaled)]
        low, high = np.select([margin == 0, self._share, self._under_one, self._positive], unscaled, scaled)
        # A share of none or of all shows no noise, but labels are at best independent (Clopper and Pearson, 1934).
        unseen = 1 - tail ** (1 / self._labels)
        low = np.where(self._share, np.minimum(low, 1 - unseen), low)
        high = np.where(self._share, np.maximum(high, unseen), high)
        return dict(zip(self._names, low, strict=True)), dict(zip(self._names, high, strict=True))


def _simultaneous_tail(scaled: Jackknife, resamples: int) -> float:
    """Give the tail at which the intervals of all ECs hold at once, from Gaussian draws with their correlation."""
    names = [name for name in scaled.names if name.removeprefix(LEAST).removeprefix(MOST).startswith("ec_")]
    left_out = scaled.only(names).left_out[scaled.counts > 0]
    deviations = left_out - left_out.mean(axis=0)
    deviations /= np.maximum(np.linalg.norm(deviations, axis=0), 1e-9)
    root = np.linalg.cholesky(deviations.T @ deviations + 1e-6 * np.eye(len(names)))
    worst = np.abs(root @ _gaussian_draws(len(names), resamples)).max(axis=0)
    return min(float(ndtr(-np.quantile(worst, 1 - 2 * TAIL))), TAIL)


@lru_cache(maxsize=8)
def _gaussian_draws(variables: int, resamples: int) -> np.ndarray:
    # RandomState's stream is frozen, so a result keeps its intervals on any NumPy.
    return np.random.RandomState(0).standard_normal((variables, resamples))


def _calibration_error_within(lows: Sums, highs: Sums) -> tuple[float, float]:
    """Bound the mean of |EC - t| within a band on the ECs. An interval around the mean itself would never hold 0."""
    levels = coverage_levels(lows)
    low, high = (
        np.array([nearest_to_nominal(ends, name) - level for name, level in levels.items()]) for ends in (lows, highs)
    )
    return float(np.abs(np.clip(0, low, high)).mean()), float(np.maximum(-low, high).mean())
