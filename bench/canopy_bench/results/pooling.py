"""Runs of one method on the same labels, whether repeats or seeds, are pooled into one result."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from statistics import fmean

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import printable
from canopy_bench.results.folder import Result
from canopy_bench.results.record import Bin, Metrics
from canopy_evaluators.bins import UNKNOWN
from canopy_evaluators.intervals import RESAMPLES, Estimate, estimate
from canopy_evaluators.sums import BlockSums

_BIN_DIGITS = 9


def pooled(results: Sequence[Result], resamples: int = RESAMPLES) -> Result:
    """Pool the repeats of a result, which are given in order. The record is the first one's, but for its scores."""
    dealt = [replace(result, sums=replace(result.sums, deals=(deal,))) for deal, result in enumerate(results)]
    return pooled_seeds(dealt, resamples) if len(results) > 1 else results[0]


def pooled_seeds(results: Sequence[Result], resamples: int = RESAMPLES) -> Result:
    """Pool results whose sums already say which repeats they hold, as the seeds of one method do."""
    first, records = results[0], [result.record for result in results]
    if len(results) == 1:
        return first
    scored = {(record.task.fingerprint, record.labels.scored, record.labels.gaps, record.levels) for record in records}
    if len(scored) > 1:
        raise InputError(
            f"The runs of '{printable(first.name)}' differ in their test labels or quantile levels, so they do not "
            "pool. Use --folds, which tests every label in each run."
        )
    sums = BlockSums.pooled([result.sums for result in results])
    estimates, bins = estimate(sums, resamples), dict(first.record.bins)
    metrics = _spanning([record.metrics for record in records]) | estimates
    # A leaderboard's record keeps too few sums to score its bins again, so those stay the first run's.
    if all(name in estimates or found.value is None for name, found in metrics.items()):
        for name in (name for name in bins if name in sums.values and sums.values[name].shape[1] > 1):
            # The last bin, of unknown values, is listed only by a run that has some.
            titles = [part.bin for part in max((record.bins.get(name, ()) for record in records), key=len)]
            bins[name] = by_bin(sums, name, titles, resamples)
    record = first.record.replaced(metrics=metrics, bins=bins, repeats=len(set(sums.deals)))
    return replace(first, record=record, sums=sums)


def by_bin(sums: BlockSums, binning: str, titles: Sequence[str], resamples: int) -> tuple[Bin, ...]:
    """Estimate the metrics of each bin. For pooled sums, a bin's labels are the mean over the deals."""
    bins = []
    for index, title in enumerate(titles):
        in_bin = sums.within(binning, index)
        count = ceil(in_bin.totals()["count"])
        if count or title != UNKNOWN:
            estimates = estimate(in_bin, resamples).items()
            metrics = {metric: Estimate(*map(_rounded, values)) for metric, values in estimates}
            bins.append(Bin(bin=title, labels=count, blocks=in_bin.blocks, metrics=metrics))
    return tuple(bins)


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.{_BIN_DIGITS}g}")


def _spanning(runs: Sequence[Metrics]) -> dict[str, Estimate]:
    """A leaderboard keeps few sums. A metric without them gets its mean, and an interval that spans every run's."""
    spanned = {}
    for name in runs[0]:
        values, lows, highs = zip(*(run.get(name, Estimate(None)) for run in runs), strict=True)
        ends = () if None in lows else (min(lows), max(highs))
        spanned[name] = Estimate(None) if None in values else Estimate(fmean(values), *ends)
    return spanned
