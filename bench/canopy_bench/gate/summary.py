"""These functions write a verdict for a terminal, or for a pull request."""

from collections.abc import Callable, Iterator

from tabulate import tabulate

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import markdown_text, printable
from canopy_bench.gate.verdict import OVERALL, Check, Outcome, Verdict

_HEADLINES = ("wis", "mae", "picp_0.8")
_MARKS = {Outcome.PASSED: "ok", Outcome.FAILED: "FAIL"}
_LISTED = 40


def as_text(verdict: Verdict) -> str:
    return _summary(verdict, "", "simple", printable)


def as_markdown(verdict: Verdict) -> str:
    return _summary(verdict, "### ", "pipe", markdown_text) + "\n"


def require_judged(verdict: Verdict) -> None:
    if verdict.outcome == Outcome.CANNOT_JUDGE:
        raise InputError(as_text(verdict))


def _summary(verdict: Verdict, heading: str, table_format: str, text: Callable[[str], str]) -> str:
    worst = verdict.worst_bins
    not_passed = [check for outcome in Outcome if outcome != Outcome.PASSED for check in verdict.having(outcome)]
    shown = dict.fromkeys([*not_passed[:_LISTED], *(c for c in verdict.checks if c in worst or _is_worth_showing(c))])
    rows = [_row(check, check in worst, text) for check in shown]
    if not any(check.seeds for check in verdict.checks):
        rows = [{header: cell for header, cell in row.items() if header != "Seed noise"} for row in rows]
    notes = list(_notes(verdict))
    if len(not_passed) > _LISTED:
        notes.append(f"Of the {len(not_passed)} checks that did not pass, {_LISTED} are listed.")
    parts = [heading + _headline(verdict), tabulate(rows, "keys", table_format, disable_numparse=True), " ".join(notes)]
    if verdict.unjudged:
        parts += ["Not judged:", "\n".join(f"- {text(line)}" for line in verdict.unjudged)]
    return "\n\n".join(parts)


def _headline(verdict: Verdict) -> str:
    count, total = len(verdict.having(verdict.outcome)), len(verdict.checks)
    share = f"all {total}" if count == total else f"{count} of {total}"
    rest = "; what was not judged is listed below" if verdict.passed and verdict.unjudged else ""
    return f"Calibration gate {verdict.outcome}: {share} checks{rest}"


def _row(check: Check, is_worst_bin: bool, text: Callable[[str], str]) -> dict[str, str]:
    now = f"{check.value:.4g}"
    if check.ties and check.ties[1] - check.ties[0] >= 0.001:
        now = "ties {:.3f} to {:.3f}".format(*check.ties)
    return {
        "Result": text(check.result),
        "Where": text(check.where),
        "Metric": text(check.metric),
        "Baseline or limit": f"{check.reference:.4g}",
        "Now": now,
        "Worse by": f"{check.worse_by:+.3g}",
        "Tolerance": f"{check.tolerance:.3g}",
        "Label noise": "–" if check.noise is None else f"{round(check.noise, 12):.3g}",
        "Seed noise": f"{check.seed_noise:.3g}" if check.seeds else "–",
        "": _MARKS.get(check.outcome, check.outcome) + (", worst bin" if is_worst_bin else ""),
    }


def _notes(verdict: Verdict) -> Iterator[str]:
    yield "A check passes when it is worse by no more than its tolerance; below 0 is better."
    if not verdict.tolerances:
        return
    used = ", ".join(f"--{name.replace('_', '-')}-tolerance {size:g}" for name, size in verdict.tolerances.items())
    seeds = max(check.seeds or 0 for check in verdict.checks)
    yield f"It fails beyond its label noise{', and beyond its tolerance plus its seed noise' if seeds else ' too'}."
    yield f"Used: {used}" + (f", against the mean of the baseline's {seeds} seeds." if seeds else ".")
    if not seeds and any(check.failed and check.noise is not None for check in verdict.checks):
        yield "If only the seed changed, make the baseline from several: bench baseline DIR DIR DIR."
    yield from dict.fromkeys(map(_remedy, verdict.having(Outcome.CANNOT_JUDGE)))


def _remedy(check: Check) -> str:
    if check.seeds_disagree:
        return (
            "The baseline's seeds differ by more than the tolerance: make the training steadier, or leave out a run "
            "that went wrong, or give a wider tolerance."
        )
    if check.worse_by > (check.noise or 0):
        return "Another seed could explain a change: add seeds to the baseline, or give a wider tolerance."
    return "The test labels are too few to tell a change from noise: test on more blocks, or give a wider tolerance."


def _is_worth_showing(check: Check) -> bool:
    """A check that passes is shown if it is a limit or a headline metric, or improved past tolerance and noise."""
    headline = check.where == OVERALL and check.metric in _HEADLINES
    improved = -check.worse_by > max(check.tolerance + check.seed_noise, check.noise or 0)
    return check.outcome == Outcome.PASSED and (check.noise is None or headline or improved)
