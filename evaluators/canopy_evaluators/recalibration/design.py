"""The quantities that a correction may depend on become the columns of a regression."""

from collections.abc import Mapping

import numpy as np

from canopy_evaluators.bins import PREDICTED, Binning
from canopy_evaluators.recalibration.correction import BORDER, SLOPE, Curve
from canopy_evaluators.scheme import Scheme

SIZES = {PREDICTED: 1.0, SLOPE: 1.0, BORDER: 1.5}
"""How much the correction is expected to vary with each quantity, against the size of the common one."""
_REACH = 0.5
"""Corrections are expected to be alike (a correlation of 1/e) over this share of a quantity's knots."""
_OUTER_SHARE = 0.005
"""Curves are flat over this share of the labels at either end, so that a few extremes do not steer them."""
_MAX_KNOTS = 25


class Term:
    """A term is a curve over one quantity, with knots at the edges and the middles of its bins."""

    def __init__(self, binning: Binning, values: np.ndarray) -> None:
        self.binning, self.values = binning, values
        known = values[~np.isnan(values)]
        low, high = np.quantile(known, [_OUTER_SHARE, 1 - _OUTER_SHARE], method="nearest")
        if low == high:
            low, high = known.min(), known.max()
        ends = np.array([low, *(edge for edge in binning.edges if low < edge < high), high])
        knots = np.unique([*ends, *(ends[1:] + ends[:-1]) / 2])
        self.knots = knots[np.unique(np.linspace(0, len(knots) - 1, _MAX_KNOTS).round().astype(int))]
        places = np.linspace(0, 1, len(self.knots))
        variances, shapes = np.linalg.eigh(np.exp(-np.abs(places - places[:, None]) / _REACH))
        # Each column of the basis is a curve at the size that is expected of it, which averages 0 over the labels.
        self.basis = SIZES[binning.name] * shapes * np.sqrt(np.maximum(variances, 0))
        self.basis = self.basis - self.columns(known).mean(axis=1)

    def curve(self, coefficients: np.ndarray) -> Curve:
        """`coefficients` is (knots, levels)."""
        values = self.basis @ coefficients
        return Curve(self.binning.name, tuple(self.knots.tolist()), tuple(map(tuple, values.tolist())))

    def columns(self, values: np.ndarray) -> np.ndarray:
        """Give the regression's columns at these values, as (knots, rows)."""
        return self.curve(np.eye(len(self.knots))).at(values)

    def bins(self) -> dict[str, np.ndarray]:
        """Give the rows of each bin that has any, by its title."""
        index = np.digitize(self.values, self.binning.edges)
        titles = self.binning.titles[:-1]
        members = {title: (index == number) & ~np.isnan(self.values) for number, title in enumerate(titles)}
        return {title: rows for title, rows in members.items() if rows.any()}


class Design:
    """A design holds the terms' principal components. They are uncorrelated, so each can be shrunk by itself."""

    def __init__(self, quantities: Mapping[str, np.ndarray], scheme: Scheme) -> None:
        edges = {PREDICTED: scheme.edges, SLOPE: scheme.slope_edges, BORDER: (0.5,)}
        varied = {
            name: values for name, values in quantities.items() if np.fmin.reduce(values) < np.fmax.reduce(values)
        }
        self.terms = [Term(Binning(name, edges[name]), values) for name, values in varied.items()]
        rows = len(quantities[PREDICTED])
        columns = np.vstack([np.empty((0, rows)), *(term.columns(term.values) for term in self.terms)])
        variances, rotation = np.linalg.eigh(columns @ columns.T / rows)
        kept = variances > 1e-9
        self.variances = np.array([1, *variances[kept]])
        self.rotation = rotation[:, kept] / np.sqrt(variances[kept])
        """(knots of all terms, columns after the first)."""
        self.columns = np.vstack([np.ones(rows), self.rotation.T @ columns])
        """(columns, rows), each with a mean square of 1. The first is constant."""

    def curves(self, coefficients: np.ndarray) -> tuple[Curve, ...]:
        """`coefficients` is (columns, levels)."""
        parts = np.split(self.rotation @ coefficients[1:], np.cumsum([len(term.knots) for term in self.terms]))
        return tuple(term.curve(part) for term, part in zip(self.terms, parts, strict=False))

    def mean_in(self, rows: np.ndarray, by_column: np.ndarray) -> float:
        """Average a value of each column, weighted by the column's part in how these rows differ from the rest."""
        weights = (self.columns[1:] @ rows) ** 2
        return float(weights @ by_column[1:] / weights.sum()) if weights.any() else 0.0
