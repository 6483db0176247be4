"""Stands' means and areas above a threshold, summed window by window."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from canopy_evaluators.stands.errors import ErrorModel, PixelErrors, knot_shares
from canopy_evaluators.stands.exceedance import SCORES, Exceedance, doubt
from canopy_evaluators.stands.pair_sums import PairSums, PixelFrame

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


class HeldOut(NamedTuple):
    """A window as mapped by models that had not seen its labels, and those labels, with NaN between them."""

    mean: np.ndarray
    width: np.ndarray
    label: np.ndarray


Adding = Callable[[Piece, np.ndarray], None]
"""Takes a piece, and the mapped area of each of its pixels."""


class StandSums:
    def __init__(self, pieces: np.ndarray, errors: ErrorModel | None, threshold: float | None = None) -> None:
        """`pieces` is the number of windows that each stand meets. Without `errors`, there are no intervals."""
        self._threshold = threshold
        self._area, self._mean, self._above = np.zeros((3, len(pieces)))
        self._means = _Means(pieces, errors) if errors else None
        self._shares = _Shares(pieces, Exceedance.fit(errors, threshold)) if errors and threshold is not None else None

    def window(
        self, mean: np.ndarray, width: np.ndarray, frame: PixelFrame, held_out: HeldOut | None = None
    ) -> Callable[[Piece], None]:
        """For one window of the map, which is NaN where it has no data: the call that adds a piece of it."""
        mapped = np.isfinite(mean)
        mean, width = np.nan_to_num(mean), np.nan_to_num(width)
        held_out = held_out or HeldOut(mean, width, np.full(mean.shape, np.nan))
        steps = [self._means.window(held_out, frame)] if self._means else []
        if self._shares:
            steps.append(self._shares.window(mean, width, frame))

        def add(piece: Piece) -> None:
            area = piece.cover * piece.of(mapped) * frame.area
            self._area[piece.stand] += area.sum()
            self._mean[piece.stand] += np.vdot(area, piece.of(mean))
            if self._threshold is not None:
                self._above[piece.stand] += np.vdot(area, piece.of(mean) > self._threshold)
            for step in steps:
                step(piece, area)

        return add

    def estimates(self) -> tuple[Interval, Interval | None]:
        """Each stand's mean, and its share above the threshold, over its mapped part."""
        area = np.where(self._area > 0, self._area, np.nan)
        if self._means is None:
            unknown = np.full(len(area), np.nan)
            above = None if self._threshold is None else Interval(self._above / area, unknown, unknown)
            return Interval(self._mean / area, unknown, unknown), above
        total, variance, freedom = self._means.totals()
        deviate = stdtrit(freedom, _TAIL)
        mean, margin = total / area, deviate * np.sqrt(variance) / area
        return Interval(mean, mean - margin, mean + margin), self._shares.shares(
            area, deviate
        ) if self._shares else None


class _Errors:
    """What the variance of a sum of errors over some of each stand's pixels follows from."""

    def __init__(self, pieces: np.ndarray, model: ErrorModel) -> None:
        self.pairs = PairSums(pieces, model.covariance.ranges)
        self.alone = np.zeros(len(pieces))
        self.at_knots = np.zeros((len(pieces), len(model.knots)))

    def add(self, piece: Piece, area: np.ndarray, pixels: PixelErrors, at_knots: np.ndarray, frame: PixelFrame) -> None:
        self.pairs.add(piece.stand, piece.of(pixels.shared) * area, frame.moved(piece.row, piece.col))
        self.alone[piece.stand] += np.vdot(area**2, piece.of(pixels.alone))
        self.at_knots[piece.stand] += (piece.of(at_knots) * area).sum(axis=(1, 2))


class _Means:
    """A stand's sum, plus the best multiple of the sum of its own labels' residuals: kriging with one weight."""

    def __init__(self, pieces: np.ndarray, model: ErrorModel) -> None:
        self._model = model
        self._total, self._residual = np.zeros((2, len(pieces)))
        self._whole, self._labelled = _Errors(pieces, model), _Errors(pieces, model)
        self._unlabelled = PairSums(pieces, model.covariance.ranges)

    def window(self, held_out: HeldOut, frame: PixelFrame) -> Adding:
        mean, labelled = np.nan_to_num(held_out.mean), np.isfinite(held_out.label)
        pixels, at_knots = self._model.at(mean, np.nan_to_num(held_out.width)), knot_shares(self._model.knots, mean)
        residual = np.nan_to_num(held_out.label - pixels.mean)

        def add(piece: Piece, area: np.ndarray) -> None:
            self._total[piece.stand] += np.vdot(area, piece.of(pixels.mean))
            self._residual[piece.stand] += np.vdot(area, piece.of(residual))
            self._whole.add(piece, area, pixels, at_knots, frame)
            if not self._model.noisy_labels:
                self._labelled.add(piece, area * piece.of(labelled), pixels, at_knots, frame)
                field = piece.of(pixels.shared) * area * ~piece.of(labelled)
                self._unlabelled.add(piece.stand, field, frame.moved(piece.row, piece.col))

        return add

    def totals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each stand's sum, its variance, and that variance's degrees of freedom by Satterthwaite."""
        model, labelled, at_knots = self._model, self._labelled, self._whole.at_knots
        sills, whole, of_labels = model.covariance.sills, self._whole.pairs.totals(), labelled.pairs.totals()
        crossed = (whole + of_labels - self._unlabelled.totals()) / 2

        def of_bias(one: np.ndarray, other: np.ndarray) -> np.ndarray:
            return np.asarray((one @ model.bias_covariance * other).sum(axis=1))

        # A label's own scatter is not taken for its pixel's: it may be of part of the pixel, or of the instrument.
        of_residual = of_labels @ sills + labelled.alone + of_bias(labelled.at_knots, labelled.at_knots)
        in_common = crossed @ sills + of_bias(at_knots, labelled.at_knots)
        weight = np.divide(in_common, of_residual, out=np.zeros(len(whole)), where=of_residual > 0)[:, None]
        pair_sums, at_knots = (
            whole - 2 * weight * crossed + weight**2 * of_labels,
            at_knots - weight * labelled.at_knots,
        )
        alone, bias = self._whole.alone + weight[:, 0] ** 2 * labelled.alone, of_bias(at_knots, at_knots)
        variance = np.maximum(pair_sums @ sills + alone + bias, 0)
        # What the sills gain in a resample, the pixels' own variance loses.
        effect = pair_sums - alone[:, None] / max(1 - sills.sum(), 0.05)
        unsure = (effect @ np.cov(model.covariance.resampled_sills.T) * effect).sum(axis=1)
        unsure += 2 * bias**2 / (model.regions.effective - 1)
        freedom = np.clip(2 * variance**2 / np.maximum(unsure, 1e-100), _LEAST_FREEDOM, 1e6)
        return self._total + weight[:, 0] * self._residual, variance, freedom


class _Shares:
    def __init__(self, pieces: np.ndarray, model: Exceedance) -> None:
        self._model = model
        self._pixels, self._above, self._squares = np.zeros((3, len(pieces)))
        self._at_scores = np.zeros((len(pieces), len(SCORES)))
        self._pairs = PairSums(pieces, model.errors.covariance.ranges)

    def window(self, mean: np.ndarray, width: np.ndarray, frame: PixelFrame) -> Adding:
        scores = self._model.scores(self._model.errors.at(mean, width))
        chance, sd, place = ndtr(scores), doubt(scores), np.interp(scores, SCORES, range(len(SCORES)))

        def add(piece: Piece, area: np.ndarray) -> None:
            field = piece.of(sd) * area
            self._pixels[piece.stand] += area.sum() / frame.area
            self._above[piece.stand] += np.vdot(area, piece.of(chance))
            self._squares[piece.stand] += np.vdot(field, field)
            self._at_scores[piece.stand] += _histogram(piece.of(place).ravel(), area.ravel())
            self._pairs.add(piece.stand, field, frame.moved(piece.row, piece.col))

        return add

    def shares(self, area: np.ndarray, deviate: np.ndarray) -> Interval:
        value = self._above / area
        correlation = self._model.correlation(self._at_scores, self._pairs.totals(), self._squares)
        low, high = (self._model.share(self._at_scores, correlation, sign * deviate) for sign in (-1, 1))
        # Pixels are above or not: an end within half of one from none or all is none or all.
        half = 0.5 / np.maximum(self._pixels, 1)
        low, high = np.where(low < half, 0, low), np.where(high > 1 - half, 1, high)
        return Interval(value, np.minimum(low, value), np.maximum(high, value))


def _histogram(place: np.ndarray, area: np.ndarray) -> np.ndarray:
    """Each pixel's area is shared between the two scores around its own."""
    lower = np.minimum(place.astype(np.intp), len(SCORES) - 2)
    upper_part = area * (place - lower)
    return np.bincount(lower, area - upper_part, len(SCORES)) + np.bincount(lower + 1, upper_part, len(SCORES))
