"""What several commands share."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from canopy_bench.core.errors import UNUSABLE_INPUT, InputError
from canopy_bench.core.progress import log
from canopy_bench.workflows.requests.shared import WritesResults

if TYPE_CHECKING:
    from canopy_bench.results import Result


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1, allow_nan=False))


def print_results(results: Sequence["Result"], request: WritesResults) -> None:
    from canopy_bench.report.entries import by_task
    from canopy_bench.report.overview import terminal_report

    if request.json:
        print_json([result.record.to_json() for result in results])
    else:
        print("\n\n".join(terminal_report(of_task, all_tables=request.all_tables) for of_task in by_task(results)))


def report_failures(failures: Sequence[InputError]) -> int:
    for error in failures:
        log.error(f"error: {error}")
    return UNUSABLE_INPUT if failures else 0
