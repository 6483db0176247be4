"""Scoring a table of somebody's predictions, on its own labels or as a row of a task."""

from pathlib import Path
from typing import TYPE_CHECKING

from canopy_bench.core.errors import InputError
from canopy_bench.io.tables import Table, frame_table, open_table
from canopy_bench.io.values import Encoding
from canopy_bench.results import Result
from canopy_bench.results.folder import PREDICTIONS_FILE, RECORD_FILE
from canopy_bench.scoring.cells import distinct_texts
from canopy_bench.scoring.columns import label_column
from canopy_bench.scoring.long_table import widened
from canopy_bench.scoring.meanings import with_meanings
from canopy_bench.scoring.outputs import Output
from canopy_bench.scoring.prediction_table import PredictionTable, TableOptions, scheme_of

if TYPE_CHECKING:
    import pandas as pd

    from canopy_bench.tasks import Task


def score_table(
    source: "pd.DataFrame | str | Path",
    output: Output,
    options: TableOptions,
    *,
    name: str | None = None,
    task: "Task | str | Path | None" = None,
    folds: int | None = None,
    recalibrate: bool = False,
) -> list[Result]:
    """The result and, with `recalibrate`, its recalibrated variant. Without a name it is called after its file."""
    table = open_table(Path(source)) if isinstance(source, str | Path) else frame_table(source)
    table = with_meanings(table, options.columns)
    if name is None:
        name = _name_of(Path(source)) if isinstance(source, str | Path) else "predictions"
    if task is None:
        if folds is not None:
            raise InputError("--folds belongs to a task. Give --task too, or leave it out.")
        return _on_its_labels(name, table, options, output, recalibrate)
    from canopy_bench.tasks import load_task

    loaded = load_task(str(task), folds) if isinstance(task, str | Path) else task
    return _on_task(name, table, loaded, options, output, recalibrate)


def _on_its_labels(name: str, table: Table, options: TableOptions, output: Output, recalibrate: bool) -> list[Result]:
    attributes = [*scheme_of(table, options).columns, (options.block or "").strip().lower()]
    if "role" in table.columns and "role" not in attributes:
        _refuse_training_rows(table)
    table = widened(table, label_column(table, options.label), attributes)
    rows = PredictionTable(table, options, foreign=True)
    results = [output.add_outside(name, rows)]
    return [*results, output.add_held_out(name, rows)] if recalibrate else results


def _on_task(
    name: str, table: Table, task: "Task", options: TableOptions, output: Output, recalibrate: bool
) -> list[Result]:
    from canopy_bench.scoring.joining import JoinedTable
    from canopy_bench.scoring.task_table import calibration_sets, recalibrated, task_table
    from canopy_bench.tasks import Role

    _refuse_what_a_task_settles(options)
    label = label_column(table, options.label) if options.label or "label" in table.columns else None
    joined = JoinedTable(widened(table, label, task.scheme.columns), label, task, options)
    tests = joined.predictors(Role.TEST)
    calibrations = calibration_sets(task, joined.predictors(Role.CALIBRATION)) if recalibrate else []
    plain = TableOptions(resamples=options.resamples)
    results = [output.add_outside(name, task_table(task, tests, plain))]
    if recalibrate:
        corrected = recalibrated(task, calibrations, tests)
        rows = task_table(task, corrected.tests, plain, corrected.by_fold)
        results.append(output.add_outside(name, rows, recalibrations=corrected.by_fold))
    return results


def _refuse_what_a_task_settles(options: TableOptions) -> None:
    given = {
        "--block": options.block,
        "--independent": options.independent,
        "--task-name": options.task_name,
        "A target, a unit, levels or bins": options.scheme,
        "A scale, nodata or valid range of the labels": options.encodings.labels != Encoding(),
    }
    if clashing := [option for option, value in given.items() if value]:
        raise InputError(f"{clashing[0]} cannot go with --task, which settles it. Leave it out.")


def _refuse_training_rows(table: Table) -> None:
    roles = {text.lower() for batch in table.batches([], ["role"]) for text in distinct_texts(batch["role"], "role")[0]}
    if "train" in roles:
        raise InputError(
            f"{table.name} has rows whose role is train, which would flatter the model. Give the --task and --folds "
            "of its split, so that only test labels count. To score every row, give --column role=ignore."
        )


def _name_of(path: Path) -> str:
    in_a_result = path.name == PREDICTIONS_FILE and path.with_name(RECORD_FILE).is_file()
    return path.resolve().parent.name if in_a_result else path.stem
