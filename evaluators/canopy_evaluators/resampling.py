"""A metric's noise comes from sampling blocks, from correlation between them, and from a recalibration."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from canopy_evaluators.correlation import noise_of_totals
from canopy_evaluators.metrics import smooth_metrics
from canopy_evaluators.noise import Noise
from canopy_evaluators.sums import BlockSums, Sums

_NUDGE = 1e-3


@dataclass(frozen=True)
class Residuals:
    """Residuals are each region's part in each metric's error, to first order."""

    parts: Sums
    counts: np.ndarray
    layout: np.ndarray

    @classmethod
    def of(cls, sums: BlockSums, like: BlockSums) -> Self | None:
        by_region = sums.by_region(like)
        if by_region is None or like.layout is None:
            return None
        total = by_region.sum(axis=0)
        values, nudged = smooth_metrics(sums.named(total)), smooth_metrics(sums.named(total + _NUDGE * by_region))
        parts = {name: (nudged[name] - value) / _NUDGE for name, value in values.items()}
        return cls(parts, sums.named(by_region)["count"], like.layout)


@dataclass(frozen=True)
class Resampled:
    """This holds smooth metrics and all that their noise is read from. Each part is linear, so results combine."""

    values: Sums
    draws: Sums
    """The metrics of each resample of the blocks."""
    shifts: Sums
    """What the sampling error of the calibration labels adds to each draw."""
    residuals: Residuals | None
    blocks: int

    @classmethod
    def of(cls, sums: BlockSums, resamples: int, like: BlockSums | None = None) -> Self:
        """Equal numbers of units get equal resamples, so results pair up. `like` lends its regions."""
        by_unit = sums.overall()
        values = smooth_metrics(sums.named(by_unit.sum(axis=0)))
        draws = smooth_metrics(sums.named(_weights(len(by_unit), resamples) @ by_unit))
        # Resamples are independent of each other, so the same draws in another order are a second set.
        second = {name: np.roll(drawn, 1) for name, drawn in draws.items()}
        shifts = sums.calibration.shifts(values, second) if sums.calibration.variance else {}
        shifts = {name: shifts.get(name, np.zeros(resamples)) for name in values}
        return cls(values, draws, shifts, Residuals.of(sums, like or sums), sums.blocks)

    @classmethod
    def combined(cls, terms: Sequence[tuple[float, Self]], names: Sequence[str]) -> Self:
        """Form a weighted sum, such as a difference or a mean over seeds. It has residuals if every term has."""
        weights, results = [weight for weight, _ in terms], [result for _, result in terms]

        def added(parts: Sequence[Sums]) -> Sums:
            return {name: np.array(weights) @ np.array([part[name] for part in parts]) for name in names}

        known = [result.residuals for result in results if result.residuals]
        residuals = None
        if len(known) == len(results):
            counts = np.mean([each.counts for each in known], axis=0)
            residuals = Residuals(added([each.parts for each in known]), counts, known[0].layout)
        return cls(
            values=added([result.values for result in results]),
            draws=added([result.draws for result in results]),
            shifts=added([result.shifts for result in results]),
            residuals=residuals,
            blocks=min(result.blocks for result in results),
        )

    def block_noise(self, name: str) -> Noise:
        """Give the noise as if blocks were independent."""
        return Noise.of_draws(self.draws[name], self.blocks)

    def calibration_noise(self, name: str) -> Noise:
        return Noise.of_draws(self.shifts[name], self.blocks)

    def label_noise(self, names: Sequence[str]) -> dict[str, Noise]:
        """Give the test labels' noise. Correlation between neighbours may add to it, and never takes from it."""
        noise = {name: self.block_noise(name) for name in names}
        if self.residuals is None:
            return noise
        parts = np.column_stack([self.residuals.parts[name] for name in names])
        correlated = noise_of_totals(parts, self.residuals.counts, self.residuals.layout)
        return {name: noise[name].at_least(found) for name, found in zip(names, correlated, strict=True)}


@lru_cache(maxsize=2)
def _weights(units: int, resamples: int) -> np.ndarray:
    # RandomState's stream is frozen, so stored results keep their intervals and ranks on any NumPy.
    return np.random.RandomState(0).multinomial(units, np.full(units, 1 / units), resamples).astype(np.float64)
