"""`bench fetch`."""

import shlex
import tomllib
from argparse import Namespace
from typing import Any

from canopy_bench.cli.common import given
from canopy_bench.workflows.fetching.fetch import fetch
from canopy_bench.workflows.fetching.request import FetchRequest


def execute(arguments: Namespace) -> None:
    label_options = {key: _value(text) for key, text in arguments.label_option}
    outcome = fetch(FetchRequest(**given(arguments, FetchRequest), label_options=label_options))
    if arguments.dry_run:
        print(outcome)
    else:
        command = "predict DIR/NAME --out MAP.tif" if "labels" in (arguments.without or ()) else "run --folds 3"
        print(f"{outcome} is ready. Next: bench {command} --task {shlex.quote(str(outcome))}")


def _value(text: str) -> Any:
    """As in a task file, where plain text needs no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
