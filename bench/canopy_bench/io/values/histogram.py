"""How often each value occurs, in bounded memory, and the same however the values are batched."""

from collections.abc import Sequence

import numpy as np


class Histogram:
    """It counts whole numbers and `exact` ones as they are, and the others to about three digits."""

    def __init__(self, exact: Sequence[float] = ()) -> None:
        self.values, self.counts, self._exact = np.empty(0), np.empty(0, np.int64), np.array(exact, np.float32)

    def add(self, values: np.ndarray) -> None:
        numbers = values.astype(np.float32)
        is_exact = (numbers == np.round(numbers)) & (np.abs(numbers) < 2**20)
        is_exact[~is_exact] = np.isin(numbers[~is_exact], self._exact)
        # The last bit keeps the middle of a bin from being a whole number.
        middles = (numbers.view(np.uint32) >> 13 << 13 | 0x1001).view(np.float32)
        found, counts = np.unique(np.where(is_exact, numbers, middles), return_counts=True)
        self.values, position = np.unique(np.r_[self.values, found], return_inverse=True)
        self.counts = np.bincount(position, np.r_[self.counts, counts], len(self.values)).astype(np.int64)
