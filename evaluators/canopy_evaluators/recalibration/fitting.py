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
    return _regression(known, scheme, _prior(known, scheme, lowest, len(rows)))


def _regression(known: CalibrationSet, scheme: Scheme, prior: Recalibration) -> Recalibration:
    """Find the corrections, in SDs of the model's error, at which each level holds its share of the labels."""
    quantities = {PREDICTED: known.median, SLOPE: known.slope, BORDER: known.border}
    design = Design({name: values for name, values in quantities.items() if values is not None}, scheme)
    label, levels = known.label, np.array(prior.levels)
    start, width = prior.start(known.quantiles), prior.width(known.quantiles)
    errors = (label - known.median) / width
    errors = errors if prior.lowest is None else errors[label > prior.lowest]
    # A point model's errors have one scale where the ground is bare, and a far larger one in forest.
    # Its quartiles would show only the commoner, and corrections of the other's size would be shrunk as unlikely.
    spread = _spread(errors, 0.95 if known.levels == (0.5,) else 0.75) or 1.0

    def misses(correction: np.ndarray) -> np.ndarray:
        """Give, as (levels, rows), whether the label is at or below the corrected quantile, less the level."""
        quantiles = prior.moved(start, (np.array(prior.common)[:, None] + spread * correction) * width)
        below = label <= quantiles
        found: np.ndarray = below - levels[:, None]
        if prior.lowest is not None:
            # A quantile on the lowest value is right wherever at least its level's share of the labels is there too.
            on_floor = quantiles <= prior.lowest
            tied = (below & on_floor).sum(axis=1) / np.maximum(on_floor.sum(axis=1), 1)
            np.copyto(found, np.minimum(tied - levels, 0)[:, None], where=on_floor)
        return found

    # Newton's method starts from the one correction a level that suits all labels together.
    pooled = [np.quantile(scores, level) for scores, level in zip((label - start) / width, levels, strict=True)]
    coefficients = np.zeros((len(design.columns), len(levels)))
    coefficients[0] = (np.array(pooled) - prior.common) / spread
    shrinkage = Shrinkage(levels, design, known.block, misses(coefficients[:1].T), misses(np.zeros((1, 1))))
    density, rate, previous = normal_density(levels), np.ones_like(coefficients), np.zeros_like(coefficients)
    for _ in range(_STEPS):
        excess = design.columns @ misses(coefficients.T @ design.columns).T / len(label)
        estimates = coefficients - excess / density
        step = shrinkage.shrunk(estimates) - coefficients
        # The true density is not the normal one: slow down after overshooting, and speed up otherwise.
        rate = np.where(step * previous < 0, rate / 2, np.minimum(rate * 1.2, 1))
        coefficients, previous = coefficients + rate * step, step
    return replace(
        prior,
        common=tuple((prior.common + spread * (coefficients[0] + shrinkage.allowance(estimates))).tolist()),
        curves=design.curves(spread * coefficients),
        support=_support(design, shrinkage, estimates, int(known.block.max()) + 1),
    )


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
