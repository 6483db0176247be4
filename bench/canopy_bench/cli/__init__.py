"""The `bench` command. Each subcommand is a module whose `execute` takes its request and prints the outcome."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module
from typing import TextIO

from canopy_bench.cli.parser import build_parser, commands
from canopy_bench.core.errors import UNUSABLE_INPUT, InputError, as_input_errors
from canopy_bench.core.progress import log, showing_messages
from canopy_bench.core.provenance import command_line

_INTERRUPTED = 130


@atexit.register
def _skip_last_collection() -> None:
    """Python searches every library's objects for cycles as it ends, which takes a fifth of a second or more."""
    if "torch" not in sys.modules:  # Its triton would report all that is not collected as leaked.
        gc.freeze()


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    typed = vars(build_parser().parse_args(argv))
    command = typed.pop("command")
    # A thread of torch's that spins while it waits takes, on a busy machine, the core of the one that it waits for.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # Held back until the status is known, so that a closed pipe or a narrow locale cannot change it.
    printed, status = io.StringIO(), UNUSABLE_INPUT
    with showing_messages("quiet" in typed), redirect_stdout(printed):
        try:
            with as_input_errors(command):
                request = commands()[command](**typed)
                request.command = command_line(argv)
                status = import_module(f"canopy_bench.cli.{command}").execute(request) or 0
        except InputError as error:
            log.error(f"error: {error}")
        except KeyboardInterrupt:
            log.error("Interrupted. The same command goes on from its last checkpoint.")
            status = _INTERRUPTED
    _deliver("", sys.stderr)
    return status if _deliver(printed.getvalue(), sys.stdout) else status or UNUSABLE_INPUT


def _deliver(text: str, stream: TextIO | None) -> bool:
    """Prints the text. Returns False if that failed, unless the cause is a reader that closed its pipe."""
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="replace")
    try:
        print(text, end="", file=stream, flush=True)
    except OSError as error:
        assert stream
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python tries again as it exits
        return isinstance(error, BrokenPipeError)
    return True
