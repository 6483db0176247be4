"""A mean rule turns quantiles into a mean. Sums over an area need it: medians of skewed labels sum too low."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import stdtrit

from canopy_evaluators.noise import effective_count

_EXPECTED_SDS = 0.1
"""How much the integral is expected to miss, in SDs of the error: a lognormal's tail beyond 0.95 holds about this."""
_SIGNIFICANT = 0.95
"""A bias beyond this quantile of its noise is corrected even if it is larger than expected."""


def integral(levels: Sequence[float], quantiles: np.ndarray) -> np.ndarray:
    """Integrate quantiles of shape (levels, ...), as linear between their levels and flat beyond them."""
    middles = (np.array(levels[1:]) + np.array(levels[:-1])) / 2
    return np.asarray(np.tensordot(np.diff([0, *middles, 1]), quantiles, 1))


@dataclass(frozen=True)
class MeanRule:
    """The mean is the integral of the quantiles at `levels`, plus what that missed on calibration labels."""

    levels: tuple[float, ...]
    missing: float = 0.0
    """In widths between the outer levels. A lone median has none, and then it is in the target's unit."""
    lowest: float | None = None

    @classmethod
    def fit(
        cls, levels: Sequence[float], quantiles: np.ndarray, label: np.ndarray, block: np.ndarray, lowest: float | None
    ) -> Self:
        plain = cls(tuple(levels), 0.0, lowest)
        errors, widths = label - integral(levels, quantiles), _widths(quantiles)
        if not widths.any():
            return plain
        bias, unexplained = errors.mean(), errors - widths * errors.sum() / widths.sum()
        return replace(plain, missing=float(_share_to_correct(bias, unexplained, block) * bias / widths.mean()))

    def apply(self, levels: Sequence[float], quantiles: np.ndarray) -> np.ndarray:
        """Turn quantiles of shape (levels, ...) into means of shape (...)."""
        used = quantiles[[levels.index(level) for level in self.levels]]
        mean = integral(self.levels, used) + self.missing * _widths(used)
        return mean if self.lowest is None else np.maximum(mean, self.lowest)


def _widths(quantiles: np.ndarray) -> np.ndarray:
    return np.asarray(quantiles[-1] - quantiles[0]) if len(quantiles) > 1 else np.ones(quantiles.shape[1:])


def _share_to_correct(bias: float, unexplained: np.ndarray, block: np.ndarray) -> float:
    """Give the share of a measured bias to correct, from 0 to 1, by how much the blocks disagree about it."""
    _, number, sizes = np.unique(block, return_inverse=True, return_counts=True)
    if len(sizes) == 1:
        return 0.0
    blocks = effective_count(sizes)
    totals, variance = np.bincount(number, unexplained) / len(block), unexplained.var()
    # One more block, all of it an SD off, is added: a few blocks may agree by chance.
    noise = (totals @ totals + variance / blocks**2) * blocks / (blocks - 1)
    beyond_chance = max(bias**2 - stdtrit(max(blocks - 1, 1), _SIGNIFICANT) ** 2 * noise, 0)
    expected = _EXPECTED_SDS**2 * variance + beyond_chance
    return float(expected / (expected + noise)) if expected else 0.0
