"""`bench score`."""

from argparse import Namespace
from dataclasses import replace

from canopy_bench.cli.common import print_results
from canopy_bench.cli.labels import encoding_of
from canopy_bench.cli.score_map import FOR_LABEL_FILES, FOR_MAPS, score_map
from canopy_bench.cli.score_settings import SCORES, output_of, refuse, table_options
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.results import Result
from canopy_bench.results.folder import default_out
from canopy_bench.scoring.table_values import Encodings
from canopy_bench.workflows.score import score_table


def execute(arguments: Namespace) -> None:
    if bool(arguments.table) == bool(arguments.map):
        raise InputError("Give either a prediction table or --map.")
    results = _score_table(arguments) if arguments.table else score_map(arguments)
    log.info(f"The result is in {results[0].folder}.\n")
    print_results(results, arguments)


def _score_table(arguments: Namespace) -> list[Result]:
    refuse(arguments, (*FOR_MAPS, *FOR_LABEL_FILES), "is for --map")
    encodings = Encodings(encoding_of(arguments), encoding_of(arguments, "map_"), encoding_of(arguments, "sd_"))
    options = replace(table_options(arguments), columns=dict(arguments.column), encodings=encodings)
    task = None
    if arguments.task:
        from canopy_bench.tasks import load_task

        task = load_task(arguments.task, arguments.folds)
    return score_table(
        arguments.table,
        output_of(arguments, default_out(task.name) if task else SCORES),
        options,
        name=arguments.name,
        task=task,
        folds=arguments.folds,
        recalibrate=arguments.recalibrate,
    )
