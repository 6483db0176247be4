"""A family gives the quantiles of a distribution from its mean and SD."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import gammaincinv, logit, ndtri

from canopy_evaluators.scheme import EvaluationError

FAMILIES = ("gaussian", "laplace", "logistic", "log-gaussian", "gamma")


def family_quantiles(family: str, mean: np.ndarray, sd: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """Give quantiles as (levels, rows). The mean and SD are those of the label itself, for every family."""
    if family not in FAMILIES:
        raise EvaluationError(f"There is no family '{family}'. Choose from {', '.join(FAMILIES)}.")
    if (sd < 0).any():
        raise EvaluationError(f"An SD is negative ({np.nanmin(sd):g}). Leave the cell empty if it is missing.")
    if family in ("log-gaussian", "gamma") and (mean <= 0).any():
        raise EvaluationError(f"The {family} family needs positive means, but one is {np.nanmin(mean):g}.")
    t = np.array(levels)[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        match family:
            case "gaussian":
                quantiles = mean + sd * ndtri(t)
            case "laplace":
                standard = -np.sign(t - 0.5) * np.log1p(-2 * np.abs(t - 0.5))
                quantiles = mean + sd * standard / math.sqrt(2)
            case "logistic":
                quantiles = mean + sd * logit(t) * math.sqrt(3) / math.pi
            case "log-gaussian":
                log_variance = np.log1p((sd / mean) ** 2)
                quantiles = mean * np.exp(np.sqrt(log_variance) * ndtri(t) - log_variance / 2)
            case "gamma":
                quantiles = np.where(sd == 0, mean, gammaincinv((mean / sd) ** 2, t) * sd**2 / mean)
    return quantiles
