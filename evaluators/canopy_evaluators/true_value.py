"""A label with an SD is a true value plus noise. These rules turn a model's quantiles into those of each.

Noise adds to a quantile's distance from the median in quadrature, which is exact where both are Gaussian.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from canopy_evaluators.recalibration import CalibrationSet

MAX_LABELS = 40_000
"""This many labels are enough to fit a rule on."""
_LABELS_A_CLASS, _MAX_CLASSES = 300, 8
_SCALES = np.geomspace(0.05, 5, 25)
_LEAST_SD = 0.2
"""This share of the labels' SD is the least SD. A smaller one is lost if the stated SDs are off by 2%."""
_CLIP, _CLIPPED_NOISE = 2.0, 0.781
"""The mean of min(|z|, 2) for a standard normal z. Clipped, so that outliers hide no overstated SD."""
_PRIOR_SD = 0.5
"""The prior SD of the logarithm of a scale."""


def with_noise(
    levels: Sequence[float], quantiles: np.ndarray, sd: np.ndarray | float, lowest: float | None = None
) -> np.ndarray:
    """Add noise of this SD to the true value's quantiles, of shape (levels, ...). None is moved below `lowest`."""
    median, z = quantiles[levels.index(0.5)], _normal_scores(levels, quantiles)
    return _above(lowest, median + np.sign(z) * np.sqrt((quantiles - median) ** 2 + (sd * z) ** 2), quantiles)


class WidthClass(NamedTuple):
    """A width class holds the rule for predictions of about one width."""

    width: float
    scale: float = 1.0
    """It multiplies each quantile's distance from the median."""
    least_sd: float = 0.0
    trusted: bool = True
    """False where the stated SDs leave no room for an error of the model. Its interval is then the labels' own."""


@dataclass(frozen=True)
class TrueValueRule:
    """A rule gives the true value's quantiles. It is linear between its classes, and the default changes nothing."""

    classes: tuple[WidthClass, ...] = (WidthClass(0.0),)
    lowest: float | None = None
    """It moves no quantile below this."""

    @classmethod
    def of_raw(cls, known: CalibrationSet, sd: np.ndarray, lowest: float | None, *, holds_noise: bool) -> Self:
        """Fit a rule that hides no miscalibration: only a model that `holds_noise` loses what the SDs state."""
        classes = []
        for part in _classes(known, sd, lowest):
            scale = part.scale_without_noise() if holds_noise else 1.0
            classes.append(part.trusted(scale) if scale and part.exceeds_noise() else part.untrusted())
        return cls(tuple(classes), lowest)

    @classmethod
    def of_recalibrated(cls, known: CalibrationSet, sd: np.ndarray, lowest: float | None, *, holds_noise: bool) -> Self:
        """Fit the scales at which the intervals, with each label's noise added, hold their share of the labels."""
        classes = []
        for part in _classes(known, sd, lowest):
            expected = (part.scale_without_noise() if holds_noise else None) or 1.0
            classes.append(part.trusted(part.covering_scale(expected)) if part.exceeds_noise() else part.untrusted())
        return cls(tuple(classes), lowest)

    def true_value(self, levels: Sequence[float], quantiles: np.ndarray) -> np.ndarray:
        """Turn a model's quantiles, of shape (levels, ...), into the true value's."""
        found = _scaled(levels, quantiles, self._at("scale", quantiles), self._at("least_sd", quantiles))
        return _above(self.lowest, found, quantiles)

    def label(self, levels: Sequence[float], quantiles: np.ndarray, sd: np.ndarray) -> np.ndarray:
        """Turn a model's quantiles into those of labels with these SDs."""
        return with_noise(levels, self.true_value(levels, quantiles), sd * self.noise_left_out(quantiles), self.lowest)

    def noise_left_out(self, quantiles: np.ndarray) -> np.ndarray:
        """Give the share of a label's SD that `true_value` leaves out: 1, or down to 0 where SDs are not trusted."""
        return self._at("trusted", quantiles)

    @property
    def is_trusted(self) -> bool:
        return all(part.trusted for part in self.classes)

    def _at(self, field: str, quantiles: np.ndarray) -> np.ndarray:
        widths, values = ([getattr(part, name) for part in self.classes] for name in ("width", field))
        return np.asarray(np.interp(quantiles[-1] - quantiles[0], widths, values))


def describe(rules: Sequence[TrueValueRule]) -> Iterator[str]:
    """Warn where the folds' rules distrust the stated SDs. Classes hold about equal shares of the labels."""
    share = np.mean([np.mean([not part.trusted for part in rule.classes]) for rule in rules]) if rules else 0
    if share:
        yield (
            f"For {'all' if share == 1 else f'about {share:.0%} of the'} labels, the stated SDs exceed the errors seen "
            "or predicted, so no narrower interval for the true value can be trusted. There it is as wide as the "
            "labels' errors. Check that `sd` is one standard deviation, in the labels' unit."
        )


class _Labels:
    """These are the labels of one width class."""

    def __init__(self, known: CalibrationSet, sd: np.ndarray, lowest: float | None) -> None:
        self.known, self.sd, self.lowest = known, sd, lowest
        self.errors = np.abs(known.label - known.median)
        self.width = float(np.median(known.quantiles[-1] - known.quantiles[0]))
        # These labels cannot tell a smaller SD from 0: a variance from n of them is off by sqrt(2 / n) of itself.
        share = np.sqrt(ndtri(0.95) * np.sqrt(2 / len(sd)))
        self.least_sd = float(np.quantile(sd, 0.25) * max(share, _LEAST_SD))

    def trusted(self, scale: float) -> WidthClass:
        return WidthClass(self.width, scale, self.least_sd)

    def untrusted(self) -> WidthClass:
        seen = float(np.quantile(self.errors, 0.8) / ndtri(0.9))
        return WidthClass(self.width, least_sd=max(seen, self.least_sd), trusted=False)

    def exceeds_noise(self) -> bool:
        in_sds = np.divide(self.errors, self.sd, out=np.full(len(self.sd), _CLIP), where=self.sd > 0)
        return bool(np.minimum(in_sds, _CLIP).mean() > _CLIPPED_NOISE)

    def scale_without_noise(self) -> float | None:
        """Find the scale from which the noise restores the model's mean width, or None if noise alone is wider."""
        quantiles, scales = self.known.quantiles, np.linspace(0, 1, 21)
        given = np.mean(quantiles[-1] - quantiles[0])
        if given == 0:
            return 1.0
        widths = [np.ptp(self._of_labels(scale, 0.0), axis=0).mean() for scale in scales]
        return float(np.interp(given, widths, scales)) if given > widths[0] else None

    def covering_scale(self, expected: float) -> float:
        """Find the scale that gives nominal coverage, shrunk towards `expected` as blocks get fewer or disagree."""
        blocks = int(self.known.block.max()) + 1
        if blocks == 1:
            return expected
        # A label says as much about the true value's spread as that is of its own variance.
        variance = np.maximum(expected * self.width / (2 * ndtri(max(self.known.levels))), self.least_sd) ** 2
        weights = np.divide(variance, variance + self.sd**2, out=np.ones(len(self.sd)), where=self.sd > 0)
        excess = np.array([np.bincount(self.known.block, weights * self._excess(scale)) for scale in _SCALES])
        total, logs = np.maximum.accumulate(excess.sum(axis=1)), np.log(_SCALES)
        found = np.interp(0, total, logs)
        at_found = excess[np.argmin(np.abs(logs - found))]
        margin = at_found.std(ddof=1) * np.sqrt(blocks)
        # The last term is for blocks so few that they may agree by chance.
        noise = np.ptp(np.interp([-margin, margin], total, logs)) ** 2 / 4 + (_PRIOR_SD / blocks) ** 2
        return float(expected * np.exp((found - np.log(expected)) * _PRIOR_SD**2 / (_PRIOR_SD**2 + noise)))

    def _excess(self, scale: float) -> np.ndarray:
        """Give how much more often than it should each label lies on the median's side of a quantile."""
        levels, quantiles = np.array(self.known.levels)[:, None], self._of_labels(scale, self.least_sd)
        excess = np.sign(levels - 0.5) * ((self.known.label <= quantiles) - levels)
        if self.lowest is not None:
            excess[quantiles <= self.lowest] = 0  # Labels are tied there, and say nothing of a width.
        return np.asarray(excess.sum(axis=0))

    def _of_labels(self, scale: float, least_sd: float) -> np.ndarray:
        levels = self.known.levels
        return with_noise(levels, _scaled(levels, self.known.quantiles, scale, least_sd), self.sd)


def _classes(known: CalibrationSet, sd: np.ndarray, lowest: float | None) -> Iterator[_Labels]:
    widths = known.quantiles[-1] - known.quantiles[0]
    count = np.clip(len(widths) // _LABELS_A_CLASS, 1, _MAX_CLASSES)
    number = np.searchsorted(np.quantile(widths, np.arange(1, count) / count), widths)
    for rows in (np.flatnonzero(number == each) for each in np.unique(number)):
        yield _Labels(known.take(rows), sd[rows].astype(np.float64), lowest)


def _scaled(
    levels: Sequence[float], quantiles: np.ndarray, scale: np.ndarray | float, least_sd: np.ndarray | float
) -> np.ndarray:
    median, z = quantiles[levels.index(0.5)], _normal_scores(levels, quantiles)
    return np.asarray(median + np.sign(z) * np.maximum(scale * np.abs(quantiles - median), least_sd * np.abs(z)))


def _above(lowest: float | None, moved: np.ndarray, before: np.ndarray) -> np.ndarray:
    return moved if lowest is None else np.maximum(moved, np.minimum(before[0], lowest))


def _normal_scores(levels: Sequence[float], like: np.ndarray) -> np.ndarray:
    return np.asarray(ndtri(levels)).reshape(-1, *[1] * (like.ndim - 1))
