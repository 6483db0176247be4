"""Sums of statistics by block and bin are all that totals, intervals and comparisons need."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.sparse import csc_array

from canopy_evaluators.bins import PREDICTED, Binning
from canopy_evaluators.statistics import EXCESS, SLACK

MAX_UNITS = 500
"""More blocks than this are pooled into this many units. Position plays no part, so one task's results always pair."""
_TRANSPOSED_ROWS = 4000

Sums = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class BlockSums:
    statistics: tuple[str, ...]
    values: Mapping[str, np.ndarray]
    """For each binning, (units, bins, statistics), averaged over runs. Each binning adds up to the same totals."""
    by_run: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For each binning, (runs, bins, statistics). Only pooled sums have it."""
    deals: tuple[int, ...] = (0,)
    """Each run's deal of the blocks to the folds. Runs of one deal differ in their seed."""

    @classmethod
    def of(cls, statistics: Sums, block: np.ndarray, blocks: int, bins: Sequence[tuple[Binning, np.ndarray]]) -> Self:
        """Sum the statistics of some rows. `block` numbers each row's block, of `blocks` in the whole table."""
        table = np.empty((len(block), len(statistics)))
        # Piece by piece, the transposition stays in the processor's cache, which is several times as fast.
        for start in range(0, len(block), _TRANSPOSED_ROWS):
            rows = slice(start, start + _TRANSPOSED_ROWS)
            table[rows] = np.array([values[rows] for values in statistics.values()], np.float64).T
        # The bins of all binnings lie side by side, and a row is in one of each, so the table is read only once.
        units, starts = min(blocks, MAX_UNITS), np.cumsum([0, *(len(binning.titles) for binning, _ in bins)])
        size, first_cell = starts[-1], block % units * starts[-1]
        cells = np.column_stack([first_cell + starts[place] + index for place, (_, index) in enumerate(bins)]).ravel()
        row_starts = np.arange(0, len(cells) + 1, len(bins))
        membership = csc_array((np.ones(len(cells)), cells, row_starts), shape=(units * size, len(block)))
        parts = np.split((membership @ table).reshape(units, size, -1), starts[1:-1], axis=1)
        return cls(tuple(statistics), {binning.name: part for (binning, _), part in zip(bins, parts, strict=True)})

    @classmethod
    def pooled(cls, parts: Sequence[Self]) -> Self:
        """Pool runs on the same labels. The outcome is the size of one, and has what all of them have."""
        every = dict.fromkeys(name for part in parts for name in part.statistics)
        of_ties = {name for name in every if name.startswith((EXCESS, SLACK))}
        statistics = tuple(name for name in every if name in of_ties or all(name in part.statistics for part in parts))
        shapes = [{(name, sums.shape[:2]) for name, sums in part.values.items()} for part in parts]
        binnings = [name for name, sums in parts[0].values.items() if all((name, sums.shape[:2]) in s for s in shapes)]
        parts = [part._with(statistics).reduced(statistics, binnings) for part in parts]
        weights = [len(part.deals) for part in parts]
        values, by_run = {}, {}
        for name in parts[0].values:
            # Only the spread between units is read from these, and single precision halves a leaderboard.
            values[name] = np.average([part.values[name] for part in parts], 0, weights).astype(np.float32)
            by_run[name] = np.concatenate([part._runs(name) for part in parts])
        return cls(statistics, values, by_run, tuple(deal for part in parts for deal in part.deals))

    def __add__(self, other: Self) -> Self:
        """Add the sums of further labels of the same run."""
        first = self.including(other.statistics)
        second = other._with(first.statistics)
        return replace(first, values={name: part + second.values[name] for name, part in first.values.items()})

    def overall(self) -> np.ndarray:
        """Sum over the bins, to (units, statistics)."""
        return np.asarray(self.values[PREDICTED].sum(axis=1, dtype=np.float64))

    def run_totals(self) -> np.ndarray:
        """Sum over the units and the bins, to (runs, statistics)."""
        return np.asarray(self.by_run[PREDICTED].sum(axis=1) if self.by_run else self.overall().sum(axis=0)[None])

    def total(self, deals: Collection[int] = ()) -> np.ndarray:
        """Average the totals of these deals, or else of all. A deal counts once, however many seeds it has."""
        by_run, of_run = self.run_totals(), np.array(self.deals)
        return np.asarray(np.mean([by_run[of_run == deal].mean(axis=0) for deal in sorted(deals or {*self.deals})], 0))

    def totals(self, deals: Collection[int] = ()) -> Sums:
        return self.named(self.total(deals))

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

    def including(self, statistics: Sequence[str]) -> Self:
        """Add these statistics. One that is absent, as slack is without ties, is 0."""
        return self._with(tuple(dict.fromkeys([*self.statistics, *statistics])))

    def reduced(self, statistics: Collection[str], binnings: Collection[str] = ()) -> Self:
        """Keep only these statistics, with their ties, overall and in these binnings."""
        wanted = {prefix + name for name in statistics for prefix in ("", EXCESS, SLACK)}

        def chosen(sums: Sums) -> Sums:
            overall = {PREDICTED: sums[PREDICTED].sum(axis=1, keepdims=True)}
            return overall | {name: part for name, part in sums.items() if name in binnings}

        return self._with(tuple(name for name in self.statistics if name in wanted))._mapped(chosen)

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {"statistics": np.array(self.statistics), "binnings": np.array(list(self.values))}
        for index, name in enumerate(self.values):
            arrays[f"sums_{index}"] = self.values[name]
            if self.by_run:
                arrays[f"runs_{index}"], arrays["deals"] = self.by_run[name], np.array(self.deals)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        binnings = list(enumerate(arrays["binnings"].tolist()))
        return cls(
            statistics=tuple(arrays["statistics"].tolist()),
            values={name: arrays[f"sums_{index}"] for index, name in binnings},
            by_run={name: arrays[f"runs_{index}"] for index, name in binnings if "deals" in arrays},
            deals=tuple(map(int, arrays.get("deals", [0]))),
        )

    def _runs(self, binning: str) -> np.ndarray:
        return self.by_run[binning] if self.by_run else np.asarray(self.values[binning].sum(axis=0)[None])

    def _with(self, statistics: tuple[str, ...]) -> Self:
        if statistics == self.statistics:
            return self

        def chosen(sums: np.ndarray) -> np.ndarray:
            named, zeros = self.named(sums), np.zeros(sums.shape[:-1], sums.dtype)
            return np.stack([named.get(name, zeros) for name in statistics], axis=-1)

        mapped = self._mapped(lambda sums: {name: chosen(part) for name, part in sums.items()})
        return replace(mapped, statistics=statistics)

    def _mapped(self, change: Callable[[Sums], Sums]) -> Self:
        return replace(self, values=change(self.values), by_run=change(self.by_run) if self.by_run else {})
