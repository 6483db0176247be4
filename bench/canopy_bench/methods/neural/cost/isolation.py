"""Running a measurement so that running out of memory is an answer, and leaves nothing behind."""

import multiprocessing
import pickle
import signal
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from canopy_bench.core.errors import InputError

Measurement = Callable[[], dict[str, Any]]


def in_this_process(measure: Measurement) -> dict[str, Any] | None:
    """None when it ran out of memory."""
    try:
        return measure()
    except MemoryError:
        return None


def in_own_process(measure: Measurement) -> dict[str, Any] | None:
    """Also None when the system killed it, which is how Linux reports a lack of host memory."""
    # A fork server has imported torch and used nothing of it, so each process starts both fresh and fast.
    context: Any = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
    context.set_forkserver_preload(["canopy_bench.methods.neural.cost.profiler", "torch._dynamo"])
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=_send, args=(pickle.dumps(measure), writer))
    process.start()
    writer.close()
    try:
        answer: dict[str, Any] | str | None = reader.recv()
    except EOFError:
        process.join()
        killed = process.exitcode == -getattr(signal, "SIGKILL", 9)
        answer = None if killed else f"its process ended with status {process.exitcode}"
    process.join()
    if isinstance(answer, str):
        raise InputError(f"The cost could not be measured: {answer}")
    return answer


def _send(measure: bytes, pipe: Connection) -> None:
    sys.stdout = sys.stderr  # a plugin may print
    try:
        pipe.send(in_this_process(pickle.loads(measure)))
    except Exception as error:
        pipe.send(f"{type(error).__name__}: {error}")
