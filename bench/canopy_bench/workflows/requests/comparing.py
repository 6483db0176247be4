"""The command that compares stored results."""

from pathlib import Path

from canopy_bench.workflows.requests.base import Request, option


class CompareRequest(Request):
    """Give the paired ratio of two results, overall and by bin."""

    a: Path = option("DIR/A", "a result; DIR may also be a run of several tasks, or a leaderboard", positional=True)
    b: Path = option("DIR/B", "the result to divide by", positional=True)
    json: bool = option("", "print the ratios as JSON")
