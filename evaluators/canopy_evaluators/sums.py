"""Sums of statistics per (block, bin): all that totals, bins, intervals and comparisons need."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csc_array

from canopy_evaluators.bins import PREDICTED, Binning

MAX_UNITS = 500
"""More blocks than this are pooled into this many groups. Sums of independent blocks stay independent."""

Sums = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class BlockSums:
    statistics: tuple[str, ...]
    values: Mapping[str, np.ndarray]
    """For each binning, (units, bins, statistics). Each binning adds up to the same totals."""

    @classmethod
    def of(
        cls,
        statistics: Mapping[str, np.ndarray],
        unit: np.ndarray,
        units: int,
        bins: Sequence[tuple[Binning, np.ndarray]],
    ) -> Self:
        table = np.ascontiguousarray(np.array(list(statistics.values()), dtype=np.float64).T)
        rows, values = len(unit), {}
        for binning, index in bins:
            size = len(binning.titles)
            membership = csc_array(
                (np.ones(rows), unit * size + index, np.arange(rows + 1)), shape=(units * size, rows)
            )
            values[binning.name] = (membership @ table).reshape(units, size, -1)
        return cls(tuple(statistics), values)

    def __add__(self, other: Self) -> Self:
        return type(self)(self.statistics, {name: v + other.values[name] for name, v in self.values.items()})

    def overall(self) -> np.ndarray:
        """(units, statistics)."""
        return np.asarray(self.values[PREDICTED].sum(axis=1))

    def named(self, sums: np.ndarray) -> Sums:
        """An array whose last axis is the statistics, by name."""
        return dict(zip(self.statistics, np.moveaxis(sums, -1, 0), strict=True))

    def blocks_in(self, sums: np.ndarray) -> int:
        """How many units of (units, statistics) hold a label."""
        return int(np.count_nonzero(self.named(sums)["count"]))

    def reduced(self, statistics: Collection[str], *, bins: bool) -> Self:
        """Only these statistics, by bin of prediction or as totals."""
        kept = [index for index, name in enumerate(self.statistics) if name in statistics]
        values = self.values[PREDICTED] if bins else self.overall()[:, None]
        return type(self)(tuple(self.statistics[index] for index in kept), {PREDICTED: values[..., kept]})
