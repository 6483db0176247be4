"""Options of `bench transfer`."""

from argparse import ArgumentParser
from pathlib import Path

from canopy_bench.cli.options.predict import loading_options
from canopy_bench.cli.options.shared import output_options


def _transfer(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("result", type=Path, metavar="DIR/NAME", help="a trained result, or a run's folder for all of its results")
    add("--task", required=True, metavar="NAME|FILE.toml", help="whose imagery and labels to score it on")
    output_options(parser, "results/HOME-to-TASK")
    loading_options(parser)


COMMANDS = {"transfer": (_transfer, "score a trained result on another task's labels")}
