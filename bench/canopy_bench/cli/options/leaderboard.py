"""Options of `bench leaderboard`."""

from argparse import ArgumentParser, BooleanOptionalAction
from pathlib import Path

from canopy_bench.cli.options.shared import pair


def _leaderboard(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("results", nargs="*", type=Path, metavar="DIR", help="results or profiles to add to what --out holds")
    add("--out", type=Path, default=Path("leaderboard"), metavar="DIR", help="default: leaderboard")
    add("--remove", action="append", default=[], metavar="PAGE[/RESULT]", help="take this off it; repeats")
    add("--overwrite", action="store_true", help="replace a result of the same task, name and seed that differs")
    add("--check", action="store_true", help="write nothing; fail if it is stale, or lacks a result of a DIR")
    add("--paper", action=BooleanOptionalAction, help="add the paper's quoted figures, last and marked as quoted")
    add("--metrics-only", action="append", default=[], metavar="TASK", help="show none of its imagery or labels")
    add("--credit", type=pair, action="append", default=[], metavar="TASK=TEXT", help="credit its data")


COMMANDS = {
    "leaderboard": (_leaderboard, "publish results as Markdown and figures"),
}
