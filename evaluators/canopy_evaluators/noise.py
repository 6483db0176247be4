"""Noise is an estimated variance, with the degrees of freedom that say how well it is known."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

Numbers = np.ndarray | float


def effective_count(sizes: np.ndarray) -> float:
    """Give Kish's count of groups of these sizes: a few large groups among many small ones count as few."""
    return float(sizes.sum() ** 2 / (sizes @ sizes))


@dataclass(frozen=True)
class Noise:
    """It is the noise of one metric, or of an array of them."""

    variance: Numbers = 0.0
    degrees_of_freedom: Numbers = np.inf

    def __add__(self, other: "Noise") -> "Noise":
        """Add independent noises, with the degrees of freedom of Satterthwaite (1946)."""
        variance = self.variance + other.variance
        denominator = self.variance**2 / self.degrees_of_freedom + other.variance**2 / other.degrees_of_freedom
        with np.errstate(invalid="ignore", divide="ignore"):
            return Noise(variance, np.where(denominator > 0, np.divide(variance**2, denominator), np.inf))

    def at_least(self, other: "Noise") -> "Noise":
        """Take the more cautious reading of two estimates of one variance."""
        degrees_of_freedom = np.minimum(self.degrees_of_freedom, other.degrees_of_freedom)
        return Noise(np.maximum(self.variance, other.variance), degrees_of_freedom)

    def each(self) -> list["Noise"]:
        """Split the noise of an array of metrics into that of each."""
        return list(map(Noise, *np.broadcast_arrays(self.variance, self.degrees_of_freedom)))

    def margin(self, tail: float) -> np.ndarray:
        """Give what this noise exceeds with probability `tail`, on one side."""
        return np.asarray(-stdtrit(self.degrees_of_freedom, tail) * np.sqrt(self.variance))
