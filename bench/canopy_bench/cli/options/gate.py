"""Options of the gate."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from canopy_bench.cli.options.shared import metric_limit


def _check(parser: ArgumentParser) -> None:
    add = parser.add_argument
    limit: dict[str, Any] = {"type": metric_limit, "action": "append", "default": []}
    add("results", type=Path, metavar="DIR")
    add("--baseline", type=Path, metavar="DIR", help="results of the same names to compare with")
    add("--within", **limit, metavar="METRIC=D", help="a coverage within D of nominal, as in picp_0.8=0.03")
    add("--at-most", **limit, metavar="METRIC=V")
    add("--at-least", **limit, metavar="METRIC=V")
    add("--only", action="append", default=[], metavar="NAME", help="check only this result; repeats")
    add("--coverage-tolerance", type=float, metavar="D", help="over all labels; default: 0.02")
    add("--bin-coverage-tolerance", type=float, metavar="D", help="within a bin; default: 0.05")
    add("--score-tolerance", type=float, metavar="SHARE", help="of the baseline's WIS and MAE; default: 0.03")
    add("--summary", type=Path, metavar="FILE.md", help="append Markdown here; default: $GITHUB_STEP_SUMMARY")
    add("--json", action="store_true", help="print every check as JSON")


def _baseline(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "results",
        type=Path,
        nargs="+",
        metavar="DIR",
        help="one for each seed; several measure the noise of retraining",
    )
    add("--out", type=Path, required=True, metavar="DIR")
    add("--only", action="append", default=[], metavar="NAME", help="default: all that the run did not add unasked")
    add("--overwrite", action="store_true", help="replace a baseline that was made with other settings")


COMMANDS = {
    "check": (_check, "gate calibration against a baseline or limits"),
    "baseline": (_baseline, "cut results down to a baseline to commit"),
}
