"""Correlation between neighbours adds to the variance of a total, and this measures how much.

The regions' residuals are split into waves over the site, from the longest to the shortest. Independent residuals
give every wave the same power, and correlated ones give long waves more. The total is the longest wave of all, which
residuals cannot show, so its power is read off spectra fitted to the others.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from canopy_evaluators.noise import Noise
from canopy_evaluators.regions import FEWEST_REGIONS

_PRIOR_OF_INDEPENDENCE = 0.8
_PEAK_HEIGHTS = np.geomspace(0.5, 512, 16)
"""Of the total's power above that of the shortest waves."""
_NARROWEST_PEAK = 2
"""In waves. A narrower one would be correlation that reaches beyond the site, which nothing on it can measure."""
_PEAK_WIDTHS = 10


class _Spectra(NamedTuple):
    of_total: np.ndarray
    inverse: np.ndarray
    """(spectra, waves)."""
    log_weight: np.ndarray
    """The prior, and the part of the likelihood that needs no data."""


def noise_of_totals(residuals: np.ndarray, counts: np.ndarray, layout: np.ndarray) -> list[Noise]:
    """`residuals` is (regions, totals): each region's part in each total's error. `counts` is its labels."""
    held = counts > 0
    regions = int(held.sum())
    if regions < FEWEST_REGIONS:
        return [Noise()] * residuals.shape[1]
    residuals = np.nan_to_num(residuals[held])
    waves = _waves(layout[held].astype(np.float64).tobytes(), counts[held].astype(np.float64).tobytes())
    # Each wave against what it would have without correlation, so that noisy regions and outliers mimic none.
    alone = waves**2 @ residuals**2
    power = np.divide((waves @ residuals) ** 2, alone, out=np.ones_like(alone), where=alone > 0) + 1e-9
    log_gain, log_gain_variance = _log_gain(power / power.mean(axis=0))
    # Student's t with the kurtosis of a Gaussian whose variance is log-normal.
    degrees_of_freedom = 4 + 2 / np.expm1(log_gain_variance + 1e-9)
    degrees_of_freedom = 1 / (1 / degrees_of_freedom + 1 / (regions - 1))
    variance = np.exp(log_gain + log_gain_variance / 2) * (residuals**2).sum(axis=0) * regions / (regions - 1)
    return list(map(Noise, variance.tolist(), degrees_of_freedom.tolist()))


def _log_gain(power: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The posterior mean and variance of the log of the total's power, by Whittle's likelihood with a free scale."""
    waves = len(power)
    spectra = _spectra(waves)
    scale = spectra.inverse @ power / waves
    posterior = softmax(spectra.log_weight[:, None] - waves / 2 * np.log(scale), axis=0)
    log_gain = np.log(spectra.of_total[:, None] * scale)
    mean = (posterior * log_gain).sum(axis=0)
    return mean, (posterior * (log_gain - mean) ** 2).sum(axis=0)


@lru_cache(maxsize=64)
def _waves(layout: bytes, counts: bytes) -> np.ndarray:
    """(regions - 1, regions), longest first: the principal components of a Brownian surface, seen at the labels."""
    places, root = np.frombuffer(layout).reshape(-1, 2), np.sqrt(np.frombuffer(counts))
    # Slightly stretched, or a square site would have pairs of waves whose order is left to rounding.
    places = places * [1, 1.01]
    contrasts = np.linalg.qr(root[:, None], mode="complete").Q[:, 1:]
    weighted = root[:, None] * contrasts
    components = np.linalg.eigh(weighted.T @ cdist(places, places) @ weighted).eigenvectors
    return np.asarray((contrasts @ components).T / root)


@lru_cache(maxsize=64)
def _spectra(waves: int) -> _Spectra:
    """A flat one, and others that add the spectrum of an exponential or a Gaussian covariance."""
    widths = np.geomspace(_NARROWEST_PEAK, waves, _PEAK_WIDTHS)
    # In a plane, a wave's number grows as its frequency squared. The total is wave 0.
    number = np.arange(waves + 1) / widths[:, None]
    peaks = np.vstack([(1 + number) ** -1.5, np.exp(-number)])
    peaked = 1 + (_PEAK_HEIGHTS[:, None, None] * peaks).reshape(-1, waves + 1)
    power = np.vstack([np.ones(waves + 1), peaked])
    prior = np.full(len(power), (1 - _PRIOR_OF_INDEPENDENCE) / len(peaked))
    prior[0] = _PRIOR_OF_INDEPENDENCE
    return _Spectra(power[:, 0], 1 / power[:, 1:], np.log(prior) - np.log(power[:, 1:]).sum(axis=1) / 2)
