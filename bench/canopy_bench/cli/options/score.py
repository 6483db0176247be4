"""Options of `bench score`."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path
from typing import Any

from canopy_bench.cli.options.labels import label_options, map_options
from canopy_bench.cli.options.shared import binned_column, numbers, output_options


def _meaning(text: str) -> tuple[str, str]:
    column, _, meaning = text.rpartition("=")  # a column's name may hold one too
    if not (column and meaning):
        raise ArgumentTypeError(f"'{text}' is not of the form COL=MEANING")
    return column, meaning


def _score(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("table", nargs="?", type=Path, metavar="TABLE", help="predictions, as CSV or Parquet")
    add("--task", metavar="NAME|FILE.toml", help="score on this task's test labels, and join its results")
    add("--folds", type=int, metavar="K", help="as given to `bench run` or `bench split` for that task")
    add("--name", help="of the result; default: the file's")
    add("--label", metavar="COL", help="default: label")
    add(
        "--column",
        type=_meaning,
        action="append",
        default=[],
        metavar="COL=MEANING",
        help="what a column of the table is, as in se=sd, lower,upper=80%% or error=ignore; repeats",
    )
    add("--block", metavar="COL", help="default: block, else squares formed from coordinates")
    add("--independent", action="store_true", help="declare that the labels are not clustered")
    add("--family", help="of mean and sd: gaussian (default), log-gaussian, gamma, laplace or logistic")
    add("--recalibrate", action="store_true", help="also fit conformal intervals, and score them on other blocks")
    output_options(parser, "results/scores, or results/TASK with --task")
    add = parser.add_argument_group("target and bins").add_argument
    add("--task-name", metavar="NAME", help="the heading of these labels on a leaderboard")
    add("--target", metavar="NAME", help="default: canopy height")
    add("--unit", help="default: m")
    add("--levels", type=numbers, metavar="T,T,...", help="to score a mean and sd at, or of a map's unnamed bands")
    add("--bins", type=numbers, metavar="E,E,...", help="inner edges of the bins of prediction and label")
    add(
        "--by",
        type=binned_column,
        action="append",
        default=[],
        metavar="COL[=E,E,...]",
        help="also bin by this column; repeats",
    )
    add = parser.add_argument_group("published maps").add_argument
    files: dict[str, Any] = {"nargs": "+", "action": "extend", "type": Path, "default": []}
    add("--map", **files, metavar="H.tif", help="heights or quantile bands, in one file or many tiles")
    add("--sd", **files, metavar="SD.tif")
    add("--map-crs", metavar="EPSG:N", help="of rasters of --map and --sd that name none")
    add("--labels", **files, metavar="FILE", help="to score the map against")
    map_options(parser)
    label_options(parser)


COMMANDS = {
    "score": (_score, "evaluate a prediction table or a published map"),
}
