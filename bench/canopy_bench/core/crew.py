"""Work that is shared among cores, `torchrun` processes and machines, and is never done twice.

Processes meet only in the cache: each job's result is an entry, made under a lock. So they need no connection to
each other, a kill loses only the jobs in hand, and a machine that cannot see the others' cache does the work itself.
"""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from typing import Any, TypeVar

from canopy_bench.core.cache import Cache
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import bar
from canopy_bench.core.shelves import insist

Item = TypeVar("Item")
Value = TypeVar("Value")
_ALONE_S = 0.08
"""Work that ends sooner than this is not worth further processes."""
_AHEAD = 4
_work: Callable[[int], Any]


def usable_cores(alone: bool = False) -> int:
    """This process's share, or all if the others wait. Workers are forked, which is safe on Linux only."""
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return 1
    processes = 1 if alone else int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return max(len(os.sched_getaffinity(0)) // processes, 1)


@dataclass(frozen=True)
class Job:
    key: str
    make: Callable[[], bytes]
    has_parts: bool = False
    """Whether it leaves further entries on the shelf, which may be lost while its own is not."""
    is_whole: Callable[[bytes], bool] = lambda _: True


@dataclass(frozen=True)
class Crew:
    shelf: Cache
    cores: int = field(default_factory=usable_cores)
    distrusts_parts: bool = False

    def stored(self, job: Job) -> bytes | None:
        found = None if job.has_parts and self.distrusts_parts else self.shelf.get(job.key)
        return found if found is not None and job.is_whole(found) else None

    def once(self, job: Job) -> bytes:
        if (found := self.stored(job)) is not None:
            return found
        with self.shelf.claim(job.key):
            if (found := self.stored(job)) is None:
                found = job.make()
                insist(self.shelf.put(job.key, found))
            return found

    def results(self, title: str, jobs: Sequence[Job]) -> Iterator[bytes]:
        return self.map(title, self.once, jobs)

    def take_share(self, title: str, jobs: Sequence[Job]) -> None:
        """Under `torchrun`, do this process's part of the jobs that one process will then collect."""
        rank, size = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
        if size > 1 and not self.distrusts_parts:
            deque(self.results(title, jobs[rank::size]), maxlen=0)

    def map(self, title: str, function: Callable[[Item], Value], items: Sequence[Item]) -> Iterator[Value]:
        """In order."""
        done, spent = 0, 0.0
        with bar(title, total=len(items)) as shown:
            while done < len(items) and (spent < _ALONE_S or min(self.cores, len(items) - done) < 2):
                began = time.monotonic()
                value = function(items[done])
                done, spent = done + 1, spent + time.monotonic() - began
                shown.update()
                yield value
            for value in _forked(lambda number: function(items[number]), range(done, len(items)), self.cores):
                shown.update()
                yield value


def on_all_cores(function: Callable[[Item], Value], items: Sequence[Item]) -> Iterator[Value]:
    """In order. For the one process that works while the others wait."""
    cores = min(usable_cores(alone=True), len(items))
    return (
        _forked(lambda number: function(items[number]), range(len(items)), cores) if cores > 1 else map(function, items)
    )


def _forked(work: Callable[[int], Value], numbers: range, cores: int) -> Iterator[Value]:
    if not numbers:
        return
    context, waiting = multiprocessing.get_context("fork"), deque[Future[Value]]()
    pool = ProcessPoolExecutor(min(cores, len(numbers)), context, _start_worker, (work,))
    try:
        for number in numbers:
            waiting.append(pool.submit(_do, number))
            if len(waiting) > _AHEAD * cores:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    except BrokenProcessPool as error:
        raise InputError(
            "A process that was reading files was killed, perhaps for lack of memory. "
            "`bench prepare --cores N` goes on from there with fewer."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(work: Callable[[int], Any]) -> None:
    global _work
    _work = work
    # Ctrl-C reaches every process, and only the first has something to say.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """An orphan would hold its parent's locks for ever."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _do(number: int) -> Any:
    return _work(number)
