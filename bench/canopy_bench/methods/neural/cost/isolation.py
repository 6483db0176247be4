"""Running a measurement so that running out of memory is an answer, and leaves nothing behind."""

import gc
import multiprocessing
import pickle
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import torch

from canopy_bench.core.provenance import reason_of

Outcome = dict[str, Any] | str | None
"""A measurement gives its figures, the reason why it failed, or None if it ran out of memory."""
Measurement = Callable[[], Outcome]


def attempt(measure: Measurement) -> Outcome:
    try:
        return measure()
    except MemoryError:
        return None
    except Exception as error:
        return reason_of(error)


class MeasuringProcess:
    """Takes one measurement after another. It starts when needed, anew after a failure, and ends with this object."""

    def __init__(self) -> None:
        self._process: Any = None

    def measure(self, measure: Measurement) -> Outcome:
        if self._process is None:
            self._start()
        try:
            self._pipe.send_bytes(pickle.dumps(measure))
            outcome: Outcome = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            # Linux kills a process when the host runs out of memory.
            killed = self._process.exitcode == -getattr(signal, "SIGKILL", 9)
            outcome = None if killed else f"its process ended with status {self._process.exitcode}"
        if not isinstance(outcome, dict):
            self.close()  # An error can leave CUDA unusable.
        return outcome

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._pipe.close()
            self._process.join()
            self._process = None

    def _start(self) -> None:
        # A fork server has imported torch and used nothing of it, so a process starts both fresh and fast.
        context: Any = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
        context.set_forkserver_preload(["canopy_bench.methods.neural.cost.profiler"])
        self._pipe, far_end = context.Pipe()
        process = context.Process(target=_serve, args=(far_end,), daemon=True)
        process.start()
        far_end.close()
        self._process = process


def _serve(pipe: Connection) -> None:
    sys.stdout = sys.stderr  # a plugin may print
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while True:
            outcome = attempt(partial(_call, pipe.recv_bytes()))
            if torch.cuda.is_initialized() and isinstance(outcome, dict):
                gc.collect()
                torch.cuda.empty_cache()  # The run needs that memory back.
            pipe.send(outcome)


def _call(pickled: bytes) -> Outcome:
    """Unpickling imports any plugin, so it can fail as a measurement can."""
    measure: Measurement = pickle.loads(pickled)
    return measure()
