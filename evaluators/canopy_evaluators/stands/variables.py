"""The variables that a polygon averages: the mapped value, and whether it is above a threshold."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from canopy_evaluators.stands.covariance import Covariance, TooFewLabels
from canopy_evaluators.stands.residuals import Residuals, SamplingDesign

_LABELS_A_KNOT, _MAX_KNOTS = 300, 7
_LEAST_WIDTH = 0.3
"""In mean widths. A model that claims no width at all, as on open ground, is still wrong at times."""
_OUTLIER = 8
"""In mean absolute errors. One cloud return would otherwise outweigh a thousand pairs."""
_LEAST_VARIANCE = 25
"""That of 100 labels that are as likely above a threshold as below."""


class Variable(NamedTuple):
    at: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
    """From pixels' means and widths to their expected values, and the scale of their errors."""
    observed: np.ndarray | None
    """Its value at each label. None if the labels do not show it."""
    covariance: Covariance | None
    """Of errors over their scale. None if the labels are too few."""
    noise: float
    """The share of those errors' variance that is the instrument's, and no part of the truth."""
    climatology: tuple[float, float]
    """Its mean and variance over all labels, which is all that is known of an unfamiliar pixel."""


class ErrorModel:
    """A label is the map's mean plus an error, whose SD is the predicted width times a curve over that mean."""

    def __init__(self, residuals: Residuals, pixel_m: float, noisy: bool | None) -> None:
        self.residuals, self.pixel_m, self.design = residuals, pixel_m, SamplingDesign(residuals, pixel_m)
        if noisy is None and (residuals.label_sd is not None or (residuals.track >= 0).any()):
            noisy = True
        if noisy is None and self.design.is_dense:
            noisy = False
        self.noisy = noisy
        """None if nothing tells. The labels' scatter then counts as the forest's, which is safe."""
        self._sample = sample = residuals.thinned()
        self._least_width = _LEAST_WIDTH * float(sample.width.mean()) or 1.0
        self._knots = _knots(sample.mean)
        errors = (sample.label - sample.mean) / np.hypot(sample.width, self._least_width)
        limit = _OUTLIER * np.interp(sample.mean, self._knots, self._at_knots(np.abs(errors)))
        errors = np.clip(errors, -limit, limit)
        self._curve = np.maximum(np.sqrt(self._at_knots(errors**2)), 1e-9)
        self._covariance, self.too_few = None, ""
        try:
            standardised = errors / np.interp(sample.mean, self._knots, self._curve)
            self._covariance = Covariance(standardised, np.ones(len(errors)), sample, pixel_m, bool(noisy))
        except TooFewLabels as error:
            self.too_few = str(error)

    @property
    def has_unknown_tracks(self) -> bool:
        """Whether neighbouring labels may share an error of the instrument, which would pass for the forest's."""
        return self.noisy is not False and self.design.is_in_lines and not (self.residuals.track >= 0).any()

    def tracks_of(self, labels: Residuals) -> list[np.ndarray]:
        """Gives each way of numbering these labels by which they may share an error of the instrument."""
        if (labels.track >= 0).all():
            return [labels.track]
        return [] if self.noisy is False else labels.strips()

    def mean(self) -> Variable:
        def at(mean: np.ndarray, width: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return mean, self._scale(mean, width)

        return Variable(at, self.residuals.label, self._covariance, self._noise(), _moments(self._sample.label))

    def above(self, threshold: float) -> Variable:
        """Gives the variable that is 1 above the threshold, and else 0."""
        if self.noisy:
            return self._above_by_noisy_labels(threshold)
        sample = self._sample
        errors = np.sort((sample.label - sample.mean) / self._scale(sample.mean, sample.width))

        def at(mean: np.ndarray, width: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            chance = 1 - np.searchsorted(errors, (threshold - mean) / self._scale(mean, width), "right") / len(errors)
            return chance, np.sqrt(chance * (1 - chance))

        covariance, (chance, sd) = self._covariance, at(sample.mean, sample.width)
        # Real errors are not normal: whole patches cross a threshold together. So this is measured where it can be.
        if sd @ sd >= _LEAST_VARIANCE:
            with suppress(TooFewLabels):
                covariance = Covariance((sample.label > threshold) - chance, sd, sample, self.pixel_m, noisy=False)
        return Variable(at, self.residuals.label > threshold, covariance, 0.0, _moments(sample.label > threshold))

    def _above_by_noisy_labels(self, threshold: float) -> Variable:
        """The map's errors are taken as normal, and being above as correlated like them."""
        covariance, noise = self._covariance, self._noise()
        true_sd = np.sqrt(covariance.shared + covariance.unshared(noise) + 1e-12) if covariance else 1e-6

        def at(mean: np.ndarray, width: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            above = (mean - threshold) / (true_sd * self._scale(mean, width))
            chance, density = ndtr(above), np.exp(-(above**2) / 2) / np.sqrt(2 * np.pi)
            # Over an area, the scale lies between the density, as by the delta method, and a single pixel's SD.
            return chance, np.sqrt(density * np.sqrt(chance * (1 - chance))) / true_sd

        return Variable(at, None, covariance, noise, _moments(self._sample.label > threshold))

    def _scale(self, mean: np.ndarray, width: np.ndarray) -> np.ndarray:
        return np.asarray(np.interp(mean, self._knots, self._curve) * np.hypot(width, self._least_width))

    def _noise(self) -> float:
        sample = self._sample
        if not self.noisy or sample.label_sd is None:
            return float(bool(self.noisy))
        stated = float(np.mean((sample.label_sd / self._scale(sample.mean, sample.width)) ** 2))
        # SDs that exceed the errors are not trusted, as in a map.
        return stated if stated < 1 else 0.0

    def _at_knots(self, values: np.ndarray) -> np.ndarray:
        shares = _knot_shares(self._knots, self._sample.mean)
        return np.asarray(shares @ values / shares.sum(axis=1))


def _moments(values: np.ndarray) -> tuple[float, float]:
    return float(values.mean()), float(values.var())


def _knot_shares(knots: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Gives how much each knot counts at each mean, as (knots, means). They add up to 1."""
    return np.array([np.interp(mean, knots, alone) for alone in np.eye(len(knots))])


def _knots(mean: np.ndarray) -> np.ndarray:
    """Knots lie midway between equal steps and equal counts, since open ground may hold most of the labels."""
    quantiles = np.quantile(mean, np.linspace(0.01, 0.99, np.clip(len(mean) // _LABELS_A_KNOT, 2, _MAX_KNOTS)))
    knots = np.unique((quantiles + np.linspace(quantiles[0], quantiles[-1], len(quantiles))) / 2)
    return np.asarray(knots[_knot_shares(knots, mean).mean(axis=1) > 0.005])
