"""Scoring a table of somebody's predictions."""

from pathlib import Path
from typing import TYPE_CHECKING

from canopy_bench.core.errors import InputError
from canopy_bench.io.tables import frame_table, open_table
from canopy_bench.results import Result
from canopy_bench.results.folder import PREDICTIONS_FILE, RECORD_FILE
from canopy_bench.scoring.outputs import Output
from canopy_bench.scoring.prediction_table import PredictionTable, TableOptions
from canopy_evaluators.scheme import EvaluationError

if TYPE_CHECKING:
    import pandas as pd


def score_table(
    source: "pd.DataFrame | str | Path",
    output: Output,
    options: TableOptions,
    *,
    name: str | None = None,
    recalibrate: bool = False,
) -> list[Result]:
    """The result and, with `recalibrate`, its recalibrated variant. Without a name it is called after its file."""
    table = open_table(Path(source)) if isinstance(source, str | Path) else frame_table(source)
    if name is None:
        name = _name_of(Path(source)) if isinstance(source, str | Path) else "predictions"
    try:
        rows = PredictionTable(table, options)
        results = [output.add_outside(name, rows)]
        return [*results, output.add_held_out(name, rows)] if recalibrate else results
    except EvaluationError as error:
        raise InputError(str(error)) from error


def _name_of(path: Path) -> str:
    in_a_result = path.name == PREDICTIONS_FILE and path.with_name(RECORD_FILE).is_file()
    return path.resolve().parent.name if in_a_result else path.stem
