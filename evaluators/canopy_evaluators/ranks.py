"""Results are ranked so that the 95% confidence holds for the whole table at once."""

from collections.abc import Mapping
from itertools import combinations

from canopy_evaluators.compare import log_ratio
from canopy_evaluators.intervals import MIN_BLOCKS
from canopy_evaluators.metrics import smooth_metrics
from canopy_evaluators.sums import BlockSums

_ROUNDING = 1e-12


def pairwise_losses(results: Mapping[str, BlockSums], metric: str = "wis") -> dict[str, set[str]] | None:
    """Give each result, lowest score first, with those that beat it beyond noise.

    Each of the k (k - 1) one-sided tests is at 0.05 / (k (k - 1)). With too few blocks, or sums that lack the
    metric, give None.
    """
    scores = {name: smooth_metrics(sums.totals()) for name, sums in results.items()}
    if any(sums.blocks < MIN_BLOCKS or metric not in scores[name] for name, sums in results.items()):
        return None
    beaten_by = {name: set[str]() for name in sorted(results, key=lambda name: float(scores[name][metric]))}
    pairs = list(combinations(beaten_by, 2))
    for first, second in pairs:
        _, low, high = log_ratio(results[first], results[second], metric, tests=len(pairs))
        if high is not None and high < -_ROUNDING:
            beaten_by[second].add(first)
        if low is not None and low > _ROUNDING:
            beaten_by[first].add(second)
    return beaten_by


def ranks_from(beaten_by: Mapping[str, set[str]]) -> dict[str, int | None]:
    """A rank is 1 plus the number of results that beat this one."""
    return {name: 1 + len(better) for name, better in beaten_by.items()}
