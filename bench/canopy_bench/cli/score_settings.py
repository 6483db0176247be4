"""What scoring a table and scoring a map both take from the command line."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from canopy_bench.core.errors import InputError
from canopy_bench.results.provenance import command_line
from canopy_bench.scoring.outputs import Output
from canopy_bench.scoring.prediction_table import TableOptions

SCORES = Path("results", "scores")


def table_options(arguments: Namespace) -> TableOptions:
    fields = {
        "target": arguments.target,
        "unit": arguments.unit,
        "edges": arguments.bins,
        "columns": dict(arguments.by),
    }
    scheme: dict[str, Any] = {key: value for key, value in fields.items() if value}
    if arguments.levels and (arguments.table or arguments.sd):
        scheme["levels"] = arguments.levels
    columns = (arguments.label, arguments.block, arguments.independent, arguments.family)
    return TableOptions(*columns, arguments.resamples, scheme, arguments.task_name)


def result_name(arguments: Namespace, default: str) -> str:
    return str(default if arguments.name is None else arguments.name)


def output_of(arguments: Namespace, default: Path) -> Output:
    return Output(arguments.out or default, arguments.overwrite, command_line(arguments.argv))


def refuse(arguments: Namespace, options: tuple[str, ...], reason: str) -> None:
    for option in options:
        if getattr(arguments, option):
            raise InputError(f"--{option.replace('_', '-')} {reason}. Leave it out.")
