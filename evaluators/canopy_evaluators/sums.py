"""Sums of statistics by block and bin are all that totals, intervals and comparisons need."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.sparse import csc_array

from canopy_evaluators.bins import PREDICTED, Binning
from canopy_evaluators.calibration_noise import CalibrationNoise
from canopy_evaluators.regions import Regions
from canopy_evaluators.statistics import EXCESS, SLACK

MAX_UNITS = 500
"""More blocks than this are pooled into this many units. Position plays no part, so one task's results always pair."""
_TRANSPOSED_ROWS = 4000

Sums = Mapping[str, np.ndarray]
Bins = Sequence[tuple[Binning, np.ndarray]]


@dataclass(frozen=True)
class BlockSums:
    statistics: tuple[str, ...]
    values: Mapping[str, np.ndarray]
    """For each binning, (units, bins, statistics). Each binning adds up to the same totals."""
    layout: np.ndarray | None = None
    """Where the regions lie, if labels have positions. Then one of the next two is given."""
    region_of_unit: np.ndarray | None = None
    """Each unit's region, while a unit is one block."""
    regional: Mapping[str, np.ndarray] = field(default_factory=dict)
    """As `values` but by region, once units mix blocks from all over the site."""
    calibration: CalibrationNoise = field(default_factory=CalibrationNoise)

    @classmethod
    def of(cls, statistics: Sums, block: np.ndarray, blocks: int, bins: Bins, regions: Regions | None = None) -> Self:
        """`block` numbers each row's block, of `blocks` in the whole table."""
        table = np.empty((len(block), len(statistics)))
        # Piece by piece, the transposition stays in the processor's cache, which is several times as fast.
        for start in range(0, len(block), _TRANSPOSED_ROWS):
            rows = slice(start, start + _TRANSPOSED_ROWS)
            table[rows] = np.array([values[rows] for values in statistics.values()], np.float64).T
        units = min(blocks, MAX_UNITS)
        sums = cls(tuple(statistics), _summed(table, block % units, units, bins))
        if regions is None:
            return sums
        if blocks == units:
            return replace(sums, layout=regions.layout, region_of_unit=regions.of_block)
        regional = _summed(table, regions.of_block[block], len(regions.layout), bins)
        return replace(sums, layout=regions.layout, regional=regional)

    def __add__(self, other: Self) -> Self:
        first = self.including(other.statistics)
        second = other._with(first.statistics)
        return replace(
            first,
            values={name: part + second.values[name] for name, part in first.values.items()},
            regional={name: part + second.regional[name] for name, part in first.regional.items()},
        )

    def overall(self) -> np.ndarray:
        """Sum over the bins, to (units, statistics)."""
        return np.asarray(self.values[PREDICTED].sum(axis=1))

    def totals(self) -> Sums:
        return self.named(self.overall().sum(axis=0))

    def named(self, sums: np.ndarray) -> Sums:
        """Split an array whose last axis is the statistics, by their names."""
        return {name: sums[..., index] for index, name in enumerate(self.statistics)}

    @property
    def blocks(self) -> int:
        """Count the units that hold a label."""
        return int(np.count_nonzero(self.named(self.overall())["count"]))

    def within(self, binning: str, index: int) -> Self:
        """Keep the sums of one bin's labels alone."""
        return self._mapped(lambda sums: {PREDICTED: sums[binning][:, [index]]})

    def by_region(self, like: "BlockSums") -> np.ndarray | None:
        """Sum to (regions, statistics), in the regions of any sums of the same task. Give None if these cannot."""
        if like.layout is None:
            return None
        if like.region_of_unit is not None:
            sums = np.zeros((len(like.layout), len(self.statistics)))
            np.add.at(sums, like.region_of_unit, self.overall())
            return sums
        if self.layout is not None and np.array_equal(self.layout, like.layout):
            return np.asarray(self.regional[PREDICTED].sum(axis=1))
        return None

    def including(self, statistics: Sequence[str]) -> Self:
        """Add these statistics. One that is absent, as slack is without ties, is 0."""
        return self._with(tuple(dict.fromkeys([*self.statistics, *statistics])))

    def reduced(self, statistics: Collection[str], binnings: Collection[str] = ()) -> Self:
        """Keep only these statistics, with their ties, in these binnings or else as totals."""
        wanted = {prefix + name for name in statistics for prefix in ("", EXCESS, SLACK)}
        kept = self._with(tuple(name for name in self.statistics if name in wanted))
        if binnings:
            return kept._mapped(lambda sums: {name: sums[name] for name in sums if name in (PREDICTED, *binnings)})
        return kept._mapped(lambda sums: {PREDICTED: sums[PREDICTED].sum(axis=1, keepdims=True)})

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {"statistics": np.array(self.statistics), "binnings": np.array(list(self.values))}
        for index, name in enumerate(self.values):
            arrays[f"sums_{index}"] = self.values[name]
            if self.regional:
                arrays[f"regional_{index}"] = self.regional[name]
        if self.layout is not None:
            arrays["layout"] = self.layout
        if self.region_of_unit is not None:
            arrays["region_of_unit"] = self.region_of_unit
        if self.calibration.variance:
            arrays["calibration_noise"] = np.array(self.calibration)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        binnings = list(enumerate(arrays["binnings"].tolist()))
        pooled = "layout" in arrays and "region_of_unit" not in arrays
        return cls(
            statistics=tuple(arrays["statistics"].tolist()),
            values={name: arrays[f"sums_{index}"] for index, name in binnings},
            layout=arrays.get("layout"),
            region_of_unit=arrays.get("region_of_unit"),
            regional={name: arrays[f"regional_{index}"] for index, name in binnings if pooled},
            calibration=CalibrationNoise(*map(float, arrays.get("calibration_noise", ()))),
        )

    def _with(self, statistics: tuple[str, ...]) -> Self:
        if statistics == self.statistics:
            return self

        def chosen(sums: np.ndarray) -> np.ndarray:
            named, zeros = self.named(sums), np.zeros(sums.shape[:-1])
            return np.stack([named.get(name, zeros) for name in statistics], axis=-1)

        mapped = self._mapped(lambda sums: {name: chosen(part) for name, part in sums.items()})
        return replace(mapped, statistics=statistics)

    def _mapped(self, change: Callable[[Sums], Sums]) -> Self:
        return replace(self, values=change(self.values), regional=change(self.regional) if self.regional else {})


def _summed(table: np.ndarray, group: np.ndarray, groups: int, bins: Bins) -> dict[str, np.ndarray]:
    rows, sums = len(group), {}
    for binning, index in bins:
        size = len(binning.titles)
        membership = csc_array((np.ones(rows), group * size + index, np.arange(rows + 1)), shape=(groups * size, rows))
        sums[binning.name] = (membership @ table).reshape(groups, size, -1)
    return sums
