"""The rasters that this process keeps open: few enough for any system's limit, and none across a fork."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager

from rasterio.io import DatasetReader

MAX_OPEN_FILES = 96

_open: OrderedDict[Hashable, tuple[DatasetReader, ExitStack]] = OrderedDict()
# A GDAL dataset must not be read by two threads at once, or closed while it is being read.
_lock = threading.Lock()


@contextmanager
def borrow(key: Hashable, open_into: Callable[[ExitStack], DatasetReader]) -> Iterator[DatasetReader]:
    """The dataset kept under `key`. `open_into` opens it, and leaves what must be closed on the stack."""
    with _lock:
        if key not in _open:
            _close_all_but(MAX_OPEN_FILES - 1)
            with ExitStack() as stack:
                _open[key] = (open_into(stack), stack.pop_all())
        _open.move_to_end(key)
        yield _open[key][0]


def _close_all_but(count: int) -> None:
    while len(_open) > count:
        _, (_, stack) = _open.popitem(last=False)
        stack.close()


def _before_fork() -> None:
    """Parent and child would share each file's position, and read each other's blocks."""
    _lock.acquire()
    _close_all_but(0)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release)
