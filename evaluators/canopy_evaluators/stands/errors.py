"""What a map gets wrong at a pixel: label = mean + bias + error shared with neighbours + the rest.

Each part's size follows the predicted width, and a curve over the predicted mean.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from canopy_evaluators.stands.covariance import Covariance
from canopy_evaluators.stands.residuals import Regions, Residuals

_LABELS_A_KNOT, _MAX_KNOTS = 300, 7
_LEAST_WIDTH = 0.3
"""In mean widths. A model that claims no width at all, as on open ground, is still wrong at times."""
_OUTLIER = 8
"""In mean absolute errors. One cloud return would otherwise outweigh a thousand pairs."""
_NEIGHBOURHOOD_M, _NEIGHBOURHOOD_PIXELS = 160.0, 4
_LEAST_LOADING, _LEAST_LOADING_SD = 0.05, 0.2


class PixelErrors(NamedTuple):
    mean: np.ndarray
    """With the bias taken off."""
    scale: np.ndarray
    """The SD of a label about that mean."""
    shared: np.ndarray
    """The factor on the field that has the model's covariance."""
    alone: np.ndarray
    """The variance that no other pixel shares. Of noisy labels', only what their stated SDs leave is the map's."""


@dataclass(frozen=True)
class ErrorModel:
    knots: np.ndarray
    """Predicted means. Curves are straight between them, and flat beyond."""
    bias: np.ndarray
    """Label minus mean, at each knot."""
    bias_covariance: np.ndarray
    scale: np.ndarray
    """SDs for each unit of width."""
    loading: np.ndarray
    """How much more of its variance than usual a pixel shares with its neighbours."""
    least_width: float
    covariance: Covariance
    noisy_labels: bool
    residuals: Residuals
    regions: Regions
    pixel_m: float
    stated_noise: np.ndarray | None = None
    """The share of the variance that the labels' SDs account for, at each knot."""

    @classmethod
    def fit(cls, residuals: Residuals, pixel_m: float, noisy_labels: bool) -> Self:
        residuals = residuals.thinned()
        regions, knots = Regions.of(residuals, pixel_m), _knots(residuals.mean)
        shares = knot_shares(knots, residuals.mean)
        bias, bias_covariance = _bias(residuals.label - residuals.mean, shares, regions)
        least_width = _LEAST_WIDTH * float(residuals.width.mean()) or 1.0
        errors = (residuals.label - residuals.mean - bias @ shares) / np.hypot(residuals.width, least_width)
        limit = _OUTLIER * _average(np.abs(errors), shares) @ shares
        errors = np.clip(errors, -limit, limit)
        scale = np.maximum(np.sqrt(_average(errors**2, shares)), 1e-9)
        values = errors / (scale @ shares)
        values -= _average(values, shares) @ shares
        covariance = Covariance.fit(values, np.ones(len(values)), residuals, regions, pixel_m, noisy_labels)
        loading = _loading(values, shares, residuals, regions, max(_NEIGHBOURHOOD_M, _NEIGHBOURHOOD_PIXELS * pixel_m))
        stated_noise = None
        if noisy_labels and residuals.label_sd is not None:
            stated = _average((residuals.label_sd / np.hypot(residuals.width, least_width)) ** 2, shares) / scale**2
            # SDs that exceed the errors are not trusted, as in a map.
            stated_noise = np.where(stated < 1, stated, 0)
        return cls(
            knots,
            bias,
            bias_covariance,
            scale,
            loading,
            least_width,
            covariance,
            noisy_labels,
            residuals,
            regions,
            pixel_m,
            stated_noise,
        )

    def at(self, mean: np.ndarray, width: np.ndarray) -> PixelErrors:
        scale = np.interp(mean, self.knots, self.scale) * np.hypot(width, self.least_width)
        loading = np.interp(mean, self.knots, self.loading)
        noise: np.ndarray | float = 1.0 if self.noisy_labels else 0.0
        if self.stated_noise is not None:
            noise = np.interp(mean, self.knots, self.stated_noise)
        unshared = np.maximum(1 - noise - loading * self.covariance.sills.sum(), 0)
        unbiased = mean + np.interp(mean, self.knots, self.bias)
        return PixelErrors(unbiased, scale, scale * np.sqrt(loading), scale**2 * unshared)


def knot_shares(knots: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """(knots, ...): how much each knot counts at each mean. They add up to 1."""
    return np.array([np.interp(mean, knots, alone) for alone in np.eye(len(knots))])


def _knots(mean: np.ndarray) -> np.ndarray:
    """Midway between equal steps and equal counts, since open ground may hold most of the labels."""
    quantiles = np.quantile(mean, np.linspace(0.01, 0.99, np.clip(len(mean) // _LABELS_A_KNOT, 2, _MAX_KNOTS)))
    knots = np.unique((quantiles + np.linspace(quantiles[0], quantiles[-1], len(quantiles))) / 2)
    return np.asarray(knots[knot_shares(knots, mean).mean(axis=1) > 0.005])


def _average(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return np.asarray(shares @ values / shares.sum(axis=1))


def _bias(errors: np.ndarray, shares: np.ndarray, regions: Regions) -> tuple[np.ndarray, np.ndarray]:
    """Unweighted least squares, so that errors sum to 0 whatever their true curve, with a sandwich over regions."""
    inverse = np.linalg.pinv(shares @ shares.T)
    bias = inverse @ shares @ errors
    left = errors - bias @ shares
    influence = inverse @ np.array([regions.sums(share * left) for share in shares])
    return bias, influence @ influence.T * regions.effective / (regions.effective - 1)


def _loading(
    values: np.ndarray, shares: np.ndarray, residuals: Residuals, regions: Regions, side_m: float
) -> np.ndarray:
    """Each knot's covariance between neighbours on different tracks, over that of all, shrunk towards 1.

    On open ground a wide interval may be all the labels' noise, and in tall forest mostly the map's error.
    """
    _, cell = np.unique(residuals.squares(side_m), return_inverse=True)
    track = np.where(residuals.track >= 0, residuals.track, -1 - np.arange(len(values)))
    _, pass_of_label = np.unique(cell + 1j * track, return_inverse=True)

    def over_pairs(terms: np.ndarray) -> np.ndarray:
        others = np.bincount(cell, terms)[cell] - np.bincount(pass_of_label, terms)[pass_of_label]
        return regions.resampled(terms * others)

    products = np.array([over_pairs(share * values) for share in shares])
    pairs = np.array([over_pairs(share) for share in shares]) + 1
    overall = products.sum(axis=0) / pairs.sum(axis=0)
    if overall.mean() <= 2 * overall.std():
        return np.ones(len(shares))
    excess = (products / pairs - overall) / overall.mean()
    noise = excess.var(axis=1) + 1 / (pairs.mean(axis=1) * overall.mean() ** 2)
    found = excess.mean(axis=1)
    spread = max(np.average(found**2 - noise, weights=1 / (noise + 1)), _LEAST_LOADING_SD**2)
    return np.asarray(np.maximum(1 + found * spread / (spread + noise), _LEAST_LOADING))
