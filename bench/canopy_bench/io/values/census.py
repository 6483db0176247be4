"""A summary of any number of values in bounded memory, the same however they are batched."""

from dataclasses import dataclass

import numpy as np

EXTREMES = 64
SAMPLE = 16_384


@dataclass(frozen=True)
class Counts:
    values: np.ndarray  # distinct, increasing
    counts: np.ndarray

    def where(self, chosen: np.ndarray | slice) -> "Counts":
        return Counts(self.values[chosen], self.counts[chosen])

    @property
    def total(self) -> int:
        return int(self.counts.sum())

    def quantile(self, level: float) -> float:
        return float(self.values[np.searchsorted(np.cumsum(self.counts), level * self.total)])

    def __len__(self) -> int:
        return len(self.values)


class Census:
    """Exact counts of the lowest and highest distinct values, where codes are, and an even sample of the others."""

    def __init__(self) -> None:
        self._ends = Counts(np.empty(0), np.empty(0, np.int64))
        self._sample = np.empty(0)
        self._stride = 1
        self._seen = 0

    def add(self, values: np.ndarray) -> None:
        """One dimension, and no NaN."""
        self._count_ends(values)
        while (self._seen + len(values)) // self._stride > SAMPLE:
            self._sample = self._sample[::2]
            self._stride *= 2
        self._sample = np.concatenate([self._sample, values[-self._seen % self._stride :: self._stride]])
        self._seen += len(values)

    def counts(self) -> Counts:
        between = self._sample[~np.isin(self._sample, self._ends.values)]
        values, counts = np.unique(between, return_counts=True)
        return _merged(self._ends, Counts(values, counts * self._stride))

    def _count_ends(self, values: np.ndarray) -> None:
        ends = self._ends.values
        if len(ends) == 2 * EXTREMES:
            values = values[(values <= ends[EXTREMES - 1]) | (values >= ends[EXTREMES])]
        self._ends = _ends(_merged(self._ends, _ends(Counts(*np.unique(values, return_counts=True)))))


def _ends(found: Counts) -> Counts:
    return found.where(np.r_[:EXTREMES, -EXTREMES:0]) if len(found) > 2 * EXTREMES else found


def _merged(one: Counts, other: Counts) -> Counts:
    values, position = np.unique(np.concatenate([one.values, other.values]), return_inverse=True)
    counts = np.bincount(position, np.concatenate([one.counts, other.counts]), len(values))
    return Counts(values, counts.astype(np.int64))
