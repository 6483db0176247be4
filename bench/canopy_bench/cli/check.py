"""`bench check`."""

import os
from pathlib import Path

from canopy_bench.cli.common import print_json
from canopy_bench.core.errors import FAILED_CHECK, InputError
from canopy_bench.core.text import markdown_text
from canopy_bench.gate.checks import Limits, Tolerances, run_checks
from canopy_bench.gate.summary import as_markdown, as_text, require_judged
from canopy_bench.gate.verdict import Verdict
from canopy_bench.results import find_results
from canopy_bench.workflows.requests.results import CheckRequest


def execute(request: CheckRequest) -> int:
    tolerances = Tolerances(request.coverage_tolerance, request.bin_coverage_tolerance, request.score_tolerance)
    limits = Limits(request.within, request.at_most, request.at_least)
    summary = request.summary or os.environ.get("GITHUB_STEP_SUMMARY")
    try:
        if not request.baseline:
            request.refuse(
                "coverage_tolerance", "bin_coverage_tolerance", "score_tolerance", because="is for --baseline"
            )
        baseline = find_results(request.baseline) if request.baseline else None
        verdict = run_checks(find_results(request.results), baseline, limits, tolerances, request.only)
    except InputError as error:
        _append(summary, f"### Calibration gate could not judge\n\n{markdown_text(error)}\n")
        raise
    _append(summary, as_markdown(verdict))
    if request.json:
        print_json(_as_json(verdict))
    require_judged(verdict)
    if not request.json:
        print(as_text(verdict))
    return 0 if verdict.passed else FAILED_CHECK


def _as_json(verdict: Verdict) -> dict[str, object]:
    worst = verdict.worst_bins
    return {
        "passed": verdict.passed,
        "outcome": verdict.outcome,
        "tolerances": verdict.tolerances,
        "checks": [
            {**check._asdict(), "outcome": check.outcome, "failed": check.failed, "worst_bin": check in worst}
            for check in verdict.checks
        ],
        "unjudged": verdict.unjudged,
    }


def _append(summary: Path | str | None, text: str) -> None:
    if summary:
        Path(summary).parent.mkdir(parents=True, exist_ok=True)
        with Path(summary).open("a", encoding="utf-8") as file:
            file.write(f"\n{text}" if file.tell() else text)
