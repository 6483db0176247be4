"""A verdict, for a terminal and for a pull request."""

from collections.abc import Callable

from tabulate import tabulate

from canopy_bench.core.text import markdown_text, printable
from canopy_bench.gate.verdict import OVERALL, Check, Verdict

_HEADERS = ("Result", "Where", "Metric", "Baseline or limit", "Now", "Worse by", "Tolerance", "Noise", "")
_HEADLINES = ("wis", "mae", "picp_0.8")
_LISTED = 40
_RULE = "A check fails when it is worse by more than both its tolerance and its noise; below 0 is better."


def as_text(verdict: Verdict) -> str:
    return _summary(verdict, "", "simple", printable)


def as_markdown(verdict: Verdict) -> str:
    return _summary(verdict, "### ", "pipe", markdown_text) + "\n"


def _summary(verdict: Verdict, heading: str, table_format: str, text: Callable[[str], str]) -> str:
    failed = sorted((check for check in verdict.checks if check.failed), key=_most_telling_first)
    worst = verdict.worst_bins
    shown = dict.fromkeys([*failed[:_LISTED], *(check for check in verdict.checks if check in worst or _shown(check))])
    rows = [
        (
            *(text(check.result), text(check.where), text(check.metric)),
            *(f"{check.reference:.4g}", f"{check.value:.4g}", f"{check.worse_by:+.3g}", f"{check.tolerance:.3g}"),
            "–" if check.noise is None else f"{check.noise:.3g}",
            ("FAIL" if check.failed else "ok") + (", worst bin" if check in worst else ""),
        )
        for check in shown
    ]
    outcome = f"failed: {len(failed)} of" if failed else "passed: all"
    parts = [
        f"{heading}Calibration gate {outcome} {len(verdict.checks)} checks",
        tabulate(rows, _HEADERS, table_format, disable_numparse=True),
        _footnote(verdict, len(failed)),
    ]
    if verdict.unjudged:
        parts += ["Not judged:", "\n".join(f"- {text(line)}" for line in verdict.unjudged)]
    return "\n\n".join(parts)


def _footnote(verdict: Verdict, failures: int) -> str:
    sentences = [_RULE]
    if seeds := max(check.seeds or 0 for check in verdict.checks):
        sentences.append(f"Tolerances that were not given are measured from the baseline's {seeds} seeds.")
    elif any(check.failed and check.noise is not None for check in verdict.checks):
        sentences.append("If only the seed changed, make the baseline from several: bench baseline DIR DIR DIR.")
    if failures > _LISTED:
        sentences.append(f"The {_LISTED} largest failures are listed.")
    return " ".join(sentences)


def _most_telling_first(check: Check) -> tuple[bool, float]:
    return check.where != OVERALL, -check.worse_by


def _shown(check: Check) -> bool:
    """Of the checks that pass: the limits, the headline metrics, and whatever improved past its tolerance."""
    headline = check.where == OVERALL and check.metric in _HEADLINES
    return not check.failed and (check.noise is None or headline or -check.worse_by > check.allowed)
