"""`bench score`."""

from argparse import Namespace

from canopy_bench.cli.common import print_results
from canopy_bench.cli.score_map import FOR_LABEL_FILES, score_map
from canopy_bench.cli.score_settings import SCORES, output_of, refuse, result_name, table_options
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.io.tables import open_table
from canopy_bench.results import Result
from canopy_bench.results.folder import PREDICTIONS_FILE, RECORD_FILE
from canopy_bench.scoring.prediction_table import PredictionTable


def execute(arguments: Namespace) -> None:
    if bool(arguments.table) == bool(arguments.map):
        raise InputError("Give either a prediction table or --map.")
    results = _score_table(arguments) if arguments.table else score_map(arguments)
    print_results(results, arguments.json)
    log.info(f"\nThe result is in {results[0].folder}.")


def _score_table(arguments: Namespace) -> list[Result]:
    refuse(arguments, ("sd", "task", "folds", "power_beams", "night", *FOR_LABEL_FILES), "is for --map")
    path, output = arguments.table, output_of(arguments, SCORES)
    in_a_result = path.name == PREDICTIONS_FILE and path.with_name(RECORD_FILE).is_file()
    name = result_name(arguments, path.resolve().parent.name if in_a_result else path.stem)
    table = PredictionTable(open_table(path), table_options(arguments))
    results = [output.add_outside(name, table)]
    return [*results, output.add_held_out(name, table)] if arguments.recalibrate else results
