"""A fitted recalibration is stored with its result, and corrects quantiles."""

from dataclasses import dataclass

import numpy as np

from canopy_evaluators.bins import PREDICTED

SLOPE = "slope"
BORDER = "border"
_ROWS_AT_ONCE = 8192  # so that the arrays of a pass stay in the processor's cache


@dataclass(frozen=True)
class Curve:
    """A curve is a correction that is linear between its knots, flat beyond them, and 0 for an unknown quantity."""

    quantity: str
    knots: tuple[float, ...]
    values: tuple[tuple[float, ...], ...]
    """(knots, levels), in predicted widths."""

    def at(self, quantity: np.ndarray) -> np.ndarray:
        """Give the correction as (levels, rows)."""
        knots, values = np.array(self.knots), np.array(self.values).T
        inside = np.clip(quantity, knots[0], knots[-1], dtype=np.float64)
        left = np.searchsorted(knots, inside, side="right") - 1
        share = (inside - knots[left]) / np.diff(knots, append=np.inf)[left]
        rise = np.diff(values, append=values[:, -1:])
        found: np.ndarray = values.take(left, axis=1) + share * rise.take(left, axis=1)
        found[:, np.isnan(inside)] = 0
        return found


@dataclass(frozen=True)
class Support:
    """This says how much of the measured correction was applied."""

    blocks: int
    widening: float
    """The share, from 0 to 1, that was applied of the common change of width that the labels show."""
    shift: float
    """The same for the shift of all levels."""
    pooled: dict[str, tuple[str, ...]]
    """By quantity, the bins whose correction comes mostly from other labels than theirs. No title stands for all."""


@dataclass(frozen=True)
class Recalibration:
    """A quantile moves by its row's width times the sum of `common` and the `curves`."""

    source_levels: tuple[float, ...]
    levels: tuple[float, ...]
    unbounded_levels: tuple[float, ...]
    """Levels that were asked for, but that so few labels cannot bound. They are left out."""
    labels: int
    width_floor: float
    common: tuple[float, ...]
    curves: tuple[Curve, ...] = ()
    lowest: float | None = None
    """No quantile ends below it."""
    held_levels: tuple[float, ...] = ()
    """At these levels a quantile that starts at or below `lowest` ends on it, since the labels there are tied."""
    reach: float | None = None
    """It exceeds every calibration error, so moving a quantile further from the median would cover no more."""
    support: Support | None = None
    """None if it was stored in format 1."""

    def uses(self, quantity: str) -> bool:
        return any(curve.quantity == quantity for curve in self.curves)

    def apply(
        self, quantiles: np.ndarray, *, slope: np.ndarray | None = None, border: np.ndarray | None = None
    ) -> np.ndarray:
        """Correct (source levels, ...) into (levels, ...), in order. A row with a NaN becomes all NaN.

        `slope`, in degrees, and `border` have the shape of one level. NaN or None is unknown.
        """
        rows = quantiles.reshape(len(quantiles), -1)
        given = {PREDICTED: rows[self.source_levels.index(0.5)], SLOPE: slope, BORDER: border}
        known = {name: np.ravel(values) for name, values in given.items() if values is not None}
        corrected = np.empty((len(self.levels), rows.shape[1]))
        for first in range(0, rows.shape[1], _ROWS_AT_ONCE):
            part = slice(first, first + _ROWS_AT_ONCE)
            correction = np.array(self.common)[:, None]
            for curve in self.curves:
                if curve.quantity in known:
                    correction = correction + curve.at(known[curve.quantity][part])
            corrected[:, part] = self.moved(self.start(rows[:, part]), correction * self.width(rows[:, part]))
        crossed = (corrected[1:] < corrected[:-1]).any(axis=0)
        corrected[:, crossed] = np.sort(corrected[:, crossed], axis=0)
        corrected[:, np.isnan(rows).any(axis=0)] = np.nan
        return corrected.reshape(len(self.levels), *quantiles.shape[1:])

    def start(self, quantiles: np.ndarray) -> np.ndarray:
        """Give the quantiles to correct. Every level of a point model starts at its median."""
        sources = [level if level in self.source_levels else 0.5 for level in self.levels]
        return quantiles[[self.source_levels.index(level) for level in sources]]

    def width(self, quantiles: np.ndarray) -> np.ndarray:
        return np.asarray(np.maximum(quantiles[-1] - quantiles[0], self.width_floor))

    def moved(self, start: np.ndarray, distance: np.ndarray) -> np.ndarray:
        moved: np.ndarray = start + distance
        if self.reach is not None:
            median = start[self.levels.index(0.5)]
            np.clip(moved, np.minimum(start, median - self.reach), np.maximum(start, median + self.reach), out=moved)
        if self.lowest is not None:
            np.maximum(moved, self.lowest, out=moved)
            held = np.isin(self.levels, self.held_levels)[:, None]
            np.copyto(moved, self.lowest, where=held & (start <= self.lowest))
        return moved
