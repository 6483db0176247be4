"""Checks of results against their baselines."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from canopy_bench.gate.baseline import seeds_of
from canopy_bench.gate.cells import ALL, Cell, cells_of, require_bins, require_blocks, require_comparable
from canopy_bench.gate.tolerances import Tolerances
from canopy_bench.gate.verdict import Check, Outcome, Verdict
from canopy_bench.results import Result
from canopy_evaluators.bootstrap import MIN_BLOCKS
from canopy_evaluators.compare import Change, changes
from canopy_evaluators.metrics import LEAST, MOST, nominal, smooth_metrics
from canopy_evaluators.sums import BlockSums

FALSE_ALARMS = 0.05
"""The chance, at most, that the test labels' noise alone fails any of a call's checks."""


class Pair(NamedTuple):
    old: Result
    new: Result


class _Move(NamedTuple):
    """One metric in one cell, from a baseline's seeds to a result."""

    cell: Cell
    metric: str
    by_seed: np.ndarray
    change: Change
    ties: tuple[float, float] | None

    @property
    def kind(self) -> str:
        """Its field of `Tolerances`."""
        if nominal(self.metric) is None:
            return "score"
        return "coverage" if self.cell == ALL else "bin_coverage"

    @property
    def scale(self) -> float:
        """What its tolerance is a share of."""
        return max(float(self.by_seed.mean()), 1e-12) if self.kind == "score" else 1.0

    @property
    def seed_sd(self) -> float:
        return float(self.by_seed.std(ddof=1)) if len(self.by_seed) > 1 else 0.0


def compare(pairs: Sequence[Pair], tolerances: Tolerances) -> Verdict:
    for pair in pairs:
        require_comparable(pair.old, pair.new, "its baseline", "If that is meant, make a new baseline.")
        for result in pair:
            require_blocks(result)
            require_bins(result)
    moves, used = [list(_moves(pair)) for pair in pairs], tolerances.used() if pairs else {}
    checks: list[Check] = []
    for pair, of_pair in zip(pairs, moves, strict=True):
        # Bonferroni: every check of every result shares one chance of a false alarm.
        checks += _checks(pair.old, of_pair, used, FALSE_ALARMS / sum(map(len, moves)))
    return Verdict(checks, _unjudged(pairs, checks), used)


def _checks(baseline: Result, moves: Sequence[_Move], tolerances: Mapping[str, float], tail: float) -> Iterator[Check]:
    typical_sds = {
        kind: np.sqrt(np.mean([(move.seed_sd / move.scale) ** 2 for move in moves if move.kind == kind]))
        for kind in {move.kind for move in moves}
    }
    for move in moves:
        reference, value, level = float(move.by_seed.mean()), move.change.after, nominal(move.metric)
        tolerance, seeds = tolerances[move.kind] * move.scale, len(move.by_seed)
        # A few seeds may agree by chance, so no SD counts as less than that of its kind.
        sd = max(move.seed_sd, float(typical_sds[move.kind]) * move.scale)
        # A small bin's coverage differs between seeds for want of labels, however steady the training.
        excused_sd = 0 if move.cell == ALL else move.change.unpaired_noise.margin(tail)
        yield Check(
            result=baseline.name,
            where=move.cell.where(baseline.record.task.scheme.unit),
            metric=move.metric,
            reference=reference,
            value=value,
            worse_by=value - reference if level is None else abs(value - level) - abs(reference - level),
            tolerance=tolerance,
            ties=move.ties,
            noise=move.change.noise.margin(tail),
            seeds=seeds if seeds > 1 else None,
            seed_sd=move.seed_sd,
            seed_noise=sd * _sds_of_seed_noise(seeds) if seeds > 1 else 0.0,
            seeds_disagree=bool(move.seed_sd > max(tolerance, excused_sd)),
        )


def _sds_of_seed_noise(seeds: int) -> float:
    """Three SDs, and more while few seeds measure the SD poorly. docs/gate.md counts the false alarms of this.

    Student's t over all checks would ask for about 50 SDs of two seeds, and hardly any regression is that large.
    """
    return 3 + 7 / (seeds - 1)


def _moves(pair: Pair) -> Iterator[_Move]:
    old, new, seeds = cells_of(pair.old), cells_of(pair.new), seeds_of(pair.old)
    for cell in old:
        if not _enough_blocks(old.get(cell), new.get(cell)):
            continue
        # Bins of prediction and of border hold other labels for each seed, and may be empty for some.
        of_seeds = [found for seed in seeds if (found := seed.metrics.get(cell.binning, {}).get(cell.title))]
        now = {name: float(value) for name, value in smooth_metrics(new[cell].totals()).items()}
        for metric, change in changes(old[cell], new[cell]).items():
            if not cell.judges(metric):
                continue
            by_seed = np.array([found[metric] for found in of_seeds])
            ties = (now[LEAST + metric], now[MOST + metric]) if LEAST + metric in now else None
            if ties and pair.old.record.ties_unknown:
                # Its labels are the same, so ties are taken to add as much to its counts as to the result's.
                by_seed = np.clip(nominal(metric) or 0, *(by_seed + end - now[metric] for end in ties))
            yield _Move(cell, metric, by_seed, change, ties)


def _enough_blocks(old: BlockSums | None, new: BlockSums | None) -> bool:
    return old is not None and new is not None and min(old.blocks, new.blocks) >= MIN_BLOCKS


def _unjudged(pairs: Sequence[Pair], checks: Sequence[Check]) -> list[str]:
    """A line for each gap, with all the results that have it."""
    names: dict[str, list[str]] = {}
    for pair in pairs:
        gaps = list(_gaps(pair))
        noisy = [c.where for c in checks if c.result == pair.old.name and c.outcome == Outcome.NOT_JUDGED]
        if noisy:
            gaps.append(f"{'; '.join(dict.fromkeys(noisy))}, worse than the tolerance but within the labels' noise.")
        for gap in gaps:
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
