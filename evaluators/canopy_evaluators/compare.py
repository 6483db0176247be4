"""Results on the same labels are compared and ranked block by block and deal by deal, on the deals that they share."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from canopy_evaluators.intervals import MIN_BLOCKS, TAIL, Estimate, safe_log
from canopy_evaluators.jackknife import Jackknife, noise_of
from canopy_evaluators.metrics import LEAST, MOST, nearest_to_nominal, nominal, smooth_metrics
from canopy_evaluators.noise import Noise
from canopy_evaluators.statistics import SLACK
from canopy_evaluators.sums import BlockSums

_ROUNDING = 1e-12


class Change(NamedTuple):
    before: float
    after: float
    """Both allow for ties."""
    noise: Noise
    unpaired_noise: Noise
    """The noise of the later value by itself."""


def shared_deals(first: BlockSums, second: BlockSums) -> set[int]:
    return set(first.deals) & set(second.deals)


def log_ratio(first: BlockSums, second: BlockSums, metric: str = "wis", tests: int = 1) -> Estimate:
    """Estimate the logarithm of a `ratio`. The 95% holds for so many `tests` at once (Bonferroni)."""
    both = [Jackknife.of(sums, shared_deals(first, second)) for sums in (first, second)]
    if any(metric not in result.names for result in both):
        return Estimate(None)
    above, below = (result.only([metric]).scaled(safe_log) for result in both)
    gap = (above.value - below.value).item()
    if min(first.blocks, second.blocks) < MIN_BLOCKS:
        return Estimate(gap)
    margin = noise_of(above, below.scaled(np.negative), far_tail=tests > 1).margin(TAIL / tests).item()
    return Estimate.of(gap, gap - margin, gap + margin)


def ratio(first: BlockSums, second: BlockSums, metric: str = "wis", tests: int = 1) -> Estimate:
    """Estimate the first's score or width over the second's. There is no value if the second's is 0."""
    if not smooth_metrics(second.totals(shared_deals(first, second))).get(metric, 0) > 0:
        return Estimate(None)
    return _exponential(log_ratio(first, second, metric, tests))


def pairwise_losses(results: Mapping[str, BlockSums], metric: str = "wis") -> dict[str, set[str]] | None:
    """Give each result, lowest score first, with those that beat it beyond noise.

    Each of the k (k - 1) one-sided tests is at 0.05 / (k (k - 1)), so that the 95% holds for the whole table at once.
    With too few blocks, or sums that lack the metric, give None.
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


def across_tasks(ratios: Sequence[float], tests: int = 1) -> Estimate:
    """Give the geometric mean of one ratio a task, with a t interval for its mean over all tasks like these."""
    logs = safe_log(np.array(ratios))
    if len(logs) < 2:
        return Estimate(ratios[0] if len(logs) else None)
    margin = Noise(logs.var(ddof=1) / len(logs), len(logs) - 1).margin(TAIL / tests)
    return _exponential(Estimate.of(logs.mean(), logs.mean() - margin, logs.mean() + margin))


def changes(before: BlockSums, after: BlockSums) -> dict[str, Change]:
    """Compare each smooth metric that both results have. Both need labels in two blocks or more."""
    slack = [name for name in before.statistics + after.statistics if name.startswith(SLACK)]
    old, new = (Jackknife.of(sums.including(slack), shared_deals(before, after)) for sums in (before, after))
    names = [name for name in old.names if name in new.names]
    old, new = old.only(names), new.only(names)
    paired, alone = (
        dict(zip(names, noise.each(), strict=True)) for noise in (noise_of(new, old.scaled(np.negative)), noise_of(new))
    )
    values = [dict(zip(names, result.value, strict=True)) for result in (old, new)]
    found = {}
    for name in (name for name in names if not name.startswith((LEAST, MOST))):
        was, now = (float(nearest_to_nominal(of_result, name)) for of_result in values)
        level, noise, unpaired = nominal(name), _of_range(paired, name), _of_range(alone, name)
        if level is not None and (was - level) * (now - level) < 0:
            # Across nominal, pairing cannot cancel the labels' sampling error: it decides which side looks further.
            noise = noise.at_least(unpaired)
        if np.isfinite(noise.variance + unpaired.variance):
            found[name] = Change(was, now, noise, unpaired)
    return found


def _exponential(logs: Estimate) -> Estimate:
    if logs.value is None:
        return logs
    with np.errstate(over="ignore"):
        return Estimate.of(*np.exp(np.array(logs, float)))


def _of_range(noise: Mapping[str, Noise], name: str) -> Noise:
    """Where labels tie, a coverage has the noise of the noisier end of their range."""
    return noise[LEAST + name].at_least(noise[MOST + name]) if LEAST + name in noise else noise[name]
