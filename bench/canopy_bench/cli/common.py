"""What several commands share."""

import json
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from canopy_bench.core.errors import UNUSABLE_INPUT, InputError
from canopy_bench.core.progress import log
from canopy_bench.io.values import Encoding

if TYPE_CHECKING:
    from canopy_bench.results import Result


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1, allow_nan=False))


def print_results(results: Sequence["Result"], arguments: Namespace) -> None:
    from canopy_bench.report.entries import by_task
    from canopy_bench.report.overview import terminal_report

    if arguments.json:
        print_json([result.record.to_json() for result in results])
    else:
        print("\n\n".join(terminal_report(of_task, all_tables=arguments.all_tables) for of_task in by_task(results)))


def given(arguments: Namespace, settings: type) -> dict[str, Any]:
    """The options that were given, of those named as the fields of a dataclass."""
    values = {field.name: getattr(arguments, field.name, None) for field in fields(settings)}
    return {name: value for name, value in values.items() if value is not None}


def refuse(arguments: Namespace, options: Sequence[str], reason: str) -> None:
    """Refuse options that this mode of a command would ignore. They are named as `arguments` names them."""
    for option, flag in getattr(arguments, "typed", {}).items():
        if option in options:
            raise InputError(f"{flag} {reason}. Leave it out.")


def report_failures(failures: Sequence[InputError]) -> int:
    for error in failures:
        log.error(f"error: {error}")
    return UNUSABLE_INPUT if failures else 0


def encoding_of(arguments: Namespace, prefix: str = "") -> Encoding:
    scale, nodata, valid_range = (getattr(arguments, prefix + key) for key in ("scale", "nodata", "valid_range"))
    return Encoding(scale, tuple(nodata), valid_range)
