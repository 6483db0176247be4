"""`bench score`."""

from argparse import Namespace

from canopy_bench.cli.common import print_results
from canopy_bench.cli.score_map import FOR_LABEL_FILES, score_map
from canopy_bench.cli.score_settings import SCORES, output_of, refuse, table_options
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.results import Result
from canopy_bench.workflows.score import score_table


def execute(arguments: Namespace) -> None:
    if bool(arguments.table) == bool(arguments.map):
        raise InputError("Give either a prediction table or --map.")
    results = _score_table(arguments) if arguments.table else score_map(arguments)
    print_results(results, arguments.json)
    log.info(f"\nThe result is in {results[0].folder}.")


def _score_table(arguments: Namespace) -> list[Result]:
    refuse(arguments, ("sd", "task", "folds", "power_beams", "night", *FOR_LABEL_FILES), "is for --map")
    output, options = output_of(arguments, SCORES), table_options(arguments)
    return score_table(arguments.table, output, options, name=arguments.name, recalibrate=arguments.recalibrate)
