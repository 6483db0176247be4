"""The gate judges results against their baseline, and against absolute limits."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field

from canopy_bench.core.errors import InputError, did_you_mean
from canopy_bench.core.text import printable
from canopy_bench.gate.baseline import Group, require_blocks
from canopy_bench.gate.comparison import Tolerances, compare
from canopy_bench.gate.verdict import OVERALL, Check, Verdict
from canopy_bench.results import Result
from canopy_evaluators.bins import LABEL, UNKNOWN
from canopy_evaluators.intervals import MIN_BLOCKS, allowing_for_ties, tie_range
from canopy_evaluators.metrics import nominal

__all__ = ["Limits", "Tolerances", "run_checks"]


@dataclass(frozen=True)
class Limits:
    """Limits bound metrics by name. `within` bounds a coverage's distance from nominal."""

    within: Mapping[str, float] = field(default_factory=dict)
    at_most: Mapping[str, float] = field(default_factory=dict)
    at_least: Mapping[str, float] = field(default_factory=dict)


def run_checks(
    results: Sequence[Result],
    baseline: Sequence[Result] | None,
    limits: Limits,
    tolerances: Tolerances,
    only: Sequence[str] = (),
) -> Verdict:
    """Judge the results. If any cannot be judged at all, raise an InputError, so that it never passes."""
    new = named(results, only, "the results")
    old = named(baseline, only, "the baseline") if baseline else {}
    if missing := [name for name in old if name not in new]:
        raise InputError(
            f"The baseline has '{printable(missing[0])}', and the results do not. Run it, or choose with --only."
        )
    compared = compare([(old[name], new[name]) for name in old], tolerances)
    checks, unjudged = list(compared.checks), list(compared.unjudged)
    for name, result in new.items():
        asked_for = bool(only) or not result.record.model.automatic
        if limits != Limits() and asked_for:
            checks += _limit_checks(result, limits, gaps_accepted=name in old)
            if name not in old:
                unjudged.append(_unjudged_bins(result, limits))
        elif name not in old and not result.record.model.reference:
            reason = "it is not in the baseline" if asked_for else "the run added it unasked"
            unjudged.append(f"{name}: {reason}.")
    if not checks:
        raise InputError("There is nothing to check. Give --baseline, or a limit such as --within picp_0.8=0.03.")
    return Verdict(checks, unjudged, compared.tolerances)


def named(results: Sequence[Result], only: Sequence[str], where: str) -> dict[str, Result]:
    """Give the results that `only` names, or all if it is empty, by name."""
    by_name = {result.name: result for result in results}
    if unknown := [name for name in only if name not in by_name]:
        raise InputError(f"There is no '{printable(unknown[0])}' in {where}.{did_you_mean(unknown[0], by_name)}")
    return {name: by_name[name] for name in only} or by_name


def _limit_checks(result: Result, limits: Limits, *, gaps_accepted: bool) -> Iterator[Check]:
    require_blocks(result)
    if (missing := result.record.labels.unpredicted) and not gaps_accepted:
        raise InputError(
            f"'{printable(result.name)}' has no prediction for {missing:,} labels, which could be its hardest. "
            "Predict them, leave those labels out, or give a --baseline that has the same gaps."
        )
    for kind, bounds in asdict(limits).items():
        for metric, bound in bounds.items():
            value, level = _measured(result, metric), nominal(metric)
            if not math.isfinite(bound) or (kind == "within" and (level is None or not 0 <= bound < 1)):
                raise InputError(
                    f"{metric}={bound} is no limit. --within takes an EC or a PICP and a distance under 1, "
                    "as in picp_0.8=0.03; --at-most and --at-least take any metric."
                )
            ties = tie_range(result.metrics, metric)
            least, most = ties or (value, value)
            if kind == "within" and level is not None:
                yield Check(result.name, OVERALL, metric, level, value, abs(value - level), bound, ties)
            elif kind == "at_most":
                yield Check(result.name, OVERALL, metric, bound, least, least - bound, 0.0, ties)
            else:
                yield Check(result.name, OVERALL, metric, bound, most, bound - most, 0.0, ties)


def _unjudged_bins(result: Result, limits: Limits) -> str:
    """Say that limits judge no bin, and name the bin that is furthest from nominal."""
    sentence = f"{result.name}: its bins, which need a baseline."
    distances = {}
    for metric in limits.within or ["picp_0.8"]:
        for binning, bins in result.record.bins.items():
            for entry in bins:
                value = allowing_for_ties(entry.metrics, metric).value
                if value is not None and binning != LABEL and entry.bin != UNKNOWN and entry.blocks >= MIN_BLOCKS:
                    where = Group(binning, entry.bin).where(result.record.task.scheme.unit)
                    distances[f"{where}, where {metric} is {value:.3f}"] = abs(value - (nominal(metric) or 0))
    return f"{sentence} The worst is {max(distances, key=distances.__getitem__)}." if distances else sentence


def _measured(result: Result, metric: str) -> float:
    judged = {name: allowing_for_ties(result.metrics, name).value for name in result.metrics}
    values = {name: value for name, value in judged.items() if value is not None}
    if metric not in values:
        hint = "Choose results with --only." if metric in result.metrics else did_you_mean(metric, values)
        raise InputError(f"'{printable(result.name)}' has no metric '{metric}'. {hint.strip()}")
    return values[metric]
