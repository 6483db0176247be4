"""These checks compare results with their baselines, allowing for the noise of labels and seeds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.gate.baseline import ALL, Group, groups_of, require_blocks, require_comparable, require_sums, seeds_of
from canopy_bench.gate.verdict import Check, Outcome, Verdict
from canopy_bench.results import Result
from canopy_evaluators.compare import Change, changes, shared_deals
from canopy_evaluators.intervals import MIN_BLOCKS
from canopy_evaluators.metrics import LEAST, MOST, nominal, smooth_metrics

DEFAULT_TOLERANCES = {"coverage": 0.02, "bin_coverage": 0.05, "score": 0.03}
FALSE_ALARMS = 0.05
"""The chance, at most, that the test labels' noise alone fails any of a call's checks."""


@dataclass(frozen=True)
class Tolerances:
    """Tolerances say how much worse than its baseline a result may be, as in `Tolerances(coverage=0.03)`.

    Args:
        coverage: How much further from nominal an EC or a PICP may be, over all labels. The default is 0.02.
        bin_coverage: The same within a bin. The default is 0.05.
        score: How much WIS and MAE may grow, as a share of the baseline's. The default is 0.03.
    """

    coverage: float | None = None
    bin_coverage: float | None = None
    score: float | None = None

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value is not None and not 0 <= value < 1:
                raise InputError(f"The {name} tolerance must be at least 0 and under 1, not {value}: 3% is 0.03.")


class _Move(NamedTuple):
    """A move is the change of one metric in one group of labels, from a baseline's seeds to a result."""

    group: Group
    metric: str
    by_seed: np.ndarray
    change: Change
    ties: tuple[float, float] | None

    @property
    def kind(self) -> str:
        """Name the field of `Tolerances` that applies."""
        if nominal(self.metric) is None:
            return "score"
        return "coverage" if self.group == ALL else "bin_coverage"

    @property
    def scale(self) -> float:
        """A score's tolerance is a share of its value, and a coverage's is absolute."""
        return max(float(self.by_seed.mean()), 1e-12) if self.kind == "score" else 1.0

    @property
    def seed_sd(self) -> float:
        return float(self.by_seed.std(ddof=1)) if len(self.by_seed) > 1 else 0.0


class _Comparison:
    """A comparison judges one result against its baseline, in the groups that have enough blocks in both."""

    def __init__(self, baseline: Result, result: Result) -> None:
        require_comparable(baseline, result, "its baseline", "If that is meant, make a new baseline.")
        for each in (baseline, result):
            require_blocks(each)
            require_sums(each)
        self.baseline, self.scheme = baseline, baseline.record.task.scheme
        self.old, self.new = groups_of(baseline), groups_of(result)
        in_both = [group for group in self.old if group in self.new]
        self.judged = [group for group in in_both if min(self.old[group].blocks, self.new[group].blocks) >= MIN_BLOCKS]
        self.moves = list(self._moves())

    def checks(self, tolerances: Mapping[str, float], tail: float) -> Iterator[Check]:
        typical_sds = {
            kind: np.sqrt(np.mean([(move.seed_sd / move.scale) ** 2 for move in self.moves if move.kind == kind]))
            for kind in {move.kind for move in self.moves}
        }
        for move in self.moves:
            reference, value, level = float(move.by_seed.mean()), move.change.after, nominal(move.metric)
            tolerance, seeds = tolerances[move.kind] * move.scale, len(move.by_seed)
            # A few seeds may agree by chance, so no SD counts as less than that of its kind.
            sd = max(move.seed_sd, float(typical_sds[move.kind]) * move.scale)
            # A small bin has so few labels that its coverage differs between seeds, however steady the training.
            excused_sd = 0 if move.group == ALL else float(move.change.unpaired_noise.margin(tail))
            yield Check(
                result=self.baseline.name,
                where=move.group.where(self.scheme.unit),
                metric=move.metric,
                reference=reference,
                value=value,
                worse_by=value - reference if level is None else abs(value - level) - abs(reference - level),
                tolerance=tolerance,
                ties=move.ties,
                noise=float(move.change.noise.margin(tail)),
                seeds=seeds if seeds > 1 else None,
                seed_sd=move.seed_sd,
                # Three SDs, and more while few seeds measure the SD poorly; docs/gate.md counts the false alarms.
                # Student's t would ask for about 50 SDs of two seeds, and hardly any regression is that large.
                seed_noise=sd * (3 + 7 / (seeds - 1)) if seeds > 1 else 0.0,
                seeds_disagree=bool(move.seed_sd > max(tolerance, excused_sd)),
            )

    def unjudged(self, checks: Sequence[Check]) -> Iterator[str]:
        """Say what could not be judged, and why."""
        in_old, in_new = ({group.binning for group in groups} for groups in (self.old, self.new))
        if len(set(self.new[ALL].deals)) > (repeats := self.baseline.record.repeats):
            yield f"repeats after the first {repeats}, which the baseline does not hold."
        if 0.5 not in self.baseline.record.levels:
            yield "MAE and bins of prediction, since there is no median."
        for binnings, reason in (
            (in_new - in_old, "which the baseline does not hold. Make it again with `bench baseline`"),
            (in_old - in_new, "which the baseline holds and the result does not"),
            ({"slope", "border", *self.scheme.columns} - in_old - in_new, "which no label has a value of"),
        ):
            if binnings:
                yield f"bins of {', '.join(sorted(binnings))}, {reason}."
        shared = [group for group in self.old | self.new if group.binning in in_old & in_new]
        if small := [group.where(self.scheme.unit) for group in shared if group not in self.judged]:
            yield f"{'; '.join(small)}, with labels in under {MIN_BLOCKS} blocks."
        if noisy := dict.fromkeys(check.where for check in checks if check.outcome == Outcome.NOT_JUDGED):
            yield f"{'; '.join(noisy)}, worse than the tolerance but within the labels' noise."

    def _moves(self) -> Iterator[_Move]:
        seeds, deals = seeds_of(self.baseline), shared_deals(self.baseline.sums, self.new[ALL])
        for group in self.judged:
            # Bins of prediction and of border hold other labels for each seed, and may be empty for some.
            of_seeds = [found for seed in seeds if (found := seed.metrics.get(group.binning, {}).get(group.title))]
            now = {name: float(value) for name, value in smooth_metrics(self.new[group].totals(deals)).items()}
            for metric, change in changes(self.old[group], self.new[group]).items():
                if not group.judges(metric):
                    continue
                by_seed = np.array([found[metric] for found in of_seeds])
                if len(deals) < len(set(self.baseline.sums.deals)):
                    # The seeds' metrics pool more deals than the result has, so they move as the first seed's does.
                    by_seed += change.before - by_seed[0]
                ties = (now[LEAST + metric], now[MOST + metric]) if LEAST + metric in now else None
                if ties and self.baseline.record.ties_unknown:
                    # Its labels are the same, so ties are taken to add as much to its counts as to the result's.
                    least, most = (by_seed + end - now[metric] for end in ties)
                    by_seed = np.clip(nominal(metric) or 0.0, least, most)
                yield _Move(group, metric, by_seed, change, ties)


def compare(pairs: Sequence[tuple[Result, Result]], tolerances: Tolerances) -> Verdict:
    """Judge each pair of a baseline and a result."""
    comparisons = [_Comparison(*pair) for pair in pairs]
    used = DEFAULT_TOLERANCES | {name: size for name, size in asdict(tolerances).items() if size is not None}
    checks: list[Check] = []
    names: dict[str, list[str]] = {}
    for comparison in comparisons:
        # Bonferroni: every check of every result shares one chance of a false alarm.
        found = list(comparison.checks(used, FALSE_ALARMS / sum(len(each.moves) for each in comparisons)))
        checks += found
        for reason in comparison.unjudged(found):
            names.setdefault(reason, []).append(comparison.baseline.name)
    unjudged = [f"{', '.join(results)}: {reason}" for reason, results in names.items()]
    return Verdict(checks, unjudged, used if pairs else {})
