"""Paired comparisons: two results on the same labels, under the same resamples."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from canopy_evaluators.bootstrap import MIN_BLOCKS, Resampled, critical_value
from canopy_evaluators.metrics import nominal


class Change(NamedTuple):
    before: float
    after: float
    worse_by: float
    """In the metric's own unit; for a coverage, the growth of its distance from nominal."""
    standard_error: float


def change(metric: str, before: Resampled, after: Resampled) -> Change:
    old, new = float(before.values[metric]), float(after.values[metric])
    error = float(np.nanstd(after.draws[metric] - before.draws[metric]))
    level = nominal(metric)
    if level is None:
        return Change(old, new, new - old, error)
    if (old - level) * (new - level) < 0:
        # Across nominal, pairing cannot cancel the labels' luck: it decides which side looks further.
        error = max(error, float(np.nanstd(after.draws[metric])))
    return Change(old, new, abs(new - level) - abs(old - level), error)


def shared_ranks(results: Mapping[str, Sequence[Resampled]], metric: str = "wis") -> dict[str, int | None]:
    """Ranks by the mean over seeds, best first. None with too few blocks to judge.

    A result shares the rank of the best result of its group unless it is worse by more than noise at
    95%: that of the blocks, paired, and that of the seeds where there are several.
    """
    values = {name: np.array([seed.values[metric] for seed in seeds]) for name, seeds in results.items()}
    order = sorted(results, key=lambda name: (values[name].mean(), name))
    blocks = min((seed.blocks for seeds in results.values() for seed in seeds), default=0)
    if blocks < MIN_BLOCKS:
        return dict.fromkeys(order)
    draws = {name: np.mean([seed.draws[metric] for seed in seeds], axis=0) for name, seeds in results.items()}
    seed_variance = {name: v.var(ddof=1) / len(v) if len(v) > 1 else 0.0 for name, v in values.items()}
    ranks: dict[str, int | None] = {}
    leader, rank = order[0], 1
    for place, name in enumerate(order, start=1):
        variance = np.nanvar(draws[name] - draws[leader]) + seed_variance[name] + seed_variance[leader]
        if values[name].mean() - values[leader].mean() > critical_value(0.025, blocks) * np.sqrt(variance):
            leader, rank = name, place
        ranks[name] = rank
    return ranks
