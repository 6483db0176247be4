"""An estimated correction is shrunk towards 0 as far as the blocks disagree about it.

Corrections here are arrays of (columns, levels), in standard deviations of the model's error.
"""

import numpy as np
from scipy.special import ndtri, stdtrit

from canopy_evaluators.noise import effective_count
from canopy_evaluators.recalibration.design import Design

# These are the expected sizes of a model's errors. A wrong width is common, and costs little to correct when it was
# right after all. A wrong median is rarer, since training removes it, and a mistaken shift moves the whole map.
WIDENING = 0.3
SHIFT = 0.07
SKEW = 0.1
SHAPE = 0.08
_PRIOR_BLOCKS = 1.0
"""This many blocks whose labels all fall on one side are added, since a few blocks may agree by chance."""
_SIGNIFICANT = 0.95
"""An error beyond this quantile of its noise is corrected even if it is larger than expected."""


class _ColumnError:
    """This is one column's calibration error, to first order, with its covariance from the scatter between blocks."""

    def __init__(self, levels: np.ndarray, column: np.ndarray, block: np.ndarray, misses: np.ndarray) -> None:
        shares = np.bincount(block, column**2) / len(block)
        blocks = effective_count(shares)
        self.degrees_of_freedom = max(blocks - 1, 1e-9)
        totals = np.array([np.bincount(block, column * row) for row in misses]) / len(block)
        scatter = totals - np.outer(totals.sum(axis=1), shares)
        of_one_label = np.minimum.outer(levels, levels) - np.outer(levels, levels)
        squares = scatter @ scatter.T + _PRIOR_BLOCKS * of_one_label / blocks**2
        density = normal_density(levels)
        self.error = totals.sum(axis=1) / density
        self.noise = squares * blocks / self.degrees_of_freedom / np.outer(density, density)

    def significant(self, pattern: np.ndarray) -> float:
        """Give the share of the squared error, along a pattern, that is beyond its noise."""
        projection = _projection(pattern)
        chance = stdtrit(max(self.degrees_of_freedom, 1), _SIGNIFICANT) ** 2 * (projection @ self.noise @ projection)
        found = (projection @ self.error) ** 2
        return float(1 - chance / found) if found > chance else 0.0


class Shrinkage:
    def __init__(
        self, levels: np.ndarray, design: Design, block: np.ndarray, misses: np.ndarray, uncorrected: np.ndarray
    ) -> None:
        """The misses are (levels, rows): after the pooled correction, and before any."""
        self.normal_scores = scores = ndtri(levels)
        self.variances = design.variances
        """(columns): how large each column's correction is expected to be, against the common one."""
        self.patterns = [np.ones(len(scores)), scores, np.abs(scores) - np.abs(scores).mean()]
        """How a shift, a widening and a skew move the levels."""
        misses = misses - misses.mean(axis=1, keepdims=True)
        by_column = [_ColumnError(levels, column, block, misses) for column in design.columns]
        self.noise = np.array([found.noise for found in by_column])
        """(columns, levels, levels): the covariance of each column's estimate."""
        # An error is tested by coverage and not by distance: a few blocks that are far off are still only a few.
        tested = [_ColumnError(levels, design.columns[0], block, uncorrected), *by_column[1:]]
        self.significant = np.array([[found.significant(pattern) for found in tested] for pattern in self.patterns])

    def gains(self, estimates: np.ndarray) -> np.ndarray:
        """Give each column's matrix that takes its estimate to the posterior mean: P (P + noise)^-1.

        The prior P grows by what a shift or a widening exceeds its noise, as in the non-negative garrote
        (Breiman, 1995), so that a gross error is corrected in full.
        """
        scores = self.normal_scores
        prior = self.variances[:, None, None] * SHAPE**2 * np.exp(-np.abs(scores - scores[:, None]))
        for pattern, size, significant in zip(self.patterns, (SHIFT, WIDENING, SKEW), self.significant, strict=True):
            variance = self.variances * size**2 + significant * (estimates @ _projection(pattern)) ** 2
            prior += variance[:, None, None] * np.outer(pattern, pattern)
        return np.asarray(np.linalg.solve(prior + self.noise, prior).swapaxes(1, 2))

    def shrunk(self, estimates: np.ndarray) -> np.ndarray:
        return np.asarray(np.einsum("kij,kj->ki", self.gains(estimates), estimates))

    def kept(self, estimates: np.ndarray, pattern: np.ndarray) -> np.ndarray:
        """Give each column's share of a pattern over the levels that survives the shrinking."""
        return np.asarray(np.clip(self.gains(estimates) @ pattern @ _projection(pattern), 0, 1))

    def allowance(self, estimates: np.ndarray) -> np.ndarray:
        """Give each level's widening for new labels, whose errors include that of the correction."""
        variance = np.einsum("kii->i", self.gains(estimates) @ self.noise)
        widening = self.normal_scores * (np.sqrt(1 + variance) - 1)
        return np.asarray(widening * self.kept(estimates, self.normal_scores)[0])


def normal_density(levels: np.ndarray) -> np.ndarray:
    """Give how fast coverage grows with a quantile, for errors that are standard normal."""
    return np.asarray(np.exp(-(ndtri(levels) ** 2) / 2) / np.sqrt(2 * np.pi))


def _projection(pattern: np.ndarray) -> np.ndarray:
    """Give the weights that measure how much of a pattern a correction holds."""
    return np.asarray(pattern / max(pattern @ pattern, 1e-12))
