"""Noticing values in another unit: by their size if they are heights, else beside the labels."""

import math

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.io.values.census import Counts
from canopy_bench.io.values.encoding import Encoding, Settings

TALLEST_TREE = 120  # metres
BEYOND_ANY_RETURN = 250  # GEDI's outliers, from clouds and cliffs, end at 213 m
SMALLER_UNITS = {"decimetres": 0.1, "centimetres": 0.01, "millimetres": 0.001}
FOOT = 0.3048


def are_too_large(sizes: Counts) -> bool:
    """Whether more heights pass the tallest tree than outliers explain. `sizes` are above 0."""
    large = sizes.where(sizes.values > TALLEST_TREE)
    return 2 * large.total > sizes.total or (len(large) >= 3 and 10 * large.total > sizes.total)


def likely_unit(sizes: Counts) -> str | None:
    """The largest unit in which these are trees of a usual height, or else trees at all."""
    for limit in (70, TALLEST_TREE):
        for unit, scale in SMALLER_UNITS.items():
            if sizes.quantile(0.9) * scale <= limit:
                return unit
    return None


class UnitComparison:
    """Predictions beside their labels, batch by batch. A poor model is off by a share, and a unit by a factor."""

    def __init__(self) -> None:
        self._count = 0
        self._sums = np.zeros(2)
        self._products = np.zeros((2, 2))

    def add(self, labels: np.ndarray, predictions: np.ndarray) -> None:
        pairs = np.stack([labels, predictions], dtype=np.float64)
        if not np.isfinite(pairs).all():
            pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
        self._count += pairs.shape[1]
        self._sums += pairs.sum(axis=1)
        self._products += np.einsum("in,jn->ij", pairs, pairs)

    def judge(self, source: str, encoding: Encoding, settings: Settings) -> None:
        """`source` holds the predictions, and `encoding` is theirs."""
        if encoding.scale == 1 or (factor := self._factor()) is None:
            return
        labels, predictions = self._sums / self._count
        scale = (encoding.scale or 1) / factor
        raise InputError(
            f"{source} averages {predictions:.4g} where the labels average {labels:.4g}, so the two seem to be in "
            f"different units. If the labels are right, give {settings.spell('scale', scale)}. If both are in one "
            f"unit as stored, give {settings.spell('scale', 1)}."
        )

    def _factor(self) -> float | None:
        """From the labels' unit to the predictions'."""
        if self._count < 3:
            return None
        squares = np.diag(self._products) / self._count
        means = self._sums / self._count
        variances = squares - means**2
        if (variances <= 1e-9 * squares).any():  # a constant has no unit to show
            return None
        correlation = (self._products[0, 1] / self._count - means.prod()) / math.sqrt(variances.prod())
        size = math.sqrt(squares[1] / squares[0])
        spread = math.sqrt(variances[1] / variances[0])
        follows = correlation > max(0.2, min(0.9, 3 / math.sqrt(self._count)))
        # A weak model of a signed target rightly stays near 0; a unit shrinks a good one as well.
        shrunk = size < 1 / 6 and spread < correlation / 4 and follows
        if shrunk or (size > 5 and spread > 2 and (follows or self._count >= 30)):
            return float(10.0 ** round(math.log10(size)))
        for factor in (FOOT, 1 / FOOT):
            if follows and correlation > 0.5 and 0.85 < size / factor < 1.15 and 0.5 < spread / factor < 1.5:
                return factor
        return None
