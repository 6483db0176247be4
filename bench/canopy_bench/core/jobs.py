"""Independent jobs, run on this machine's cores or by a Dask cluster that shares its file system."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from canopy_bench.core.digests import source_digest
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import bar, log

Item = TypeVar("Item")
Value = TypeVar("Value")
_MOST_JOBS = 4096
_MOST_SUBMITTED = 8192  # Each job that waits for a forked worker takes about 2 kB.
_CONNECT_S = 10
_TRIAL_S = 0.1
"""Jobs are timed in this process for so many CPU seconds before their pace is believed."""
_FORKING_S, _IMPORTING_S, _IMPORTING_TORCH_S = 0.05, 1.5, 5.0
"""A new worker needs about so many seconds before its first job."""
_SETTINGS = ("CANOPY_BENCH_CACHE", "CANOPY_BENCH_CACHE_GIB", "CANOPY_BENCH_DATA")
_INHERITED = "inherited"

_loaded: dict[str, Callable[[Any], Any]] = {}
"""In a worker, the function of the current jobs, by the name of their `_Work` or as `_INHERITED`."""
# Torch's seed, the working folder and the environment belong to a process, so its threads take turns.
_one_job_at_a_time = threading.Lock()


@dataclass(frozen=True)
class Executor:
    """An executor says where jobs run. It holds no process or connection, so it is free to make and to copy."""

    jobs: int | None = None
    """The cores to use. None is all of them, but only for work that repays the start of processes."""
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.jobs is not None and not 1 <= self.jobs <= _MOST_JOBS:
            raise InputError(f"--jobs must be from 1 to {_MOST_JOBS:,}, not {self.jobs}.")

    def processes(self, threads: int = 1) -> int:
        """Counts the jobs of so many threads that this machine runs at once. Torch takes a thread a physical core."""
        from joblib import cpu_count

        # A daemon may not start any, and the cores around a job are busy with the others.
        if multiprocessing.current_process().daemon or _one_job_at_a_time.locked():
            return 1
        return max((self.jobs or cpu_count(only_physical_cores=threads > 1)) // threads, 1)

    def map(
        self,
        title: str,
        function: Callable[[Item], Value],
        items: Sequence[Item],
        *,
        threads: int = 1,
        can_fork: bool = True,
        are_long: bool = False,
    ) -> Iterator[Value]:
        """Yields `function(item)` for each item, in order. A job may be run twice, so it writes whole files or none.

        `function` may be a closure, and reaches each worker once. A job keeps `threads` cores busy. Unless the jobs
        `are_long`, the first are done in this process, until it is clear that workers would save time.
        """
        if self.scheduler:
            values = _on_cluster(self.scheduler, function, items)
        else:
            at_once = are_long or self.jobs is not None
            values = _on_this_machine(function, items, self.processes(threads), can_fork, at_once)
        yield from bar(title, values, len(items))


def in_background(action: Callable[[Item], None], items: Iterable[Item]) -> Iterator[Item]:
    """Passes the items on, while a thread acts on each in their order."""
    with ThreadPoolExecutor(1) as thread:
        acting = thread.submit(lambda: None)
        for item in items:
            acting.result()
            acting = thread.submit(action, item)
            yield item
        acting.result()


class _Work(NamedTuple):
    """What all jobs of one call share, for workers that did not inherit it by a fork."""

    name: str
    pickled: np.ndarray
    """The function. As an array, joblib sends a large one through a file, and only once."""
    folder: str
    settings: dict[str, str]
    code: str | None

    @classmethod
    def of(cls, function: Callable[[Any], Any], code: str | None = None) -> "_Work":
        import cloudpickle

        settings = {name: os.environ.get(name, "") for name in _SETTINGS}
        return cls(uuid.uuid4().hex, np.frombuffer(cloudpickle.dumps(function), np.uint8), os.getcwd(), settings, code)  # noqa: PTH109


def _run(item: Any, work: _Work) -> Any:
    import cloudpickle

    if work.code and work.code != source_digest():
        raise InputError("A Dask worker has another version of canopy-bench. Install this one, and restart it.")
    if not os.path.isdir(work.folder):  # noqa: PTH112
        raise InputError(f"A worker cannot see {work.folder}. Run the command in a folder that all workers share.")
    with _one_job_at_a_time, chdir(work.folder), redirect_stdout(sys.stderr):
        os.environ.update(work.settings)
        if work.name not in _loaded:
            _loaded.clear()
            _loaded[work.name] = cloudpickle.loads(work.pickled.data)
        return _loaded[work.name](item)


def _on_this_machine(
    function: Callable[[Item], Value], items: Sequence[Item], processes: int, can_fork: bool, at_once: bool
) -> Iterator[Value]:
    fork = can_fork and sys.platform == "linux"  # It is safe only there.
    start_s, spent = _FORKING_S if fork else _IMPORTING_TORCH_S if "torch" in sys.modules else _IMPORTING_S, 0.0
    for done, item in enumerate(items):
        left = len(items) - done
        workers = min(processes, left)
        saving = left * (1 - 1 / workers) * spent / done if spent > _TRIAL_S else 0.0
        if workers > 1 and (at_once or saving > start_s):
            try:
                yield from (_forked if fork else _spawned)(function, items[done:], workers)
            except BrokenProcessPool as error:
                raise InputError(
                    "A worker process was killed, perhaps for lack of memory. "
                    "The same command with a smaller --jobs goes on from there."
                ) from error
            return
        began = time.process_time()
        value = function(item)
        spent += time.process_time() - began
        yield value


def _forked(function: Callable[[Item], Value], items: Sequence[Item], workers: int) -> Iterator[Value]:
    """Forked workers need no imports and no copy of the jobs. joblib's would wait for ever for one that was killed."""
    inherited, submitted = {_INHERITED: lambda number: function(items[number])}, deque[Future[Value]]()
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (os.getpid(), inherited))
    try:
        for number in range(len(items)):
            submitted.append(pool.submit(_run_inherited, number))
            if len(submitted) == _MOST_SUBMITTED:
                yield submitted.popleft().result()
        while submitted:
            yield submitted.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _run_inherited(number: int) -> Any:
    with _one_job_at_a_time, redirect_stdout(sys.stderr):
        return _loaded[_INHERITED](number)


def _spawned(function: Callable[[Item], Value], items: Sequence[Item], workers: int) -> Iterator[Value]:
    from joblib import Parallel, delayed

    work = _Work.of(function)
    parallel = Parallel(workers, "loky", return_as="generator", initializer=_start_worker, initargs=(os.getpid(), {}))
    yield from parallel(delayed(_run)(item, work) for item in items)


def _start_worker(parent: int, inherited: dict[str, Callable[[Any], Any]]) -> None:
    def end_with_parent() -> None:
        """An orphan would hold its parent's locks for ever."""
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    _loaded.update(inherited)
    log.setLevel(max(log.getEffectiveLevel(), logging.WARNING))  # Several workers' progress would be a jumble.
    # Ctrl-C reaches every process, and only the first has something to say.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if os.name == "posix":
        threading.Thread(target=end_with_parent, daemon=True).start()


def _on_cluster(address: str, function: Callable[[Item], Value], items: Sequence[Item]) -> Iterator[Value]:
    from distributed import Client, KilledWorker

    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address}. Give the address that `dask scheduler` prints."
        ) from error
    with client:
        # Scattered data would be lost with its worker, but the result of a task is computed again.
        work = client.submit(_Work, *_Work.of(function, source_digest()), pure=False)
        futures = client.map(_run, items, work=work, pure=False)[::-1]
        try:
            while futures:
                yield futures.pop().result()
        except KilledWorker as error:
            raise InputError("Each Dask worker that tried one of the jobs died. Give them more memory.") from error
