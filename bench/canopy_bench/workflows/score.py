"""Scores somebody's prediction table or map, on its own labels or as a row of a task."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from canopy_bench.core.errors import InputError
from canopy_bench.io.tables import Table, frame_table, open_table
from canopy_bench.io.values import Encoding
from canopy_bench.results import Result
from canopy_bench.results.folder import PREDICTIONS_FILE, RECORD_FILE, default_out
from canopy_bench.scoring.cells import distinct_texts
from canopy_bench.scoring.outputs import Output
from canopy_bench.scoring.prediction_table import Metadata
from canopy_bench.scoring.user_tables.columns import label_column
from canopy_bench.scoring.user_tables.long_table import widened
from canopy_bench.scoring.user_tables.meanings import with_meanings
from canopy_bench.scoring.user_tables.reader import TableOptions, read_table, scheme_of
from canopy_bench.scoring.user_tables.values import Encodings
from canopy_bench.workflows.requests.scoring import ScoreRequest

if TYPE_CHECKING:
    from canopy_bench.tasks import Task


def score(request: ScoreRequest) -> list[Result]:
    """Returns the result and, if asked, its recalibrated variant. A Python call stores them only with `out`."""
    encodings = Encodings(
        Encoding(request.scale, tuple(request.nodata), request.valid_range),
        Encoding(request.prediction_scale, tuple(request.prediction_nodata), request.prediction_valid_range),
        Encoding(request.sd_scale, tuple(request.sd_nodata), request.sd_valid_range),
    )
    task, default_folder = None, Path("results", "scores")
    if request.task:
        from canopy_bench.tasks import load_for_run, load_task

        # A table follows `bench split`, which gives folds only to those who ask.
        task = (load_for_run if request.map else load_task)(str(request.task), request.folds)
        default_folder = default_out(task.name)
    out = request.out or (default_folder if request.command else None)
    output = Output(out, request.overwrite, request.command, request.resamples)
    options = _table_options(request)
    if request.map:
        from canopy_bench.workflows.score_map import score_map

        return score_map(request, encodings, task, options, output)
    options = replace(options, encodings=encodings)
    source, name = request.predictions, request.name
    table = open_table(Path(source)) if isinstance(source, str | Path) else frame_table(source)
    table = with_meanings(table, options.columns)
    if name is None:
        name = _name_of(Path(source)) if request.command else "predictions"
    if task is None:
        return _on_its_labels(name, table, options, output, request.recalibrate)
    return _on_task(name, table, task, options, output, request)


def _table_options(request: ScoreRequest) -> TableOptions:
    scheme = {"target": request.target, "unit": request.unit, "edges": request.bins, "columns": request.by}
    if request.sd or not request.map:  # Otherwise the levels name the map's bands.
        scheme["levels"] = request.levels
    given = {key: value for key, value in scheme.items() if value}
    if twice := given.keys() & request.scheme.keys():
        raise InputError(f"`scheme` and another keyword both give the {min(twice)}. Leave one out.")
    options = request.given("label", "block", "independent", "family", "task_name", "columns")
    return TableOptions(**options, scheme={**request.scheme, **given})


def _on_its_labels(name: str, table: Table, options: TableOptions, output: Output, recalibrate: bool) -> list[Result]:
    attributes = [*scheme_of(Metadata.of(table), options).columns, (options.block or "").strip().lower()]
    if "role" in table.columns and "role" not in attributes:
        _refuse_training_rows(table)
    table = widened(table, label_column(table, options.label), attributes)
    return output.add_outside(name, read_table(table, options), recalibrate)


def _on_task(
    name: str, table: Table, task: "Task", options: TableOptions, output: Output, request: ScoreRequest
) -> list[Result]:
    from canopy_bench.scoring.user_tables.joining import JoinedTable
    from canopy_bench.scoring.variants import score_on_task

    label = label_column(table, options.label) if options.label or "label" in table.columns else None
    joined = JoinedTable(widened(table, label, task.scheme.columns), label, task, options)
    # A script for the four roles predicts its own training rows, and those must not calibrate.
    folds = task.folds if request.out_of_fold else [fold.by_shares for fold in task.folds]
    calibrated_on = folds if request.recalibrate else []
    return score_on_task(output, name, task, joined.predictors(calibrated_on), calibrated_on, {})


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
