"""Noise is an estimated variance, with the degrees of freedom that say how well it is known."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit


def effective_count(sizes: np.ndarray) -> float:
    """Give Kish's count of groups of these sizes: a few large groups among many small ones count as few."""
    return float(sizes.sum() ** 2 / (sizes @ sizes))


@dataclass(frozen=True)
class Noise:
    variance: float = 0.0
    degrees_of_freedom: float = np.inf

    @classmethod
    def of_draws(cls, draws: np.ndarray, blocks: int) -> "Noise":
        """Measure it from a bootstrap, whose variance is too small by one block's share."""
        defined = draws[~np.isnan(draws)]
        deviations = defined - defined.sum() / len(defined)
        return cls(float(deviations @ deviations) / len(defined) * blocks / (blocks - 1), blocks - 1)

    def __add__(self, other: "Noise") -> "Noise":
        """Add independent noises, with the degrees of freedom of Satterthwaite (1946)."""
        variance = self.variance + other.variance
        denominator = self.variance**2 / self.degrees_of_freedom + other.variance**2 / other.degrees_of_freedom
        return Noise(variance, variance**2 / denominator if denominator else np.inf)

    def at_least(self, other: "Noise") -> "Noise":
        """Take the more cautious reading of two estimates of one variance."""
        return Noise(max(self.variance, other.variance), min(self.degrees_of_freedom, other.degrees_of_freedom))

    def margin(self, tail: float) -> float:
        """Give what this noise exceeds with probability `tail`, on one side."""
        return float(-stdtrit(self.degrees_of_freedom, tail) * np.sqrt(self.variance))
