"""Options of `bench leaderboard`."""

from argparse import ArgumentParser
from pathlib import Path

from canopy_bench.cli.options.shared import pair


def _leaderboard(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("results", nargs="*", type=Path, metavar="DIR", help="several seeds of one task are shown together")
    add("--out", type=Path, default=Path("leaderboard"), metavar="DIR", help="default: leaderboard")
    add("--check", action="store_true", help="write nothing; fail if it is stale against its records, or any DIR")
    add("--paper", action="store_true", help="add the paper's quoted figures, last and marked as quoted")
    add("--metrics-only", action="append", default=[], metavar="TASK", help="show none of its imagery or labels")
    add("--credit", type=pair, action="append", default=[], metavar="TASK=TEXT", help="credit its data")


COMMANDS = {
    "leaderboard": (_leaderboard, "publish results as Markdown and figures"),
}
