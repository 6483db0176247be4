"""Running a measurement so that running out of memory is an answer, and leaves nothing behind."""

import gc
import multiprocessing
import pickle
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import torch

from canopy_bench.core.errors import InputError
from canopy_bench.results.provenance import reason_of

Measurement = Callable[[], dict[str, Any]]


def in_this_process(measure: Measurement) -> dict[str, Any] | None:
    """None when it ran out of memory."""
    try:
        return measure()
    except MemoryError:
        return None


class MeasuringProcess:
    """Takes one measurement after another. It starts when needed, anew after a failure, and ends with this object."""

    def __init__(self) -> None:
        self._process: Any = None

    def measure(self, measure: Measurement) -> dict[str, Any] | None:
        """None when it ran out of memory, or the system killed it, which is how Linux reports that of the host."""
        if self._process is None:
            self._start()
        process = self._process
        try:
            self._pipe.send_bytes(pickle.dumps(measure))
            answer: dict[str, Any] | str | None = self._pipe.recv()
        except (EOFError, ConnectionError):
            process.join()
            killed = process.exitcode == -getattr(signal, "SIGKILL", 9)
            answer = None if killed else f"its process ended with status {process.exitcode}"
        if not isinstance(answer, dict):
            self.close()  # An error can leave CUDA unusable.
        if isinstance(answer, str):
            raise InputError(answer)
        return answer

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
            answer = _answer(pipe.recv_bytes())
            if torch.cuda.is_initialized() and isinstance(answer, dict):
                gc.collect()
                torch.cuda.empty_cache()  # The run needs that memory back.
            pipe.send(answer)


def _answer(measure: bytes) -> dict[str, Any] | str | None:
    try:
        return in_this_process(pickle.loads(measure))
    except Exception as error:
        return reason_of(error)
