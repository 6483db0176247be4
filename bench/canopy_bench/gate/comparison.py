"""Checks of results against their baselines."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from canopy_bench.gate.baseline import seeds_of
from canopy_bench.gate.cells import ALL, cells_of, require_bins, require_blocks, require_comparable
from canopy_bench.gate.tolerances import Series, Tolerances, tolerances_of
from canopy_bench.gate.verdict import FALSE_ALARMS, Check, Verdict
from canopy_bench.results import Result
from canopy_evaluators.bootstrap import MIN_BLOCKS
from canopy_evaluators.compare import changes
from canopy_evaluators.metrics import nominal
from canopy_evaluators.noise import Noise
from canopy_evaluators.sums import BlockSums


class Pair(NamedTuple):
    old: Result
    new: Result


class _Move(NamedTuple):
    result: str
    where: str
    before: Series
    after: float
    noise: Noise


def compare(pairs: Sequence[Pair], given: Tolerances) -> Verdict:
    for pair in pairs:
        require_comparable(pair.old, pair.new, "its baseline", "If that is meant, make a new baseline.")
        for result in pair:
            require_blocks(result)
            require_bins(result)
    moves = [move for pair in pairs for move in _moves(pair)]
    checks = []
    for move, tolerance in zip(moves, tolerances_of([move.before for move in moves], given), strict=True):
        metric, reference = move.before.metric, float(move.before.values.mean())
        level = nominal(metric)
        worse_by = move.after - reference if level is None else abs(move.after - level) - abs(reference - level)
        # Bonferroni: every check of every result shares one chance of a false alarm.
        noise = move.noise.margin(FALSE_ALARMS / len(moves))
        checks.append(
            Check(
                move.result, move.where, metric, reference, move.after, worse_by, tolerance.size, noise, tolerance.seeds
            )
        )
    return Verdict(checks, _unjudged(pairs))


def _moves(pair: Pair) -> Iterator[_Move]:
    old, new, seeds = cells_of(pair.old), cells_of(pair.new), seeds_of(pair.old)
    for cell in old:
        if not _enough_blocks(old.get(cell), new.get(cell)):
            continue
        where, labels = cell.where(pair.old.record.task.scheme.unit), float(old[cell].totals()["count"])
        # Bins of prediction and of border hold other labels for each seed, and may be empty for some.
        by_seed = [found for seed in seeds if (found := seed.metrics.get(cell.binning, {}).get(cell.title))]
        for metric, change in changes(old[cell], new[cell]).items():
            if cell.judges(metric):
                series = Series(cell, metric, np.array([found[metric] for found in by_seed]), labels)
                yield _Move(pair.old.name, where, series, change.after, change.noise)


def _enough_blocks(old: BlockSums | None, new: BlockSums | None) -> bool:
    return old is not None and new is not None and min(old.blocks, new.blocks) >= MIN_BLOCKS


def _unjudged(pairs: Sequence[Pair]) -> list[str]:
    """A line for each gap, with all the results that have it."""
    names: dict[str, list[str]] = {}
    for pair in pairs:
        for gap in _gaps(pair):
            names.setdefault(gap, []).append(pair.old.name)
    return [f"{', '.join(results)}: {gap}" for gap, results in names.items()]


def _gaps(pair: Pair) -> Iterator[str]:
    old, new, scheme = cells_of(pair.old), cells_of(pair.new), pair.old.record.task.scheme
    in_old, in_new = ({cell.binning for cell in cells} for cells in (old, new))
    if 0.5 not in pair.old.record.levels:
        yield "MAE and bins of prediction, since there is no median."
    for binnings, reason in (
        (in_new - in_old, "which the baseline does not hold. Make it again with `bench baseline`"),
        (in_old - in_new, "which the baseline holds and the result does not"),
        ({"slope", "border", *scheme.columns} - in_old - in_new, "which no label has a value of"),
    ):
        if binnings:
            yield f"bins of {', '.join(sorted(binnings))}, {reason}."
    shared = [cell for cell in old | new if cell != ALL and cell.binning in in_old & in_new]
    if thin := [cell for cell in shared if not _enough_blocks(old.get(cell), new.get(cell))]:
        yield f"{'; '.join(cell.where(scheme.unit) for cell in thin)}, with labels in under {MIN_BLOCKS} blocks."
