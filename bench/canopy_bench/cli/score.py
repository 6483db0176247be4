"""`bench score`."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from canopy_bench.cli.common import encoding_of, print_results, refuse
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.io.globs import expanded
from canopy_bench.io.maps.published import PublishedMap
from canopy_bench.results import Result
from canopy_bench.results.folder import default_out
from canopy_bench.results.provenance import command_line
from canopy_bench.scoring.outputs import Output
from canopy_bench.scoring.prediction_table import TableOptions
from canopy_bench.scoring.table_values import Encodings
from canopy_bench.workflows.score import score_table

SCORES = Path("results", "scores")
_FOR_LABEL_FILES = (
    *("labels", "height", "lon", "lat", "track", "shot", "year", "crs", "layer", "min_sensitivity", "reduce"),
    *(
        "power_beams",
        "night",
        "quality_filter",
        "label_sd",
        "label_sd_scale",
        "label_sd_nodata",
        "label_sd_valid_range",
    ),
)
_FIXED_BY_A_TASK = (
    *("target", "unit", "bins", "by", "block", "independent", "label", "scale", "nodata", "valid_range", "task_name"),
    *_FOR_LABEL_FILES,
)


def execute(arguments: Namespace) -> None:
    if bool(arguments.table) == bool(arguments.map):
        raise InputError("Give either a prediction table or --map.")
    results = _score_table(arguments) if arguments.table else _score_map(arguments)
    log.info(f"The result is in {results[0].folder}.\n")
    print_results(results, arguments)


def _score_table(arguments: Namespace) -> list[Result]:
    refuse(arguments, ("sd", "overlap", "map_crs", *_FOR_LABEL_FILES), "is for --map")
    encodings = Encodings(encoding_of(arguments), encoding_of(arguments, "map_"), encoding_of(arguments, "sd_"))
    options = replace(_table_options(arguments), columns=dict(arguments.column), encodings=encodings)
    task = None
    if arguments.task:
        from canopy_bench.tasks import load_task

        task = load_task(arguments.task, arguments.folds)
    return score_table(
        arguments.table,
        _output_of(arguments, default_out(task.name) if task else SCORES),
        options,
        name=arguments.name,
        task=task,
        folds=arguments.folds,
        recalibrate=arguments.recalibrate,
    )


def _score_map(arguments: Namespace) -> list[Result]:
    from canopy_bench.cli.labels import label_options
    from canopy_bench.tasks import load_task
    from canopy_bench.workflows import score_map as workflow

    refuse(arguments, ("column",), "is for a table")
    published = PublishedMap(
        paths=expanded(arguments.map),
        sd_paths=expanded(arguments.sd),
        levels=None if arguments.sd else arguments.levels,
        encoding=encoding_of(arguments, "map_"),
        sd_encoding=encoding_of(arguments, "sd_"),
        overlap=arguments.overlap,
        crs=arguments.map_crs,
    )
    name = published.paths[0].stem if arguments.name is None else arguments.name
    if arguments.task:
        refuse(arguments, _FIXED_BY_A_TASK, "cannot go with --task, which settles it")
        if arguments.sd:
            refuse(arguments, ("levels",), "cannot go with --task, which settles it")
        task = load_task(arguments.task, arguments.folds)
        options = TableOptions(family=arguments.family, resamples=arguments.resamples)
        output = _output_of(arguments, default_out(task.name))
        return workflow.score_map(name, published, task, options, output, arguments.recalibrate)
    if not arguments.labels:
        raise InputError("A map needs labels to be scored against. Give --labels FILE or --task FILE.toml.")
    refuse(arguments, ("label", "folds"), "is not for --labels, whose label column is --height")
    labels = workflow.LabelFiles(expanded(arguments.labels), label_options(arguments))
    output = _output_of(arguments, SCORES)
    return workflow.score_map(name, published, labels, _table_options(arguments), output, arguments.recalibrate)


def _table_options(arguments: Namespace) -> TableOptions:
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


def _output_of(arguments: Namespace, default: Path) -> Output:
    return Output(arguments.out or default, arguments.overwrite, command_line(arguments.argv))
