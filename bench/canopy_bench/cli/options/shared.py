"""Options and kinds of value that several commands have."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path


def pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise ArgumentTypeError(f"'{text}' is not of the form KEY=VALUE")
    return key, value


def metric_limit(text: str) -> tuple[str, float]:
    metric, value = pair(text)
    try:
        return metric.strip().lower(), float(value)
    except ValueError:
        raise ArgumentTypeError(f"'{value}' is not a number") from None


def binned_column(text: str) -> tuple[str, tuple[float, ...]]:
    column, _, edges = text.partition("=")
    return column.strip().lower(), numbers(edges) if edges else ()


def numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise ArgumentTypeError(f"'{text}' is not a list of numbers such as 5,10,20") from None


def output_options(parser: ArgumentParser, default: str) -> None:
    add = parser.add_argument
    add("--out", type=Path, metavar="DIR", help=f"default: {default}")
    add("--overwrite", action="store_true", help="replace results that were made with other settings")
    add("--resamples", type=int, default=1000, metavar="N", help="of the blocks, for intervals; default: 1000")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--all-tables", action="store_true", help="also print the tables by bin, after recalibration, and the rest")
    add("--json", action="store_true", help="print the records as JSON")


def job_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--jobs", type=int, metavar="N", help="the cores of this machine that share the work (default: all)")
    add("--scheduler", metavar="ADDRESS", help="send the work to a Dask cluster that shares this file system")
