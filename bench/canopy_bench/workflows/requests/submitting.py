"""The command that adds a new head to a published leaderboard."""

from collections.abc import Sequence
from pathlib import Path

from canopy_bench.workflows.requests.base import Request, option


class SubmitRequest(Request):
    """Add a head's results and its source to a leaderboard, for a pull request."""

    results: Path = option("DIR", "of `bench run` on all the leaderboard's real tasks", positional=True)
    heads: Sequence[str] = option("NAME|FILE.py:CLASS", "as in the run; repeats; default: all", flags=("--head",))
    backbone: str | None = option("FILE.py:CLASS", "the run's backbone, if that is a plugin file")
    out: Path = option("DIR", "the leaderboard's folder", Path("leaderboard"))
    overwrite: bool = option("", "replace an earlier submission of the same name")
