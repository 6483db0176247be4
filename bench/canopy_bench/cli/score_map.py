"""`bench score --map`."""

from argparse import Namespace

from canopy_bench.cli.score_settings import SCORES, output_of, refuse, result_name, table_options
from canopy_bench.core.errors import InputError
from canopy_bench.results import Result
from canopy_bench.results.folder import default_out
from canopy_bench.scoring.prediction_table import TableOptions

FOR_LABEL_FILES = (
    *("labels", "height", "lon", "lat", "track", "shot", "year", "crs", "layer", "min_sensitivity", "reduce"),
    *("power_beams", "night"),
)
FOR_MAPS = ("sd", "overlap")
_FIXED_BY_A_TASK = (
    *("target", "unit", "bins", "by", "block", "independent", "label", "scale", "nodata", "valid_range"),
    *FOR_LABEL_FILES,
)


def score_map(arguments: Namespace) -> list[Result]:
    from canopy_bench.cli.labels import encoding_of, label_options
    from canopy_bench.io.globs import expanded
    from canopy_bench.io.maps.published import PublishedMap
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
    )
    name = result_name(arguments, published.paths[0].stem)
    if arguments.task:
        refuse(arguments, _FIXED_BY_A_TASK, "cannot go with --task, which settles it")
        task = load_task(arguments.task, arguments.folds)
        options = TableOptions(family=arguments.family, resamples=arguments.resamples)
        output = output_of(arguments, default_out(task.name))
        return workflow.score_map(name, published, task, options, output, arguments.recalibrate)
    if not arguments.labels:
        raise InputError("A map needs labels to be scored against. Give --labels FILE or --task FILE.toml.")
    refuse(arguments, ("label", "folds"), "is not for --labels, whose label column is --height")
    labels = workflow.LabelFiles(expanded(arguments.labels), label_options(arguments))
    output = output_of(arguments, SCORES)
    return workflow.score_map(name, published, labels, table_options(arguments), output, arguments.recalibrate)
