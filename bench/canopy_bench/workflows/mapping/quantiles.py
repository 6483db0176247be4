"""A window's quantiles: those of one fold as its table has them, and those of several folds combined."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Scene, Window, crop
from canopy_bench.methods.base import Predictor
from canopy_evaluators.recalibration import Recalibration
from canopy_evaluators.true_value import TrueValueRule

HALO = 1
"""The pixels around a window that its border flags depend on."""


class Finished(NamedTuple):
    quantiles: np.ndarray
    noise_left_out: np.ndarray
    """The share of a label's SD that they leave out."""


@dataclass(frozen=True)
class Finish:
    """The steps from a method's quantiles to a map's, in their order."""

    rule: TrueValueRule | None = None
    """To the true value's: a pixel has no label, and so no label's noise."""
    recalibration: Recalibration | None = None
    correction: TrueValueRule | None = None

    def uses(self, column: str) -> bool:
        return self.recalibration is not None and self.recalibration.uses(column)

    def apply(
        self, levels: tuple[float, ...], quantiles: np.ndarray, slope: np.ndarray | None, border: np.ndarray | None
    ) -> Finished:
        left_out = np.zeros(quantiles.shape[1:], np.float32)
        if self.rule:
            left_out = self.rule.noise_left_out(quantiles)
            quantiles = self.rule.true_value(levels, quantiles)
        if self.recalibration:
            levels = self.recalibration.levels
            quantiles = self.recalibration.apply(quantiles, slope=slope, border=border)
        if self.correction:
            left_out = self.correction.noise_left_out(quantiles)
            quantiles = self.correction.true_value(levels, quantiles)
        return Finished(quantiles, left_out)


def mapped_pixels(scene: Scene, window: Window) -> np.ndarray:
    """True where there is imagery, inside the mask."""
    has_data, mask = scene.layout.has_data(scene.read(window)), scene.mask(window)
    return has_data if mask is None else has_data & mask


def fold_quantiles(
    predictor: Predictor, finish: Finish, scene: Scene, window: Window, mapped: np.ndarray, step: float
) -> Finished:
    """(levels, rows, columns), NaN where not `mapped`. `step` is the scheme's `border_step`."""
    border = None
    if finish.uses("border"):
        quantiles, border = with_border(predictor, scene, window, step)
    else:
        quantiles = predictor.predict_window(scene, window)
    if (mapped & ~np.isfinite(quantiles).all(axis=0)).any():
        raise InputError(
            f"The model's output is not finite near row {window.row}, column {window.col}. Check the imagery's nodata."
        )
    slope = scene.slope(window) if finish.uses("slope") else None
    return finish.apply(predictor.levels, np.where(mapped, quantiles, np.nan), slope, border)


class FoldMean:
    """The folds' mean, level by level, which keeps their mean width.

    Where half of them put a quantile of an unsigned target at 0, it stays there. A mean just above 0 would leave
    every label of bare ground outside its interval.
    """

    def __init__(self, signed: bool) -> None:
        self.signed, self.folds = signed, 0
        self.total: np.ndarray = np.zeros(())
        self.at_zero: np.ndarray = np.zeros((), np.uint8)

    def add(self, quantiles: np.ndarray) -> None:
        self.folds += 1
        self.total = self.total + quantiles
        self.at_zero = np.where(quantiles <= 0, self.at_zero + 1, self.at_zero)

    def quantiles(self) -> np.ndarray:
        mean = self.total / self.folds
        return mean if self.signed else np.where(self.at_zero >= self.folds / 2, np.minimum(mean, 0), mean)


def with_border(predictor: Predictor, scene: Scene, window: Window, step: float) -> tuple[np.ndarray, np.ndarray]:
    """The quantiles, and where their median spans more than `step` in 3 x 3 pixels."""
    top, left = max(window.row - HALO, 0), max(window.col - HALO, 0)
    bottom = min(window.row + window.height + HALO, scene.grid.height)
    right = min(window.col + window.width + HALO, scene.grid.width)
    quantiles = predictor.predict_window(scene, Window(top, left, bottom - top, right - left))
    median = quantiles[predictor.levels.index(0.5)]
    highest, negated_lowest = (maximum_filter(np.nan_to_num(side, nan=-np.inf), 3) for side in (median, -median))
    inner = window._replace(row=window.row - top, col=window.col - left)
    return crop(quantiles, inner), crop(highest + negated_lowest, inner) > step
