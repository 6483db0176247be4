"""Gives a window's quantiles: one fold's as its table has them, and the mean of several folds'."""

import numpy as np
from scipy.ndimage import maximum_filter

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Scene, Window, crop
from canopy_bench.methods.base import Predictor
from canopy_bench.scoring.finish import Finish, Finished

HALO = 1
"""The pixels around a window that its border flags depend on."""


def mapped_pixels(scene: Scene, window: Window) -> np.ndarray:
    """Marks where there is imagery, inside the mask."""
    has_data, mask = scene.layout.has_data(scene.read(window)), scene.mask(window)
    return has_data if mask is None else has_data & mask


def fold_quantiles(
    predictor: Predictor, finish: Finish, scene: Scene, window: Window, mapped: np.ndarray, step: float
) -> Finished:
    """Gives (levels, rows, columns), with NaN where not `mapped`. `step` is the scheme's `border_step`."""
    quantiles, border = raw_quantiles(predictor, finish, scene, window, mapped, step)
    slope = scene.slope(window) if finish.uses("slope") else None
    return finish.apply(predictor.levels, quantiles, slope, border)


class FoldMean:
    """It averages the folds level by level, which keeps their mean width.

    Where half of them put a quantile of an unsigned target at 0, it stays there. A mean just above 0 would leave
    every label of bare ground outside its interval.
    """

    def __init__(self, signed: bool) -> None:
        self.signed = signed
        self.total: np.ndarray = np.zeros(())
        self.folds: np.ndarray = np.zeros((), np.uint8)
        self.at_zero: np.ndarray = np.zeros((), np.uint8)

    def add(self, quantiles: np.ndarray, counts: np.ndarray | np.bool = np.True_) -> None:
        """`counts` marks the places at which this fold is one of those to average."""
        self.folds = self.folds + counts
        self.total = self.total + np.where(counts, quantiles, 0)
        self.at_zero = self.at_zero + (counts & (quantiles <= 0))

    def quantiles(self) -> np.ndarray:
        mean = self.total / self.folds
        return mean if self.signed else np.where(self.at_zero >= self.folds / 2, np.minimum(mean, 0), mean)


def with_halo(scene: Scene, window: Window) -> Window:
    top, left = max(window.row - HALO, 0), max(window.col - HALO, 0)
    bottom, right = min(window.bottom + HALO, scene.grid.height), min(window.right + HALO, scene.grid.width)
    return Window(top, left, bottom - top, right - left)


def raw_quantiles(
    predictor: Predictor, finish: Finish, scene: Scene, window: Window, mapped: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray | None]:
    """Gives the raw quantiles and, if `finish` uses it, where their median spans more than `step` in 3 x 3 pixels."""
    around = with_halo(scene, window) if finish.uses("border") else window
    quantiles, border = predictor.predict_window(scene, around), None
    if finish.uses("border"):
        median, inner = quantiles[predictor.levels.index(0.5)], window.relative_to(around)
        highest, negated_lowest = (maximum_filter(np.nan_to_num(side, nan=-np.inf), 3) for side in (median, -median))
        quantiles, border = crop(quantiles, inner), crop(highest + negated_lowest, inner) > step
    if (mapped & ~np.isfinite(quantiles).all(axis=0)).any():
        raise InputError(
            f"The model's output is not finite near row {window.row}, column {window.col} of '{scene.name}'. "
            "Check the imagery's nodata."
        )
    return np.where(mapped, quantiles, np.nan), border
