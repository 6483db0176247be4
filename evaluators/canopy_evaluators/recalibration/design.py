"""The quantities that a correction may depend on become the columns of a regression."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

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


@dataclass(frozen=True)
class Term:
    binning: Binning
    values: np.ndarray
    knots: np.ndarray
    basis: np.ndarray
    """(knots, knots): each column is a curve that averages 0 over the labels, at the size that is expected of it."""

    @classmethod
    def of(cls, binning: Binning, values: np.ndarray) -> Self | None:
        """Knots lie at the edges and the middles of the bins. None if the quantity does not vary."""
        known = values[~np.isnan(values)]
        if len(known) == 0 or known.min() == known.max():
            return None
        low, high = np.quantile(known, [_OUTER_SHARE, 1 - _OUTER_SHARE], method="nearest")
        if low == high:
            low, high = known.min(), known.max()
        ends = np.array([low, *(edge for edge in binning.edges if low < edge < high), high])
        knots = np.unique([*ends, *(ends[1:] + ends[:-1]) / 2])
        knots = knots[np.unique(np.linspace(0, len(knots) - 1, _MAX_KNOTS).round().astype(int))]
        places = np.linspace(0, 1, len(knots))
        variances, shapes = np.linalg.eigh(np.exp(-np.abs(places - places[:, None]) / _REACH))
        basis = SIZES[binning.name] * shapes * np.sqrt(np.maximum(variances, 0))
        return cls(binning, values, knots, basis - cls(binning, known, knots, basis).columns().mean(axis=1))

    def curve(self, coefficients: np.ndarray) -> Curve:
        """`coefficients` is (knots, levels)."""
        values = self.basis @ coefficients
        return Curve(self.binning.name, tuple(self.knots.tolist()), tuple(map(tuple, values.tolist())))

    def columns(self) -> np.ndarray:
        """Give the regression's columns as (knots, rows)."""
        return self.curve(np.eye(len(self.knots))).at(self.values)

    def bins(self) -> dict[str, np.ndarray]:
        """Give the rows of each bin that has any, by its title."""
        index = np.digitize(self.values, self.binning.edges)
        titles = self.binning.titles[:-1]
        members = {title: (index == number) & ~np.isnan(self.values) for number, title in enumerate(titles)}
        return {title: rows for title, rows in members.items() if rows.any()}


@dataclass(frozen=True)
class Design:
    """A design holds the terms' principal components. They are uncorrelated, so each can be shrunk by itself."""

    terms: list[Term]
    columns: np.ndarray
    """(columns, rows), each with a mean square of 1. The first is constant."""
    variances: np.ndarray
    rotation: np.ndarray
    """(knots of all terms, columns after the first)."""

    @classmethod
    def of(cls, quantities: Mapping[str, np.ndarray], scheme: Scheme) -> Self:
        edges = {PREDICTED: scheme.edges, SLOPE: scheme.slope_edges, BORDER: (0.5,)}
        terms = [term for name, values in quantities.items() if (term := Term.of(Binning(name, edges[name]), values))]
        rows = len(quantities[PREDICTED])
        columns = np.vstack([np.empty((0, rows)), *(term.columns() for term in terms)])
        variances, rotation = np.linalg.eigh(columns @ columns.T / rows)
        varying = variances > 1e-9
        rotation = rotation[:, varying] / np.sqrt(variances[varying])
        return cls(
            terms, np.vstack([np.ones(rows), rotation.T @ columns]), np.array([1, *variances[varying]]), rotation
        )

    def curves(self, coefficients: np.ndarray) -> tuple[Curve, ...]:
        """`coefficients` is (columns, levels)."""
        parts = np.split(self.rotation @ coefficients[1:], np.cumsum([len(term.knots) for term in self.terms]))
        return tuple(term.curve(part) for term, part in zip(self.terms, parts, strict=False))

    def mean_in(self, rows: np.ndarray, by_column: np.ndarray) -> float:
        """Average a value of each column, weighted by the column's part in how these rows differ from the rest."""
        weights = (self.columns[1:] @ rows) ** 2
        return float(weights @ by_column[1:] / weights.sum()) if weights.any() else 0.0
