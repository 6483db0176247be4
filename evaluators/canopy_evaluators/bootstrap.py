"""Metrics get 95% intervals from resampling blocks."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri, stdtrit

from canopy_evaluators.metrics import LEAST, MOST, compute, coverage_levels, is_share, nearest_to_nominal, nominal
from canopy_evaluators.resampling import Resampled
from canopy_evaluators.scheme import EvaluationError
from canopy_evaluators.sums import BlockSums, Sums

MIN_BLOCKS = 30
RESAMPLES = 1000
MIN_RESAMPLES = 200
MAX_RESAMPLES = 20_000
_TAIL = 0.025


class Estimate(NamedTuple):
    value: float | None
    low: float | None = None
    high: float | None = None


class _Scale(NamedTuple):
    """On its scale a metric has no bounds, so an interval can be widened there."""

    forth: Callable[[float], float]
    back: Callable[[float], float]
    least: float = -np.inf
    greatest: float = np.inf


def check_resamples(resamples: int) -> None:
    if not MIN_RESAMPLES <= resamples <= MAX_RESAMPLES:
        raise EvaluationError(f"Resamples must be between {MIN_RESAMPLES} and {MAX_RESAMPLES:,}, not {resamples}.")


def estimate(sums: BlockSums, resamples: int = RESAMPLES) -> dict[str, Estimate]:
    """Estimate each defined metric, with an interval where at least `MIN_BLOCKS` blocks hold labels."""
    check_resamples(resamples)
    resampled = Resampled.of(sums, resamples)
    smooth = {name: value for name, value in resampled.values.items() if np.isfinite(value)}
    values = {name: value for name, value in compute(sums.totals()).items() if np.isfinite(value)}
    if resampled.blocks < MIN_BLOCKS:
        return {name: Estimate(float(value)) for name, value in values.items()}
    draws = {name: resampled.draws[name] + resampled.shifts[name] for name in smooth}
    stretches = _stretches(resampled, list(smooth))
    # Plain percentiles are too narrow with few blocks; widen them as Student's t would (Hesterberg, 2015).
    critical = -stdtrit(resampled.blocks - 1, _TAIL) * np.sqrt(resampled.blocks / (resampled.blocks - 1))
    percentiles = _quantiles(np.array(list(draws.values())), ndtr([-critical, critical]))
    lows, highs = {}, {}
    for (name, value), ends in zip(smooth.items(), percentiles.T, strict=True):
        lows[name], highs[name] = (_stretched(float(value), end, stretches[name], _scale_of(name)) for end in ends)
    # A count's interval reaches down over the range that ties allow, so that a calibrated model's holds nominal.
    estimates = {
        name: Estimate(float(values[name]), lows.get(LEAST + name, lows[name]), highs[name]) for name in smooth
    }
    if "calibration_error" in values:
        widening = {name: stretch * critical / ndtri(1 - _TAIL) for name, stretch in stretches.items()}
        estimates["calibration_error"] = _calibration_error(smooth, draws, widening)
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


def _quantiles(draws: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Give each row's quantiles. Skipping NaN is slow, and only R2 and skill are ever undefined in a draw."""
    quantile = np.nanquantile if np.isnan(draws).any() else np.quantile
    return np.asarray(quantile(draws, levels, axis=1))


def _stretches(resampled: Resampled, names: list[str]) -> dict[str, float]:
    """Give how many times wider correlation between blocks makes each interval."""
    stretches = {}
    for name, noise in resampled.label_noise(names).items():
        calibration = resampled.calibration_noise(name)
        independent = (resampled.block_noise(name) + calibration).margin(_TAIL)
        stretches[name] = (noise + calibration).margin(_TAIL) / independent if independent else 1.0
    return stretches


def _scale_of(name: str) -> _Scale:
    if is_share(name):
        return _Scale(logit, expit, least=0, greatest=1)
    if name in ("r2", "skill"):
        return _Scale(lambda value: np.log1p(-value), lambda value: -np.expm1(value), greatest=1)
    if name == "bias":
        return _Scale(float, float)
    return _Scale(np.log, np.exp, least=0)


def _stretched(value: float, end: float, stretch: float, scale: _Scale) -> float:
    end = min(max(end, scale.least), scale.greatest)
    if stretch > 1 and scale.least < min(value, end) and max(value, end) < scale.greatest:
        end = scale.back(scale.forth(value) + stretch * (scale.forth(end) - scale.forth(value)))
    return float(end)


def _calibration_error(values: Sums, draws: Sums, widening: Mapping[str, float]) -> Estimate:
    """Bound the mean of |EC - t| within a simultaneous band on the signed errors.

    A percentile interval of a mean of absolute values would never hold 0.
    """
    levels = coverage_levels(values)
    names = [name for name in values if name.removeprefix(LEAST).removeprefix(MOST) in levels]
    found = np.array([values[name] for name in names])
    # On the logit scale, since a share near 0 or 1 has skewed noise.
    centres = logit(np.clip(found, 1e-4, 1 - 1e-4))
    deviations = logit(np.clip([draws[name] for name in names], 1e-4, 1 - 1e-4)) - centres[:, None]
    spread = np.nanstd(deviations, axis=1)
    worst = (np.abs(deviations) / np.maximum(spread, 1e-12)[:, None]).max(axis=0)
    margin = spread * np.nanquantile(worst, 1 - 2 * _TAIL) * [widening[name] for name in names]

    def gaps(shares: np.ndarray) -> np.ndarray:
        coverages = dict(zip(names, shares, strict=True))
        return np.array([nearest_to_nominal(coverages, name) - level for name, level in levels.items()])

    low, high = gaps(np.minimum(expit(centres - margin), found)), gaps(np.maximum(expit(centres + margin), found))
    nearest, furthest = np.abs(np.clip(0, low, high)), np.maximum(-low, high)
    return Estimate(float(np.abs(gaps(found)).mean()), float(nearest.mean()), float(furthest.mean()))
