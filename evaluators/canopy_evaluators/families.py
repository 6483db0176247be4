"""A family gives the quantiles of a distribution from its mean and SD."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import gammaincinv, logit, ndtri

from canopy_evaluators.scheme import EvaluationError

Family = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def _gaussian(mean: np.ndarray, sd: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return np.asarray(mean + sd * ndtri(levels))


def _laplace(mean: np.ndarray, sd: np.ndarray, levels: np.ndarray) -> np.ndarray:
    standard = -np.sign(levels - 0.5) * np.log1p(-2 * np.abs(levels - 0.5))
    return np.asarray(mean + sd * standard / math.sqrt(2))


def _logistic(mean: np.ndarray, sd: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return np.asarray(mean + sd * logit(levels) * math.sqrt(3) / math.pi)


def _log_gaussian(mean: np.ndarray, sd: np.ndarray, levels: np.ndarray) -> np.ndarray:
    log_variance = np.log1p((sd / mean) ** 2)
    return np.asarray(mean * np.exp(np.sqrt(log_variance) * ndtri(levels) - log_variance / 2))


def _gamma(mean: np.ndarray, sd: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return np.where(sd == 0, mean, gammaincinv((mean / sd) ** 2, levels) * sd**2 / mean)


FAMILIES: dict[str, Family] = {
    "gaussian": _gaussian,
    "laplace": _laplace,
    "logistic": _logistic,
    "log-gaussian": _log_gaussian,
    "gamma": _gamma,
}
_POSITIVE = ("log-gaussian", "gamma")


def family_quantiles(family: str, mean: np.ndarray, sd: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """Give quantiles as (levels, rows). The mean and SD are those of the label itself, for every family."""
    if family not in FAMILIES:
        raise EvaluationError(f"There is no family '{family}'. Choose from {', '.join(FAMILIES)}.")
    if (sd < 0).any():
        raise EvaluationError(f"An SD is negative ({np.nanmin(sd):g}). Leave the cell empty if it is missing.")
    if family in _POSITIVE and (mean <= 0).any():
        raise EvaluationError(f"The {family} family needs positive means, but one is {np.nanmin(mean):g}.")
    with np.errstate(divide="ignore", invalid="ignore"):
        return FAMILIES[family](mean, sd, np.array(levels)[:, None])
