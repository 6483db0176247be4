"""What several commands share."""

import json
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import AbstractContextManager, redirect_stdout
from dataclasses import fields
from pathlib import Path
from typing import Any

from canopy_bench.report.entries import by_task
from canopy_bench.report.overview import terminal_report
from canopy_bench.results import Result
from canopy_bench.results.folder import folder_name


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1, allow_nan=False))


def print_results(results: Sequence[Result], as_json: bool) -> None:
    if as_json:
        print_json([result.record for result in results])
    else:
        print("\n\n".join(map(terminal_report, by_task(results))))


def prints_as_messages() -> AbstractContextManager[Any]:
    """Whatever a plugin or a library prints must not end up in the results or the JSON."""
    return redirect_stdout(sys.stderr)


def given(arguments: Namespace, settings: type) -> dict[str, Any]:
    """The options that were given, of those named as the fields of a dataclass."""
    values = {field.name: getattr(arguments, field.name, None) for field in fields(settings)}
    return {name: value for name, value in values.items() if value is not None}


def default_out(task: str, seed: int = 0) -> Path:
    return Path("results", folder_name(task) + f"-seed{seed}" * bool(seed))
