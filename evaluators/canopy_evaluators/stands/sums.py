"""Stands' means and areas above a threshold, summed window by window."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from canopy_evaluators.stands.errors import ErrorModel, knot_shares
from canopy_evaluators.stands.exceedance import SCORES, Exceedance, density
from canopy_evaluators.stands.pair_sums import Blobs, PixelFrame, between, blobs_of, within

_TAIL = 0.975
_LEAST_FREEDOM = 3


class Interval(NamedTuple):
    """95%, for each stand. NaN where there is none."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Piece(NamedTuple):
    """The part of a stand in one window."""

    stand: int
    row: int
    col: int
    cover: np.ndarray
    """The share of each pixel from there on that is in the stand."""

    def of(self, window: np.ndarray) -> np.ndarray:
        rows, cols = self.cover.shape
        return window[..., self.row : self.row + rows, self.col : self.col + cols]


class StandSums:
    def __init__(self, pieces: np.ndarray, errors: ErrorModel | None, threshold: float | None = None) -> None:
        """`pieces` is the number of windows that each stand meets. Without `errors`, there are no intervals."""
        stands = len(pieces)
        self._pieces, self._errors, self._threshold = pieces, errors, threshold
        self._exceedance = Exceedance.fit(errors, threshold) if errors and threshold is not None else None
        self._sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(stands))
        self._at_knots = np.zeros((stands, len(errors.knots) if errors else 0))
        self._at_scores = np.zeros((stands, len(SCORES) if self._exceedance else 0))
        # Of the mean's error and, with a threshold, of being above it.
        self._pair_sums = np.zeros(
            (stands, 2 if self._exceedance else 1, len(errors.covariance.ranges) if errors else 0)
        )
        self._blobs: dict[tuple[int, int], list[Blobs]] = defaultdict(list)

    def window(self, mean: np.ndarray, width: np.ndarray, frame: PixelFrame) -> Callable[[Piece], None]:
        """For one window of the map, which is NaN where it has no data: the call that adds a piece of it."""
        mapped, errors = np.isfinite(mean), self._errors
        mean, width = np.where(mapped, mean, 0), np.where(mapped, width, 0)
        summed, squared = {"area": np.ones(mean.shape), "mean": mean}, {}
        if errors:
            pixels, at_knots = errors.at(mean, width), knot_shares(errors.knots, mean)
            summed["mean"], squared["alone"], fields = pixels.mean, pixels.alone, pixels.shared[None]
        if self._exceedance:
            scores = self._exceedance.scores(pixels)
            # A pixel's doubt is how much its chance of being above moves with its error.
            summed |= {"above": ndtr(scores), "doubt": density(scores)}
            squared["doubt_squared"] = summed["doubt"] ** 2
            fields, place = np.stack([pixels.shared, summed["doubt"]]), np.interp(scores, SCORES, range(len(SCORES)))
        elif self._threshold is not None:
            summed["above"] = mean > self._threshold

        def add(piece: Piece) -> None:
            area = piece.cover * piece.of(mapped) * frame.area
            if not area.any():
                return
            self._sums["pixels"][piece.stand] += area.sum() / frame.area
            for name, values in summed.items():
                self._sums[name][piece.stand] += np.vdot(area, piece.of(values))
            for name, values in squared.items():
                self._sums[name][piece.stand] += np.vdot(area**2, piece.of(values))
            if errors:
                self._at_knots[piece.stand] += (piece.of(at_knots) * area).sum(axis=(1, 2))
                self._add_pairs(piece.stand, piece.of(fields) * area, frame.moved(piece.row, piece.col), errors)
            if self._exceedance:
                self._at_scores[piece.stand] += _histogram(piece.of(place).ravel(), area.ravel())

        return add

    def estimates(self) -> tuple[Interval, Interval | None]:
        """Each stand's mean, and its share above the threshold, over its mapped part."""
        area = np.where(self._sums["area"] > 0, self._sums["area"], np.nan)
        mean, unknown = self._sums["mean"] / area, np.full(len(area), np.nan)
        above = None if self._threshold is None else Interval(self._sums["above"] / area, unknown, unknown)
        if (errors := self._errors) is None:
            return Interval(mean, unknown, unknown), above
        pair_sums = self._pair_sums.copy()
        for (stand, field), blobs in self._blobs.items():
            pair_sums[stand, field] += between(blobs, errors.covariance.ranges)
        variance, freedom = self._variance(errors, pair_sums[:, 0])
        deviate = stdtrit(freedom, _TAIL)
        margin = deviate * np.sqrt(variance) / area
        if above and self._exceedance:
            above = self._share_above(self._exceedance, above.value, pair_sums[:, 1], deviate)
        return Interval(mean, mean - margin, mean + margin), above

    def _add_pairs(self, stand: int, fields: np.ndarray, frame: PixelFrame, errors: ErrorModel) -> None:
        self._pair_sums[stand] += within(fields, frame, errors.covariance.ranges)
        if self._pieces[stand] > 1:
            for number, field in enumerate(fields):
                self._blobs[stand, number].append(blobs_of(field, frame, self._pieces[stand]))

    def _variance(self, errors: ErrorModel, pair_sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of each stand's sum, and its degrees of freedom by Satterthwaite."""
        covariance = errors.covariance
        of_bias = (self._at_knots @ errors.bias_covariance * self._at_knots).sum(axis=1)
        variance = pair_sums @ covariance.sills + self._sums["alone"] + of_bias
        # What the sills gain in a resample, the pixels' own variance loses.
        own = 0 if errors.noisy_labels else self._sums["alone"] / max(1 - covariance.sills.sum(), 0.05)
        effect = pair_sums - np.reshape(own, (-1, 1))
        unsure = (effect @ np.cov(covariance.resampled_sills.T) * effect).sum(axis=1)
        unsure += 2 * of_bias**2 / (errors.regions.effective - 1)
        return variance, np.clip(2 * variance**2 / np.maximum(unsure, 1e-300), _LEAST_FREEDOM, 1e6)

    def _share_above(
        self, model: Exceedance, value: np.ndarray, pair_sums: np.ndarray, deviate: np.ndarray
    ) -> Interval:
        doubt = np.where(np.isnan(value), np.nan, self._sums["doubt"])
        correlation = model.correlation(pair_sums, self._sums["doubt_squared"], doubt)
        low, high = (model.share(self._at_scores, correlation, sign * deviate) for sign in (-1, 1))
        # Pixels are above or not: an end within half of one from none or all is none or all.
        half = 0.5 / np.maximum(self._sums["pixels"], 1)
        low, high = np.where(low < half, 0, low), np.where(high > 1 - half, 1, high)
        return Interval(value, np.minimum(low, value), np.maximum(high, value))


def _histogram(place: np.ndarray, area: np.ndarray) -> np.ndarray:
    """Each pixel's area is shared between the two scores around its own."""
    lower = np.minimum(place.astype(np.intp), len(SCORES) - 2)
    upper_part = area * (place - lower)
    return np.bincount(lower, area - upper_part, len(SCORES)) + np.bincount(lower + 1, upper_part, len(SCORES))
