"""The command line. Nothing heavy is imported here, so that `--help` answers at once."""

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from pathlib import Path
from typing import Any


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        "bench",
        description="Benchmark the uncertainty of canopy height models: calibration, accuracy and cost.",
        epilog="Start with `bench run --head quantile`. Exit status: 0 success, 1 a failed check, 2 unusable input.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, add_options, summary in (
        ("run", _run, "train heads on a task and evaluate them"),
        ("score", _score, "evaluate a prediction table or a published map"),
        ("check", _check, "gate calibration against a baseline or limits"),
        ("baseline", _baseline, "cut results down to a baseline to commit"),
        ("leaderboard", _leaderboard, "publish results as Markdown and figures"),
        ("profile", _profile, "measure memory, latency and operations"),
        ("labels", _labels, "read and filter GEDI shots into a table"),
        ("predict", _predict, "map imagery with a trained result"),
        ("heads", _heads, "list heads, or check one against the contract"),
        ("cache", _cache, "show or clear the cache"),
    ):
        command = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.", allow_abbrev=False)
        add_options(command)
        command.add_argument("--quiet", action="store_true", help="no progress or messages, except problems")
    return parser


def _run(parser: ArgumentParser) -> None:
    add = parser.add_argument
    _model_options(parser)
    add("--task", default="demo", metavar="demo|FILE.toml", help="default: demo, a simulated landscape")
    add("--train", choices=("head", "full"), default="head", help="head (default) keeps the backbone frozen")
    add("--shift", action=BooleanOptionalAction, help="train with the shift loss; default: both ways, given tracks")
    add("--backbone-weights", type=Path, metavar="PATH", help="a result folder or the authors' checkpoint")
    add("--folds", type=int, metavar="K", help="test every label once, in K folds")
    add("--seed", type=int, default=0, help="of training; the task has its own")
    add("--dry-run", action="store_true", help="check the task and draw its split, without training")
    _output_options(parser, "results/TASK, or results/TASK-seedN")
    add = parser.add_argument_group("training (defaults: the task file's, else chosen by the task's size)").add_argument
    add("--epochs", type=int, metavar="N", help="of the backbone")
    add("--head-epochs", type=int, metavar="N", help="of each head")
    add("--patience", type=int, metavar="N", help="epochs without a better validation loss before stopping")
    add("--batch-size", type=int, metavar="N", help="patches a step, for each process")
    add("--learning-rate", type=float, metavar="RATE")
    add("--shift-radius", type=int, metavar="PIXELS")
    add("--workers", type=int, metavar="N", help="loader processes; default: 4 on CUDA, 0 on a CPU")
    _device_options(parser)


def _score(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("table", nargs="?", type=Path, metavar="TABLE", help="predictions, as CSV or Parquet")
    add("--name", help="of the result; default: the file's")
    add("--label", metavar="COL", help="default: label")
    add("--block", metavar="COL", help="default: block, else squares formed from coordinates")
    add("--independent", action="store_true", help="declare that the labels are not clustered")
    add("--family", help="of mean and sd: gaussian (default), log-gaussian, gamma, laplace or logistic")
    add("--recalibrate", action="store_true", help="also fit conformal intervals, and score them on other blocks")
    _output_options(parser, "results/scores, or results/TASK with --task")
    add = parser.add_argument_group("target and bins").add_argument
    add("--task-name", metavar="NAME", help="the heading of these labels on a leaderboard")
    add("--target", metavar="NAME", help="default: canopy height")
    add("--unit", help="default: m")
    add("--levels", type=_numbers, metavar="T,T,...", help="to score a mean and sd at, or of a map's unnamed bands")
    add("--bins", type=_numbers, metavar="E,E,...", help="inner edges of the bins of prediction and label")
    add(
        "--by",
        type=_binned_column,
        action="append",
        default=[],
        metavar="COL[=E,E,...]",
        help="also bin by this column; repeats",
    )
    add = parser.add_argument_group("published maps").add_argument
    files: dict[str, Any] = {"nargs": "+", "action": "extend", "type": Path, "default": []}
    add("--map", **files, metavar="H.tif", help="heights or quantile bands, in one file or many tiles")
    add("--sd", **files, metavar="SD.tif")
    add("--labels", **files, metavar="FILE", help="to score the map against")
    add("--task", metavar="demo|FILE.toml", help="score the map on this task's test labels instead")
    add("--folds", type=int, metavar="K", help="as given to `bench run` for that task")
    _label_options(parser)


def _check(parser: ArgumentParser) -> None:
    add = parser.add_argument
    limit: dict[str, Any] = {"type": _limit, "action": "append", "default": []}
    add("results", type=Path, metavar="DIR")
    add("--baseline", type=Path, metavar="DIR", help="results of the same names to compare with")
    add("--within", **limit, metavar="METRIC=D", help="a coverage within D of nominal, as in picp_0.8=0.03")
    add("--at-most", **limit, metavar="METRIC=V")
    add("--at-least", **limit, metavar="METRIC=V")
    add("--only", action="append", default=[], metavar="NAME", help="check only this result; repeats")
    add("--coverage-tolerance", type=float, metavar="D", help="over all labels")
    add("--bin-coverage-tolerance", type=float, metavar="D", help="within a bin of prediction")
    add("--score-tolerance", type=float, metavar="SHARE", help="of the baseline's WIS and MAE")
    add("--summary", type=Path, metavar="FILE.md", help="append Markdown here; default: $GITHUB_STEP_SUMMARY")
    add("--json", action="store_true", help="print every check as JSON")


def _baseline(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("results", type=Path, metavar="DIR")
    add("--out", type=Path, required=True, metavar="DIR")
    add("--only", action="append", default=[], metavar="NAME", help="default: all but the reference rows")
    add("--overwrite", action="store_true", help="replace a baseline that was made with other settings")


def _leaderboard(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("results", nargs="*", type=Path, metavar="DIR", help="several seeds of one task are shown together")
    add("--out", type=Path, default=Path("leaderboard"), metavar="DIR", help="default: leaderboard")
    add("--check", action="store_true", help="write nothing; fail if it is stale against its records, or any DIR")
    add("--paper", action="store_true", help="add the paper's quoted figures, in a section of their own")
    add("--metrics-only", action="append", default=[], metavar="TASK", help="show none of its imagery or labels")
    add("--credit", type=_pair, action="append", default=[], metavar="TASK=TEXT", help="credit its data")


def _profile(parser: ArgumentParser) -> None:
    add = parser.add_argument
    _model_options(parser)
    add("--shape", metavar="BxDxHxW", help="default: 16x12x256x256 for unet3d, else 16x12x64x64")
    add("--train", choices=("head", "full"), help="default: both")
    add("--shift", action=BooleanOptionalAction, default=True, help="take the step with the shift loss")
    add("--seconds", type=float, default=2.0, help="of timed calls for each figure, at least three; default: 2")
    add("--json", action="store_true", help="print the records as JSON")
    _device_options(parser)


def _labels(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="granules, tables, point layers or label rasters")
    add("--out", type=Path, metavar="F.parquet", help="without it, the labels are only counted")
    add("--keep", action="append", default=[], metavar="COL", help="also keep this column; repeats")
    add("--overwrite", action="store_true", help="replace a file that holds anything else")
    add("--json", action="store_true", help="print the counts as JSON")
    _label_options(parser)


def _predict(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("result", type=Path, metavar="DIR/NAME")
    add("--task", required=True, metavar="demo|FILE.toml", help="whose imagery to map; it needs no labels")
    add("--out", type=Path, required=True, metavar="MAP.tif", help="several scenes give MAP-1.tif and so on")
    add("--raw", action="store_true", help="do not recalibrate the quantiles")
    add("--fold", type=int, default=1, metavar="N", help="whose model to use, of a run with --folds; default: 1")
    add("--head", metavar="FILE.py:CLASS", help="if the result's head is a plugin file")
    add("--backbone", metavar="FILE.py:CLASS", help="if its backbone is")
    for kind in ("head", "backbone"):
        add(f"--{kind}-option", type=_pair, action="append", default=[], metavar="KEY=PATH", help="a file it reads")
    add("--overwrite", action="store_true", help="replace a file that is not this map")
    _device_options(parser, compiled=False)


def _heads(parser: ArgumentParser) -> None:
    parser.add_argument("--check", nargs="*", metavar="HEAD", help="run the conformance suite; default: on all")
    _head_option(parser)


def _cache(parser: ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="delete every entry")


def _model_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--head", action="append", metavar="NAME", help="a name, all, or ./file.py:Class; repeats; default: quantile")
    _head_option(parser)
    add("--backbone", default="small", help="small (default), unet3d, timm:MODEL or ./file.py:Class")
    add("--backbone-option", type=_pair, action="append", default=[], metavar="KEY=VALUE")
    add("--pretrained", action="store_true", help="start a timm encoder from its published weights")


def _head_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--head-option", type=_pair, action="append", default=[], metavar="[HEAD.]KEY=VALUE", help="see `bench heads`"
    )


def _output_options(parser: ArgumentParser, default: str) -> None:
    add = parser.add_argument
    add("--out", type=Path, metavar="DIR", help=f"default: {default}")
    add("--overwrite", action="store_true", help="replace results that were made with other settings")
    add("--resamples", type=int, default=1000, metavar="N", help="of the blocks, for intervals; default: 1000")
    add("--json", action="store_true", help="print the records as JSON")


def _device_options(parser: ArgumentParser, compiled: bool = True) -> None:
    add = parser.add_argument_group("device").add_argument
    add("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")
    precisions = ("auto", "float32", "bfloat16")
    add("--precision", choices=precisions, default="auto", help="auto takes bfloat16 where the hardware has it")
    if compiled:
        add("--compile", action="store_true", help="use torch.compile")


def _label_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("label files").add_argument
    add("--height", metavar="COL", help="the label, such as rh98")
    for column in ("lon", "lat", "track"):
        add(f"--{column}", metavar="COL")
    add("--crs", help="of the coordinates, if the file does not say")
    add("--layer", help="of a GeoPackage")
    add("--nodata", type=float, metavar="VALUE", help="a value that means no label")
    add("--no-quality-filter", dest="quality_filter", action="store_false", help="keep shots whatever their flags")
    add("--min-sensitivity", type=float, metavar="S")
    add("--power-beams", action="store_true", help="keep only power beams")
    add("--night", action="store_true", help="keep only night shots")


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise ArgumentTypeError(f"'{text}' is not of the form KEY=VALUE")
    return key, value


def _limit(text: str) -> tuple[str, float]:
    metric, value = _pair(text)
    try:
        return metric.strip().lower(), float(value)
    except ValueError:
        raise ArgumentTypeError(f"'{value}' is not a number") from None


def _binned_column(text: str) -> tuple[str, tuple[float, ...]]:
    column, _, edges = text.partition("=")
    return column.strip().lower(), _numbers(edges) if edges else ()


def _numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise ArgumentTypeError(f"'{text}' is not a list of numbers such as 5,10,20") from None
