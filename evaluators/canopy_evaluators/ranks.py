"""Results are ranked so that the 95% confidence holds for the whole table at once."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import combinations

import numpy as np
from scipy.special import digamma, ndtr, polygamma

from canopy_evaluators.bootstrap import MIN_BLOCKS, RESAMPLES
from canopy_evaluators.compare import difference_noise, with_regions
from canopy_evaluators.noise import Noise
from canopy_evaluators.resampling import Resampled
from canopy_evaluators.sums import BlockSums

_CONFIDENCE = 0.95
_FEWEST_TO_POOL = 4
_WIS = "wis"


def ranks_from(beaten_by: Mapping[str, set[str]]) -> dict[str, int | None]:
    """Turn pairwise losses into ranks. A result may share its rank with one that beats it.

    Rank 1 is a model confidence set: the results that no other beats, and any with a lower WIS than one of those.
    The next rank is the same among the rest.
    """
    ranks: dict[str, int | None] = {}
    while left := [name for name in beaten_by if name not in ranks]:
        last = max(place for place, name in enumerate(left) if beaten_by[name].isdisjoint(left))
        ranks |= dict.fromkeys(left[: last + 1], len(ranks) + 1)
    return ranks


def pairwise_losses(results: Mapping[str, Sequence[BlockSums]]) -> dict[str, set[str]] | None:
    """Give each result, lowest WIS first, with those that beat it beyond noise. With too few blocks, give None."""
    if any(sums.blocks < MIN_BLOCKS for seeds in results.values() for sums in seeds):
        return None
    if len(results) < 2:
        return {name: set() for name in results}
    like = with_regions(sums for name in sorted(results) for sums in results[name])
    seeds = {
        name: [Resampled.of(sums.reduced(("count", "pinball")), RESAMPLES, like) for sums in results[name]]
        for name in results
    }
    means = {name: Resampled.combined([(1 / len(runs), run) for run in runs], [_WIS]) for name, runs in seeds.items()}
    seed_noise = _seed_noise({name: runs for name, runs in seeds.items() if len(runs) > 1})
    most_degrees = sum(len(runs) - 1 for runs in seeds.values()) or np.inf
    tail = _tail_of_a_pair(len(results))
    beaten_by = {name: set[str]() for name in sorted(means, key=lambda name: float(means[name].values[_WIS]))}
    for better, worse in combinations(beaten_by, 2):
        of_seeds = seed_noise.get(better, Noise()) + seed_noise.get(worse, Noise())
        # Pooled variances share their evidence, which must not count twice.
        of_seeds = Noise(of_seeds.variance, min(of_seeds.degrees_of_freedom, most_degrees))
        noise = difference_noise(means[better], means[worse], [_WIS])[_WIS] + of_seeds
        gap = means[worse].values[_WIS] - means[better].values[_WIS]
        if gap > noise.margin(tail) and not np.isclose(gap, 0, atol=1e-12 * means[worse].values[_WIS]):
            beaten_by[worse].add(better)
    return beaten_by


@cache
def _tail_of_a_pair(results: int) -> float:
    """Give each pair's one-sided level, from the greatest of all pairs' statistics (Tukey and Kramer)."""
    from scipy.stats import studentized_range

    return float(ndtr(-studentized_range.ppf(_CONFIDENCE, results, np.inf) / np.sqrt(2)))


def _seed_noise(seeds: Mapping[str, Sequence[Resampled]]) -> dict[str, Noise]:
    """What seeds add to the noise of each mean, beyond their differences block by block, which resampling counts."""
    spreads = {
        name: Noise(float(np.var([run.values[_WIS] for run in runs], ddof=1)), len(runs) - 1)
        for name, runs in seeds.items()
    }
    noise = {}
    for name, spread in _moderated(spreads).items():
        deviations = np.array([run.draws[_WIS] - run.values[_WIS] for run in seeds[name]])
        counted = deviations.var(axis=0, ddof=1).mean()
        noise[name] = Noise(max(spread.variance - counted, 0) / len(seeds[name]), spread.degrees_of_freedom)
    return noise


def _moderated(spreads: Mapping[str, Noise]) -> dict[str, Noise]:
    """Each variance drawn towards the others, as far as they are alike (Smyth, 2004): a few seeds alone say little."""
    varied = {name: spread for name, spread in spreads.items() if spread.variance > 0}
    if len(varied) < _FEWEST_TO_POOL:
        return dict(spreads)
    half = np.array([spread.degrees_of_freedom / 2 for spread in varied.values()])
    logs = np.log([spread.variance for spread in varied.values()]) - digamma(half) + np.log(half)
    unlike = logs.var(ddof=1) - polygamma(1, half).mean()
    # The others can lend no more degrees of freedom than they have.
    lent = 2 * (half.sum() - half.max())
    if unlike > 0:
        lent = min(lent, 2 / unlike)
    typical = np.exp(logs.mean())
    moderated = dict(spreads)
    for name, spread in varied.items():
        degrees_of_freedom = spread.degrees_of_freedom + lent
        drawn = (spread.degrees_of_freedom * spread.variance + lent * typical) / degrees_of_freedom
        # Never down: the one unsteady model in a table must not pass for as steady as the rest.
        moderated[name] = Noise(max(drawn, spread.variance), degrees_of_freedom)
    return moderated
