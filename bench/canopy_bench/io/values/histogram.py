"""How often each value occurs, in bounded memory, and the same however the values are batched."""

from collections.abc import Sequence

import numpy as np


class Histogram:
    """It counts whole numbers and `exact` ones beyond 99 as they are, and the others to about three digits."""

    def __init__(self, exact: Sequence[float] = ()) -> None:
        self.values, self.counts, self._exact = np.empty(0), np.empty(0, np.int64), np.array(exact, np.float32)

    def add(self, values: np.ndarray) -> None:
        numbers = values.astype(np.float32, copy=False)
        # Bins share all but the last 13 bits. The very last keeps the middle of a bin from being a whole number.
        binned = (numbers.view(np.uint32) & 0xFFFFE000 | 0x1001).view(np.float32)
        np.copyto(binned, numbers, where=numbers == np.rint(numbers.clip(-(2**20), 2**20)))
        large = np.flatnonzero(np.abs(numbers) > 99)
        exact = large[np.isin(numbers[large], self._exact)]
        binned[exact] = numbers[exact]
        found, counts = np.unique(binned, return_counts=True)
        self.values, position = np.unique(np.r_[self.values, found], return_inverse=True)
        self.counts = np.bincount(position, np.r_[self.counts, counts], len(self.values)).astype(np.int64)

    def median(self) -> float:
        middle = np.searchsorted(self.counts.cumsum(), self.counts.sum() / 2 + np.array([0, 0.25]))
        return float(f"{self.values[middle].mean():.4g}")
