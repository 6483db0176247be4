"""Checks of results against a baseline and against absolute limits."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from canopy_bench.core.errors import InputError, did_you_mean
from canopy_bench.core.text import printable
from canopy_bench.results import Result
from canopy_evaluators.bins import PREDICTED, Binning
from canopy_evaluators.bootstrap import MIN_BLOCKS
from canopy_evaluators.compare import Change, changes
from canopy_evaluators.metrics import nominal

FALSE_ALARMS = 0.05
"""The chance, at most, that noise alone fails any of a call's checks."""
OVERALL = "all labels"
_SCORES = ("wis", "mae")


@dataclass(frozen=True)
class Tolerances:
    coverage: float = 0.03
    """How much further from nominal an EC or a PICP may be, over all labels."""
    bin_coverage: float = 0.12
    """The same within a bin of prediction."""
    score: float = 0.05
    """How much WIS and MAE may grow, as a share of the baseline's."""

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not 0 <= value < 1:
                raise InputError(f"The {name} tolerance must be at least 0 and under 1, not {value}: 3% is 0.03.")


@dataclass(frozen=True)
class Limits:
    within: Mapping[str, float] = field(default_factory=dict)
    """For a coverage, its greatest distance from nominal."""
    at_most: Mapping[str, float] = field(default_factory=dict)
    at_least: Mapping[str, float] = field(default_factory=dict)


class Check(NamedTuple):
    result: str
    where: str
    metric: str
    reference: float
    """The baseline's value, or the limit's."""
    value: float
    worse_by: float
    tolerance: float
    noise: float | None
    """None for an absolute limit."""

    @property
    def failed(self) -> bool:
        return self.worse_by > max(self.tolerance, self.noise or 0) + 1e-12


@dataclass(frozen=True)
class Verdict:
    checks: list[Check]
    unjudged: list[str]

    @property
    def passed(self) -> bool:
        return not any(check.failed for check in self.checks)


class _Move(NamedTuple):
    result: str
    where: str
    metric: str
    change: Change
    tolerance: float


def run_checks(
    results: Sequence[Result],
    baseline: Sequence[Result] | None,
    limits: Limits,
    tolerances: Tolerances,
    only: Sequence[str] = (),
) -> Verdict:
    """Whatever cannot be judged as a whole is an InputError, never a pass."""
    by_name = {result.name: result for result in results}
    for name in only:
        for where, known in (("results", results), ("baseline", baseline or results)):
            if name not in (names := [result.name for result in known]):
                raise InputError(f"There is no '{printable(name)}' in the {where}.{did_you_mean(name, names)}")
    moves: list[_Move] = []
    unjudged: list[str] = []
    for old in baseline or ():
        if not only or old.name in only:
            moves += _moves(old, _counterpart(old, by_name), tolerances, unjudged)
    # Bonferroni: every check of every result shares one chance of a false alarm.
    checks = [
        Check(name, where, metric, *moved[:3], tolerance, moved.noise.margin(FALSE_ALARMS / len(moves)))
        for name, where, metric, moved, tolerance in moves
    ]
    for result in results:
        if result.name in only or not (only or result.record.model.automatic):
            checks += _limit_checks(result, limits, gaps_accepted=result.name in [old.name for old in baseline or ()])
    if not checks:
        raise InputError("There is nothing to check. Give --baseline, or a limit such as --within picp_0.8=0.03.")
    if baseline is not None and not only:
        new = {result.name for result in results if not result.record.model.reference} - {old.name for old in baseline}
        unjudged += [f"{name} is not in the baseline." for name in sorted(new)]
    return Verdict(checks, unjudged)


def _counterpart(old: Result, results: Mapping[str, Result]) -> Result:
    name, new = printable(old.name), results.get(old.name)
    if new is None:
        raise InputError(f"The baseline has '{name}', and the results do not. Run it, or choose with --only.")
    if new.fingerprint != old.fingerprint:
        raise InputError(
            f"'{name}' is of a different task than its baseline: the test labels, split, levels or bins differ "
            f"(fingerprint {new.fingerprint[:8]}, not {old.fingerprint[:8]}). Make a new baseline for this task."
        )
    if new.record.levels != old.record.levels:
        raise InputError(f"'{name}' has other quantile levels than its baseline, so the two do not compare.")
    if new.record.labels.gaps != old.record.labels.gaps:
        scored = [result.record.labels.scored for result in (new, old)]
        raise InputError(
            f"'{name}' has predictions for other labels than its baseline ({scored[0]:,} against {scored[1]:,}). "
            "Fill the gaps, or make a new baseline."
        )
    for result in (old, new):
        _require_blocks(result)
        if result.sums.values[PREDICTED].shape[1] == 1:
            raise InputError(f"'{name}' is a leaderboard record, which has no bins. Use `bench baseline`.")
    return new


def _require_blocks(result: Result) -> None:
    blocks = result.sums.blocks
    if blocks < MIN_BLOCKS:
        raise InputError(
            f"'{printable(result.name)}' has {blocks} block(s), too few to judge: the gate needs {MIN_BLOCKS}. "
            "Use more test labels, smaller blocks or --folds; for a table, give --block or coordinates."
        )


def _moves(old: Result, new: Result, tolerances: Tolerances, unjudged: list[str]) -> Iterator[_Move]:
    scheme = old.record.task.scheme
    if 0.5 not in old.record.levels:
        unjudged.append(f"{old.name} has no median, so it has no bins of prediction and no MAE.")
    cells = {OVERALL: (old.sums, new.sums)}
    for index, title in enumerate(Binning(PREDICTED, scheme.edges).titles[:-1]):
        in_bin = (old.sums.within(PREDICTED, index), new.sums.within(PREDICTED, index))
        cells[f"predicted {title} ({scheme.unit})"] = in_bin
    for where, (before, after) in cells.items():
        blocks = min(before.blocks, after.blocks)
        if blocks < MIN_BLOCKS:
            if before.blocks or after.blocks:
                unjudged.append(f"{old.name}, {where}: labels in {blocks} block(s), under {MIN_BLOCKS}.")
            continue
        for metric, change in changes(before, after).items():
            if nominal(metric) is not None:
                tolerance = tolerances.coverage if where == OVERALL else tolerances.bin_coverage
            elif metric in _SCORES and where == OVERALL:
                tolerance = tolerances.score * change.before
            else:
                continue
            yield _Move(old.name, where, metric, change, tolerance)


def _limit_checks(result: Result, limits: Limits, gaps_accepted: bool) -> Iterator[Check]:
    measured = {name: value for name, (value, _, _) in result.metrics.items() if value is not None}
    for kind, bounds in asdict(limits).items():
        for metric, bound in bounds.items():
            _require_blocks(result)
            if (missing := result.record.labels.unpredicted) and not gaps_accepted:
                raise InputError(
                    f"'{printable(result.name)}' has no prediction for {missing:,} labels, which could be its hardest. "
                    "Predict them, leave those labels out, or give a --baseline that has the same gaps."
                )
            if metric not in measured:
                hint = "Choose results with --only." if metric in result.metrics else did_you_mean(metric, measured)
                raise InputError(f"'{printable(result.name)}' has no metric '{metric}'. {hint.strip()}")
            value, level = measured[metric], nominal(metric)
            if not math.isfinite(bound) or (kind == "within" and (level is None or not 0 <= bound < 1)):
                raise InputError(
                    f"{metric}={bound} is no limit. --within takes an EC or a PICP and a distance under 1, "
                    "as in picp_0.8=0.03; --at-most and --at-least take any metric."
                )
            if kind == "within" and level is not None:
                yield Check(result.name, OVERALL, metric, level, value, abs(value - level), bound, None)
            else:
                beyond = value - bound if kind == "at_most" else bound - value
                yield Check(result.name, OVERALL, metric, bound, value, beyond, 0.0, None)
