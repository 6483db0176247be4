"""The `bench` command. Each subcommand is a module with `execute`, imported only when it is called."""

import errno
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from canopy_bench.cli.parser import build_parser
from canopy_bench.core.errors import FAILED_CHECK, UNUSABLE_INPUT, InputError
from canopy_evaluators.scheme import EvaluationError

_INTERRUPTED = 130
_REMEDIES = {
    errno.ENOSPC: "Free some disk space and run the same command again.",
    errno.EDQUOT: "Free some disk space and run the same command again.",
    errno.EACCES: "Check its permissions, or choose another --out.",
    errno.EROFS: "Choose another --out.",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    arguments = build_parser().parse_args(argv)
    arguments.argv = argv
    log = logging.getLogger("canopy_bench")
    log.handlers, log.propagate = [logging.StreamHandler(sys.stderr)], False
    leads = os.environ.get("RANK", "0") == "0"
    log.setLevel(logging.ERROR if not leads else logging.WARNING if arguments.quiet else logging.INFO)
    try:
        return int(import_module(f"canopy_bench.cli.{arguments.command}").execute(arguments) or 0)
    except (InputError, EvaluationError) as error:
        log.error(f"error: {error}")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED_CHECK
    except OSError as error:
        log.error(f"error: {error}. {_REMEDIES.get(error.errno or 0, 'Check the path and the disk.')}")
    except MemoryError:
        log.error("error: Out of memory. Lower --batch-size, or use a smaller patch or backbone.")
    except KeyboardInterrupt:
        log.error("Interrupted. The same command goes on from its last checkpoint.")
        return _INTERRUPTED
    return UNUSABLE_INPUT
