"""Where labels equal a quantile, as on bare ground or in whole metres, a coverage has a range.

Such a label sits on an atom of its prediction, and the plain count takes it as wholly covered. Its PIT is uniform
between F(y-) and F(y) (Czado, Gneiting and Held, 2009). Quantiles only bracket those two, each between a pair of
levels, so the label's share in a coverage has a least and a most.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np


class Shares(NamedTuple):
    least: np.ndarray
    most: np.ndarray


@dataclass(frozen=True)
class Atoms:
    rows: np.ndarray
    tied: np.ndarray
    """(levels, atoms): whether the label equals that quantile."""
    levels: np.ndarray
    start: Shares
    """The range of F(y-)."""
    end: Shares
    """The range of F(y)."""

    @classmethod
    def find(cls, label: np.ndarray, quantiles: np.ndarray, levels: tuple[float, ...], signed: bool) -> Self:
        """A tie with one quantile is a coincidence, unless it is at 0 or the prediction is in whole numbers."""
        equal = quantiles == label
        rows = np.flatnonzero(equal.any(axis=0))
        whole = (quantiles[:, rows] % 1 == 0).all(axis=0)
        rows = rows[(label[rows] == 0) | whole | (equal[:, rows].sum(axis=0) > 1)]
        tied = equal[:, rows]
        first = tied.argmax(axis=0)
        last = len(levels) - 1 - tied[::-1].argmax(axis=0)
        at, before, after = np.array(levels), np.array([0, *levels[:-1]]), np.array([*levels[1:], 1])
        latest_start = at[first]
        if not signed:
            # Nothing lies below 0, so F(0-) is 0.
            latest_start[(first == 0) & (label[rows] == 0)] = 0
        return cls(rows, tied, at, Shares(before[first], latest_start), Shares(at[last], after[last]))

    def at_or_below(self, index: int) -> Shares:
        """Give each atom's share below this level. It means something only where the label ties with its quantile."""
        level = self.levels[index]
        return Shares(
            least=(level - self.start.most) / (self.end.most - self.start.most),
            most=(level - self.start.least) / (self.end.least - self.start.least),
        )

    def between(self, lower: int, upper: int) -> Shares:
        """Give each atom's share inside this interval, if the closed interval holds its label."""
        low_tied, high_tied = self.tied[lower], self.tied[upper]
        below, up_to = self.at_or_below(lower), self.at_or_below(upper)
        coverage = self.levels[upper] - self.levels[lower]
        cases = [low_tied & high_tied, low_tied, high_tied]
        widest, narrowest = self.end.most - self.start.least, np.maximum(self.end.least - self.start.most, coverage)
        return Shares(
            least=np.select(cases, [coverage / widest, 1 - below.most, up_to.least], 1.0),
            most=np.select(cases, [coverage / narrowest, 1 - below.least, up_to.most], 1.0),
        )
