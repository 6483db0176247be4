"""`bench score --map`."""

from argparse import Namespace

from canopy_bench.cli.common import default_out
from canopy_bench.cli.score_settings import SCORES, output_of, refuse, result_name, table_options
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.results import Result
from canopy_bench.scoring.prediction_table import TableOptions

FOR_LABEL_FILES = ("labels", "height", "lon", "lat", "track", "crs", "layer", "nodata", "min_sensitivity")
_FIXED_BY_A_TASK = ("target", "unit", "bins", "by", "block", "independent", "label", *FOR_LABEL_FILES)


def score_map(arguments: Namespace) -> list[Result]:
    from canopy_bench.cli.labels import label_options
    from canopy_bench.io.labels import read_labels
    from canopy_bench.tasks import load_task
    from canopy_bench.workflows.score_map import PublishedMap, score_on_labels, score_on_task

    levels = None if arguments.sd else arguments.levels
    published = PublishedMap(result_name(arguments, arguments.map[0].stem), arguments.map, arguments.sd, levels)
    if arguments.task:
        refuse(arguments, (*_FIXED_BY_A_TASK, "power_beams", "night"), "cannot go with --task, which settles it")
        task = load_task(arguments.task, arguments.folds)
        options = TableOptions(family=arguments.family, resamples=arguments.resamples)
        return score_on_task(
            published, task, options, output_of(arguments, default_out(task.name)), arguments.recalibrate
        )
    if not arguments.labels:
        raise InputError("A map needs labels to be scored against. Give --labels FILE or --task FILE.toml.")
    refuse(arguments, ("label", "folds"), "is not for --labels, whose label column is --height")
    keep = [column for column, _ in arguments.by] + [arguments.block] * bool(arguments.block)
    labels = read_labels(arguments.labels, label_options(arguments, [name for name in keep if name != "track"]))
    for note in labels.notes:
        log.info(note)
    return score_on_labels(
        published, labels, table_options(arguments), output_of(arguments, SCORES), arguments.recalibrate
    )
