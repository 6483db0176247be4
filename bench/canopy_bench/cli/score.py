"""`bench score`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from canopy_bench.cli.common import default_out, label_options, print_results
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.io.tables import open_table
from canopy_bench.results import Result
from canopy_bench.results.folder import PREDICTIONS_FILE, RECORD_FILE
from canopy_bench.results.provenance import command_line
from canopy_bench.scoring.outputs import Output
from canopy_bench.scoring.prediction_table import PredictionTable, TableOptions

_SCORES = Path("results", "scores")
_FOR_LABEL_FILES = ("labels", "height", "lon", "lat", "track", "crs", "layer", "nodata", "min_sensitivity")
_FIXED_BY_A_TASK = ("target", "unit", "bins", "by", "block", "independent", "label", *_FOR_LABEL_FILES)


def execute(arguments: Namespace) -> None:
    if bool(arguments.table) == bool(arguments.map):
        raise InputError("Give either a prediction table or --map.")
    results = _score_table(arguments) if arguments.table else _score_map(arguments)
    print_results(results, arguments.json)
    log.info(f"\nThe result is in {results[0].folder}.")


def _score_table(arguments: Namespace) -> list[Result]:
    _refuse(arguments, ("sd", "task", "folds", "power_beams", "night", *_FOR_LABEL_FILES), "is for --map")
    path, output = arguments.table, _output(arguments, _SCORES)
    in_a_result = path.name == PREDICTIONS_FILE and path.with_name(RECORD_FILE).is_file()
    name = _name(arguments, path.resolve().parent.name if in_a_result else path.stem)
    table = PredictionTable(open_table(path), _options(arguments))
    results = [output.add_outside(name, table)]
    return [*results, output.add_held_out(name, table)] if arguments.recalibrate else results


def _score_map(arguments: Namespace) -> list[Result]:
    from canopy_bench.io.labels import read_labels
    from canopy_bench.tasks import load_task
    from canopy_bench.workflows.score_map import PublishedMap, score_on_labels, score_on_task

    levels = None if arguments.sd else arguments.levels
    published = PublishedMap(_name(arguments, arguments.map[0].stem), arguments.map, arguments.sd, levels)
    if arguments.task:
        _refuse(arguments, (*_FIXED_BY_A_TASK, "power_beams", "night"), "cannot go with --task, which settles it")
        task = load_task(arguments.task, arguments.folds)
        options = TableOptions(family=arguments.family, resamples=arguments.resamples)
        return score_on_task(
            published, task, options, _output(arguments, default_out(task.name)), arguments.recalibrate
        )
    if not arguments.labels:
        raise InputError("A map needs labels to be scored against. Give --labels FILE or --task FILE.toml.")
    _refuse(arguments, ("label", "folds"), "is not for --labels, whose label column is --height")
    keep = [column for column, _ in arguments.by] + [arguments.block] * bool(arguments.block)
    labels = read_labels(arguments.labels, label_options(arguments, [name for name in keep if name != "track"]))
    for note in labels.notes:
        log.info(note)
    return score_on_labels(published, labels, _options(arguments), _output(arguments, _SCORES), arguments.recalibrate)


def _options(arguments: Namespace) -> TableOptions:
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


def _name(arguments: Namespace, default: str) -> str:
    return str(default if arguments.name is None else arguments.name)


def _output(arguments: Namespace, default: Path) -> Output:
    return Output(arguments.out or default, arguments.overwrite, command_line(arguments.argv))


def _refuse(arguments: Namespace, options: tuple[str, ...], reason: str) -> None:
    for option in options:
        if getattr(arguments, option):
            raise InputError(f"--{option.replace('_', '-')} {reason}. Leave it out.")
