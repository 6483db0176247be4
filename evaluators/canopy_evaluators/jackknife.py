"""A metric's noise is what leaving out each block shows, plus its variance between runs."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import chdtri

from canopy_evaluators.metrics import smooth_metrics
from canopy_evaluators.noise import Noise, effective_count
from canopy_evaluators.sums import BlockSums


@dataclass(frozen=True)
class Jackknife:
    """This holds a result's smooth metrics, and all that their noise is read from. The last axis is the metrics."""

    names: Sequence[str]
    value: np.ndarray
    by_run: np.ndarray
    left_out: np.ndarray
    """The metrics without each unit in turn."""
    deals: np.ndarray
    """Each run's."""
    counts: np.ndarray
    """Each unit's labels."""

    @classmethod
    def of(cls, sums: BlockSums, deals: Collection[int] = ()) -> Self:
        """Keep the metrics that are defined. Their values are those of `deals`, or else of all."""
        by_unit, by_run = sums.overall(), sums.run_totals()
        metrics = smooth_metrics(sums.named(np.vstack([sums.total(deals), by_run, by_unit.sum(axis=0) - by_unit])))
        names = [name for name, values in metrics.items() if np.isfinite(values[0])]
        table = np.reshape([metrics[name] for name in names], (len(names), 1 + len(by_run) + len(by_unit))).T
        runs, left_out = np.split(table[1:], [len(by_run)])
        return cls(names, table[0], runs, left_out, np.array(sums.deals), sums.named(by_unit)["count"])

    def only(self, names: Sequence[str]) -> Self:
        columns = [self.names.index(name) for name in names]
        return replace(self.scaled(lambda values: values[..., columns]), names=names)

    def scaled(self, scale: Callable[[np.ndarray], np.ndarray]) -> Self:
        return replace(self, value=scale(self.value), by_run=scale(self.by_run), left_out=scale(self.left_out))


def noise_of(*terms: Jackknife, far_tail: bool = False) -> Noise:
    """Give the noise of a sum of results on the same blocks. A difference is a sum with one term negated.

    Each term needs labels in two blocks or more. `far_tail` is for one of many tests that share their 5%.
    """
    held = np.any([term.counts > 0 for term in terms], axis=0)
    blocks = int(held.sum())
    left_out = np.sum([term.left_out[held] for term in terms], axis=0)
    # A few blocks that hold most of the variance say as little of it as a few blocks alone. A block's part in it grows
    # as its size if labels are independent, and as the square if they err alike.
    effective = min(effective_count(term.counts**1.5) for term in terms)
    of_blocks = Noise(_variance(left_out) * (blocks - 1) ** 2 / blocks, max(effective - 1, 1))
    of_runs = _between_runs(terms)
    if of_runs is None:
        return of_blocks
    noise, freedom = of_blocks + of_runs, of_runs.degrees_of_freedom
    if far_tail:
        # A few runs that agree by chance would get the blocks' many degrees of freedom, and of many tests some do.
        # So those are taken with the runs' variance at its upper 90% bound.
        with np.errstate(invalid="ignore"):
            at_most = Noise(np.nan_to_num(of_runs.variance * freedom / chdtri(freedom, 0.9)), freedom)
        return noise.at_least(Noise(0, (of_blocks + at_most).degrees_of_freedom))
    return noise


def _between_runs(terms: Sequence[Jackknife]) -> Noise | None:
    deals = sorted(set.intersection(*(set(term.deals) for term in terms)))
    if len(deals) > 1:
        by_deal = np.array([sum(term.by_run[term.deals == deal].mean(axis=0) for term in terms) for deal in deals])
        return Noise(_variance(by_deal) / len(deals), len(deals) - 1)
    # With one deal there are no deals to pair, so each term brings the spread of its own runs.
    spreads = [
        Noise(_variance(term.by_run) / np.count_nonzero(term.deals == deals[0]), len(term.deals) - 1)
        for term in terms
        if len(term.deals) > 1
    ]
    return sum(spreads, Noise()) if spreads else None


def _variance(rows: np.ndarray) -> np.ndarray:
    """Equal rows give exactly 0, whatever the rounding of their mean."""
    with np.errstate(invalid="ignore"):
        return np.asarray((rows - rows[0]).var(axis=0, ddof=1))
