"""The commands that compare, gate and publish stored results."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from canopy_bench.workflows.requests.base import Request, option, pair


def _limit(text: str) -> tuple[str, str]:
    metric, value = pair(text)
    return metric.strip().lower(), value


class CompareRequest(Request):
    """Give the paired ratio of two results, overall and by bin."""

    a: Path = option("DIR/A", "a result; DIR may also be a run of several tasks, or a leaderboard", positional=True)
    b: Path = option("DIR/B", "the result to divide by", positional=True)
    json: bool = option("", "print the ratios as JSON")


class ChecksLimits(Request):
    within: Mapping[str, float] = option(
        "METRIC=D", "a coverage within D of nominal, as in picp_0.8=0.03", parse=_limit
    )
    at_most: Mapping[str, float] = option("METRIC=V", "the highest value that a metric may have", parse=_limit)
    at_least: Mapping[str, float] = option("METRIC=V", "the lowest value that a metric may have", parse=_limit)
    only: Sequence[str] = option("NAME", "check only this result; repeats")


class CheckRequest(ChecksLimits):
    """Gate calibration against a baseline or limits."""

    results: Path = option("DIR", "the results to check", positional=True)
    baseline: Path | None = option("DIR", "results of the same names to compare with")
    coverage_tolerance: float | None = option("D", "over all labels; default: 0.02")
    bin_coverage_tolerance: float | None = option("D", "within a bin; default: 0.05")
    score_tolerance: float | None = option("SHARE", "of the baseline's WIS and MAE; default: 0.03")
    summary: Path | None = option("FILE.md", "append Markdown here; default: $GITHUB_STEP_SUMMARY")
    json: bool = option("", "print every check as JSON")


class BaselineRequest(Request):
    """Cut results down to a baseline to commit."""

    results: Sequence[Path] = option(
        "DIR", "one for each seed, to measure retraining noise", positional=True, nargs="+"
    )
    out: Path = option("DIR", "for the baseline", required=True)
    only: Sequence[str] = option("NAME", "keep only this result; default: all that the run did not add unasked")
    overwrite: bool = option("", "replace a baseline that was made with other settings")


class FiguresRequest(Request):
    """Write the figures of results as PDF, SVG or PNG."""

    results: Sequence[Path] = option("DIR", "results, or a leaderboard", positional=True, nargs="+")
    out: Path = option("DIR", "for the figures", Path("figures"))
    format: Literal["pdf", "svg", "png"] = option("", "of the files", "pdf")


class LeaderboardRequest(Request):
    """Publish results as Markdown and figures."""

    results: Sequence[Path] = option(
        "DIR", "results or profiles to add to what --out holds", positional=True, nargs="*"
    )
    out: Path = option("DIR", "the leaderboard's folder", Path("leaderboard"))
    remove: Sequence[str] = option("PAGE[/RESULT]", "take this off it; repeats")
    overwrite: bool = option("", "replace a result of the same task, name and seed that differs")
    only_check: bool = option("", "write nothing; fail if it is stale, or lacks a result of a DIR", flags=("--check",))
    paper: bool | None = option("", "add the paper's quoted figures, last and marked as quoted")
    metrics_only: Sequence[str] = option("TASK", "show none of its imagery or labels")
    credits: Mapping[str, str] = option("TASK=TEXT", "credit its data", flags=("--credit",))

    def check(self) -> None:
        if self.only_check:
            self.refuse("paper", "metrics_only", "credits", "remove", "overwrite", because="cannot go with --check")


class SubmitRequest(Request):
    """Add a head's results and its source to a leaderboard, for a pull request."""

    results: Path = option("DIR", "of `bench run` on all the leaderboard's real tasks", positional=True)
    heads: Sequence[str] = option("NAME|FILE.py:CLASS", "as in the run; repeats; default: all", flags=("--head",))
    backbone: str | None = option("FILE.py:CLASS", "the run's backbone, if that is a plugin file")
    out: Path = option("DIR", "the leaderboard's folder", Path("leaderboard"))
    overwrite: bool = option("", "replace an earlier submission of the same name")
