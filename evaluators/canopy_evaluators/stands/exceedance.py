"""The share of a stand above a threshold: of pixels whose score plus a standard normal field is positive."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import minimize, nnls
from scipy.special import log_ndtr, ndtr, ndtri

from canopy_evaluators.stands.covariance import Covariance, kernels
from canopy_evaluators.stands.errors import ErrorModel, PixelErrors, knot_shares
from canopy_evaluators.stands.residuals import TooFewLabels

SCORES = np.linspace(-6, 6, 97)
"""A stand keeps its area at each of these scores."""
_PRIOR_SD = 0.5
_LEAST_DOUBT = 25
"""The variance of 100 labels that are as likely above as below."""
_CORRELATIONS = np.sin(np.linspace(0, np.arcsin(0.999), 25))


@dataclass(frozen=True)
class Exceedance:
    errors: ErrorModel
    threshold: float
    sills: np.ndarray
    """Of the correlation of being above, at the ranges of the errors' covariance."""
    shift_sd: float = 0.0
    """How far all scores may be off together."""
    standardised: np.ndarray | None = None
    """Quantiles of the labels' errors, at `SCORES`."""
    intercept: float = 0.0
    slope: float = 1.0

    @classmethod
    def fit(cls, errors: ErrorModel, threshold: float) -> Self:
        """Exact labels say how often a pixel is above. Noisy ones cannot, and the map's errors are taken as normal."""
        label, pixels = errors.residuals.label, errors.at(errors.residuals.mean, errors.residuals.width)
        model = cls(errors, threshold, _implied_sills(errors))
        if errors.noisy_labels:
            near, shares = _density(model.scores(pixels)) + 1e-12, knot_shares(errors.knots, errors.residuals.mean)
            effect = shares @ (near / model._map_sd(pixels)) / near.sum()
            return replace(model, shift_sd=float(np.sqrt(effect @ errors.bias_covariance @ effect)))
        standardised = (label - pixels.mean) / pixels.scale
        # The last term keeps them rising where the sample has ties, or has run out.
        model = replace(model, standardised=np.quantile(standardised, ndtr(SCORES)) + 1e-3 * SCORES)
        above = label > threshold
        intercept, slope = _probit(model.scores(pixels), above)
        model = replace(model, intercept=intercept, slope=slope)
        scores = model.scores(pixels)
        surprise, sd = above - ndtr(scores), doubt(scores)
        # Real errors are not normal: whole patches cross a threshold together. So this is measured where it can be.
        if sd @ sd >= _LEAST_DOUBT:
            with suppress(TooFewLabels):
                measured = Covariance.fit(surprise, sd, errors.residuals, errors.regions, errors.pixel_m, noisy=False)
                model = replace(model, sills=measured.sills)
        surplus = errors.regions.resampled(surprise)
        return replace(model, shift_sd=float(np.sqrt(surplus.var() + _PRIOR_SD**2) / (_density(scores).sum() + 1)))

    def scores(self, pixels: PixelErrors) -> np.ndarray:
        """Normal scores of the chance of being above."""
        if self.standardised is None:
            scores = (pixels.mean - self.threshold) / self._map_sd(pixels)
        else:
            needed = (self.threshold - pixels.mean) / pixels.scale
            scores = -_normal_scores(needed, self.standardised, len(self.errors.residuals.label))
        return np.asarray(np.clip(self.intercept + self.slope * scores, SCORES[0], SCORES[-1]))

    def correlation(self, areas: np.ndarray, pair_sums: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """The one correlation between all of a stand's pixels that would make its area above vary as much.

        `pair_sums` and `squares` are of each pixel's area times its `doubt`.
        """
        variance = pair_sums @ self.sills + squares * max(1 - self.sills.sum(), 0)
        common = np.linspace(-7, 7, 281)
        weights, variances = _density(common) / _density(common).sum(), []
        for correlation in _CORRELATIONS:
            chances = ndtr((SCORES[:, None] + np.sqrt(correlation) * common) / np.sqrt(1 - correlation))
            variances.append((areas @ np.cov(chances, aweights=weights, ddof=0) * areas).sum(axis=1))
        curves = np.transpose(variances)
        return np.array([np.interp(value, curve, _CORRELATIONS) for value, curve in zip(variance, curves, strict=True)])

    def share(self, areas: np.ndarray, correlation: np.ndarray, deviate: np.ndarray) -> np.ndarray:
        """Of stands with `areas` (stands, scores), if what their pixels share is `deviate` SDs off (Vasicek)."""
        common = deviate * np.sqrt(correlation + self.shift_sd**2)
        chances = ndtr((SCORES + common[:, None]) / np.sqrt(1 - correlation)[:, None])
        return np.asarray(np.average(chances, axis=1, weights=areas + 1e-300))

    def _map_sd(self, pixels: PixelErrors) -> np.ndarray:
        return np.asarray(np.sqrt(pixels.shared**2 * (self.errors.covariance.sills.sum() + 1e-12) + pixels.alone))


def doubt(scores: np.ndarray) -> np.ndarray:
    """The SD of being above."""
    return np.asarray(np.sqrt(ndtr(scores) * ndtr(-scores)))


def _implied_sills(errors: ErrorModel) -> np.ndarray:
    """Normal variables with correlation r have signs with correlation 2 arcsin(r) / pi (Sheppard)."""
    ranges, sills = errors.covariance.ranges, errors.covariance.sills
    whole = max(sills.sum(), 1e-12 if errors.noisy_labels else 1)
    if errors.stated_noise is not None:
        whole = max(whole, 1 - np.interp(errors.residuals.mean, errors.knots, errors.stated_noise).mean())
    design = kernels(np.geomspace(ranges[0], 2 * ranges[-1], 4 * len(ranges)), ranges)
    return np.asarray(nnls(design, np.arcsin(design @ sills / whole) * 2 / np.pi, maxiter=10_000)[0])


def _density(scores: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi))


def _normal_scores(values: np.ndarray, quantiles: np.ndarray, count: int) -> np.ndarray:
    """Beyond what `count` labels can show, the tail is a normal one."""
    shown = np.abs(SCORES) <= -ndtri(1 / count)
    inside = np.clip(values, quantiles[shown][0], quantiles[shown][-1])
    return np.asarray(np.interp(inside, quantiles[shown], SCORES[shown]) + values - inside)


def _probit(scores: np.ndarray, above: np.ndarray) -> tuple[float, float]:
    """An intercept and a slope, drawn towards 0 and 1 where few labels are near the threshold."""
    sign = np.where(above, 1, -1)

    def loss(line: np.ndarray) -> float:
        prior = np.sum((line - (0, 1)) ** 2) / (2 * _PRIOR_SD**2)
        return float(prior - log_ndtr(sign * (line[0] + line[1] * scores)).sum()) / len(scores)

    intercept, slope = minimize(loss, (0.0, 1.0)).x
    return float(intercept), float(slope)
