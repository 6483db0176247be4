"""The gate: which results are judged, against their baseline and against absolute limits."""

from collections.abc import Sequence

from canopy_bench.core.errors import InputError, did_you_mean
from canopy_bench.core.text import printable
from canopy_bench.gate.comparison import Pair, compare
from canopy_bench.gate.limits import Limits, limit_checks, unjudged_bins
from canopy_bench.gate.tolerances import Tolerances
from canopy_bench.gate.verdict import Verdict
from canopy_bench.results import Result

__all__ = ["Limits", "Tolerances", "run_checks"]


def run_checks(
    results: Sequence[Result],
    baseline: Sequence[Result] | None,
    limits: Limits,
    tolerances: Tolerances,
    only: Sequence[str] = (),
) -> Verdict:
    """Whatever cannot be judged as a whole is an InputError, never a pass."""
    new = named(results, only, "the results")
    old = named(baseline, only, "the baseline") if baseline else {}
    if missing := [name for name in old if name not in new]:
        raise InputError(
            f"The baseline has '{printable(missing[0])}', and the results do not. Run it, or choose with --only."
        )
    compared = compare([Pair(old[name], new[name]) for name in old], tolerances)
    checks, unjudged = list(compared.checks), list(compared.unjudged)
    for name, result in new.items():
        asked_for = bool(only) or not result.record.model.automatic
        if limits and asked_for:
            checks += limit_checks(result, limits, gaps_accepted=name in old)
            if name not in old:
                unjudged.append(unjudged_bins(result, limits))
        elif name not in old and not result.record.model.reference:
            reason = "it is not in the baseline" if asked_for else "the run added it unasked"
            unjudged.append(f"{name}: {reason}.")
    if not checks:
        raise InputError("There is nothing to check. Give --baseline, or a limit such as --within picp_0.8=0.03.")
    return Verdict(checks, unjudged, compared.tolerances)


def named(results: Sequence[Result], only: Sequence[str], where: str) -> dict[str, Result]:
    """By name: those of `only`, or all if it is empty."""
    by_name = {result.name: result for result in results}
    if unknown := [name for name in only if name not in by_name]:
        raise InputError(f"There is no '{printable(unknown[0])}' in {where}.{did_you_mean(unknown[0], by_name)}")
    return {name: by_name[name] for name in only} or by_name
