"""The rasters that this process keeps open: within the system's limit, and none across a fork."""

import atexit
import os
import random
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager

from rasterio.io import DatasetReader

from canopy_bench.core.errors import InputError
from canopy_bench.io.files import Stamp

# Half of what the system allows, which on Linux holds a year of Sentinel-2 with a file for each band.
MAX_OPEN_FILES = min(os.sysconf("SC_OPEN_MAX") // 2, 512) if hasattr(os, "sysconf") else 256

_open: dict[Hashable, DatasetReader] = {}
# A GDAL dataset must not be read by two threads at once, or closed while it is being read.
_lock = threading.Lock()
_chance = random.Random(0)


@contextmanager
def borrow(key: Hashable, open_file: Callable[[], DatasetReader], stamps: Sequence[Stamp]) -> Iterator[DatasetReader]:
    """Yields the open file, and raises afterwards if a file of `stamps` has changed."""
    with _lock:
        try:
            if key not in _open:
                _close_all_but(MAX_OPEN_FILES - 1)
                _open[key] = open_file()
            yield _open[key]
        finally:
            # Also after a failure, since a file that is being replaced looks damaged.
            _check(stamps)


def lend(key: Hashable, file: DatasetReader) -> None:
    """Puts an open file with the same numbers in the place of that of `key`."""
    with _lock:
        if key in _open:
            _open[key].close()
        _open[key] = file


def close_all() -> None:
    """Closing the files also frees the blocks that GDAL keeps of them."""
    with _lock:
        _close_all_but(0)


def _check(stamps: Sequence[Stamp]) -> None:
    try:
        for stamp in stamps:
            stamp.check()
    except InputError:
        _close_all_but(0)  # What was decoded of the other version must not be met again.
        raise


def _close_all_but(count: int) -> None:
    # A scene's files are read in a cycle. Were it longer than the pool, the oldest would always be needed next.
    while len(_open) > count:
        _open.pop(_chance.choice(list(_open))).close()


def _before_fork() -> None:
    """Parent and child would share each file's position, and read each other's blocks."""
    _lock.acquire()
    _close_all_but(0)


# A file that is closed while Python is being torn down makes rasterio print errors.
atexit.register(close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release)
