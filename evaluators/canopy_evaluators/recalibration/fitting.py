"""A recalibration is a quantile regression of the model's errors, shrunk by the noise between blocks."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from canopy_evaluators.bins import PREDICTED
from canopy_evaluators.levels import canonical
from canopy_evaluators.recalibration.correction import BORDER, SLOPE, Recalibration, Support
from canopy_evaluators.recalibration.design import Design
from canopy_evaluators.recalibration.shrinkage import Shrinkage, normal_density
from canopy_evaluators.scheme import EvaluationError, Scheme

MAX_LABELS = 50_000
"""More calibration labels than this are sampled. That adds an SD of 0.002 to a coverage, far less than blocks do."""
_WIDTH_FLOOR = 0.1
"""No width counts as less than this share of the median width."""
_STEPS = 30
_REACH = 1.5
"""No quantile is moved further from the median than this many times the largest error."""


@dataclass(frozen=True)
class CalibrationSet:
    label: np.ndarray
    levels: tuple[float, ...]
    quantiles: np.ndarray
    """(levels, rows). A row with a NaN is left out."""
    block: np.ndarray
    slope: np.ndarray | None = None
    border: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> Self:
        return replace(
            self,
            label=self.label[rows].astype(np.float64),
            quantiles=self.quantiles.take(rows, axis=1).astype(np.float64),
            block=np.unique(self.block[rows], return_inverse=True)[1],
            slope=None if self.slope is None else self.slope[rows].astype(np.float64),
            border=None if self.border is None else self.border[rows].astype(np.float64),
        )

    @property
    def median(self) -> np.ndarray:
        return np.asarray(self.quantiles[self.levels.index(0.5)])

    def quantities(self) -> dict[str, np.ndarray]:
        given = {PREDICTED: self.median, SLOPE: self.slope, BORDER: self.border}
        return {name: values for name, values in given.items() if values is not None}


def fit(known: CalibrationSet, scheme: Scheme) -> Recalibration:
    """A point model gets the scheme's levels; any other keeps those that it has."""
    if 0.5 not in known.levels:
        raise EvaluationError("Recalibration needs the median: add a column quantile_0.5.")
    rows = np.flatnonzero(~np.isnan(known.quantiles).any(axis=0))
    if len(rows) == 0:
        raise EvaluationError("No calibration label has a prediction, so nothing can be recalibrated.")
    lowest = None if scheme.signed else lowest_label(known.label)
    sample = np.sort(np.random.default_rng(0).permutation(rows)[:MAX_LABELS])
    known = known.take(sample)
    initial = _prior(known, scheme, lowest, len(rows))
    design = Design.of(known.quantities(), scheme)
    regression = _Regression(known, initial, design)
    coefficients, estimates = regression.solve()
    common = coefficients[0] + regression.shrinkage.allowance(estimates)
    return replace(
        initial,
        common=tuple((initial.common + regression.spread * common).tolist()),
        curves=design.curves(regression.spread * coefficients),
        support=_support(design, regression.shrinkage, estimates, int(known.block.max()) + 1),
    )


class _Regression:
    """This finds the corrections, in SDs of the model's error, at which each level holds its share of the labels."""

    def __init__(self, known: CalibrationSet, initial: Recalibration, design: Design) -> None:
        self.label, self.initial, self.columns = known.label, initial, design.columns
        self.levels = np.array(initial.levels)
        self.start, self.width = initial.start(known.quantiles), initial.width(known.quantiles)
        errors = (self.label - known.median) / self.width
        errors = errors if initial.lowest is None else errors[self.label > initial.lowest]
        # A point model's errors have one scale where the ground is bare, and a far larger one in forest.
        # Its quartiles would show only the commoner, and corrections of the other's size would be shrunk as unlikely.
        self.spread = _spread(errors, 0.95 if known.levels == (0.5,) else 0.75) or 1.0
        scores = (self.label - self.start) / self.width
        pooled = [np.quantile(row, level) for row, level in zip(scores, self.levels, strict=True)]
        self.pooled = (np.array(pooled) - initial.common) / self.spread
        misses, uncorrected = self.misses(self.pooled[:, None]), self.misses(np.zeros((1, 1)))
        self.shrinkage = Shrinkage.of(self.levels, design, known.block, misses, uncorrected)

    def misses(self, correction: np.ndarray) -> np.ndarray:
        """Give, as (levels, rows), whether the label is at or below the corrected quantile, less the level."""
        in_widths = np.array(self.initial.common)[:, None] + self.spread * correction
        quantiles = self.initial.moved(self.start, in_widths * self.width)
        below = self.label <= quantiles
        misses: np.ndarray = below - self.levels[:, None]
        if self.initial.lowest is not None:
            # A quantile on the lowest value is right wherever at least its level's share of the labels is there too.
            on_floor = quantiles <= self.initial.lowest
            tied = (below & on_floor).sum(axis=1) / np.maximum(on_floor.sum(axis=1), 1)
            np.copyto(misses, np.minimum(tied - self.levels, 0)[:, None], where=on_floor)
        return misses

    def solve(self) -> tuple[np.ndarray, np.ndarray]:
        """Find the coefficients, as (columns, levels), by Newton's method. Give them shrunk, and not."""
        coefficients = np.zeros((len(self.columns), len(self.levels)))
        coefficients[0] = self.pooled
        density = normal_density(self.levels)
        rate, previous = np.ones_like(coefficients), np.zeros_like(coefficients)
        for _ in range(_STEPS):
            excess = self.columns @ self.misses(coefficients.T @ self.columns).T / len(self.label)
            estimates = coefficients - excess / density
            step = self.shrinkage.shrunk(estimates) - coefficients
            # The true density is not the normal one: slow down after overshooting, and speed up otherwise.
            rate = np.where(step * previous < 0, rate / 2, np.minimum(rate * 1.2, 1))
            coefficients, previous = coefficients + rate * step, step
        return coefficients, estimates


def _prior(known: CalibrationSet, scheme: Scheme, lowest: float | None, labels: int) -> Recalibration:
    """The fit shrinks towards no change or, for a point model, conformal intervals around its prediction."""
    asked, common = known.levels, dict.fromkeys(known.levels, 0.0)
    if known.levels == (0.5,):
        asked, errors = scheme.levels, np.sort(np.abs(known.label - known.median))
        for level in asked:
            rank = math.ceil(canonical((len(errors) + 1) * abs(2 * level - 1)))
            if 0 < rank <= len(errors):
                common[level] = math.copysign(errors[rank - 1], level - 0.5)
    levels = tuple(sorted(common))
    widths = known.quantiles[-1] - known.quantiles[0]
    initial = Recalibration(
        source_levels=known.levels,
        levels=levels,
        unbounded_levels=tuple(level for level in asked if level not in levels),
        labels=labels,
        width_floor=_WIDTH_FLOOR * float(np.median(widths[widths > 0])) if (widths > 0).any() else 1.0,
        common=tuple(common[level] for level in levels),
        lowest=lowest,
        reach=_REACH * float(np.abs(known.label - known.median).max()),
    )
    if lowest is None:
        return initial
    tied = [known.label[start <= lowest] <= lowest for start in initial.start(known.quantiles)]
    held = [level for level, ties in zip(levels, tied, strict=True) if ties.sum() >= level * len(ties)]
    return replace(initial, held_levels=tuple(held))


def lowest_label(label: np.ndarray) -> float:
    """Give 0, unless labels really go lower. A few negative ones among many exact zeros do not count."""
    return 0.0 if (label < 0).sum() <= (label == 0).sum() else float(label.min())


def _spread(errors: np.ndarray, level: float) -> float:
    """Give the SD of a normal distribution with the same range from 1 - `level` to `level`."""
    if len(errors) == 0:
        return 0.0
    low, high = np.quantile(errors, [1 - level, level])
    return float((high - low) / (2 * ndtri(level)))


def _support(design: Design, shrinkage: Shrinkage, estimates: np.ndarray, blocks: int) -> Support:
    widening = shrinkage.kept(estimates, shrinkage.normal_scores)
    shift = shrinkage.kept(estimates, np.ones_like(shrinkage.normal_scores))
    pooled = {}
    for term in design.terms:
        bins = term.bins()
        if thin := [title for title, rows in bins.items() if design.mean_in(rows, widening) < 0.5]:
            whole = len(thin) == len(bins) or term.binning.name == BORDER
            pooled[term.binning.name] = () if whole else tuple(thin)
    return Support(blocks, float(widening[0]), float(shift[0]), pooled)
