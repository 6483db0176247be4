"""Reading HDF5 files on a server, from several threads.

h5py serves one thread at a time, so a thread that waited for the network inside it would hold up all the others.
Here a read stops at the first bytes that have not arrived, fetches them outside h5py, and starts again.
"""

import threading
from collections.abc import Callable
from functools import cache
from typing import TypeVar

import h5py

from canopy_bench.io.catalogues.remote_file import HEADER, LEAST_BYTES, Cursor, RemoteFile, Span

_MOST_READ_AHEAD = 2**20
_ONE_AT_A_TIME = threading.Lock()

Found = TypeVar("Found")


def read_hdf5(file: RemoteFile, read: Callable[[h5py.File], Found]) -> Found:
    """Returns what `read` finds in the file. It may be called many times, and must return no h5py object."""
    gaps: list[Span] = []

    @cache
    def stored(span: Span) -> bytes:
        if file.gaps(span):
            gaps.append(span)
            raise BlockingIOError
        return file.stored(span)

    wanted, read_ahead = HEADER, LEAST_BYTES
    while True:
        file.fetch(wanted)
        gaps.clear()
        with _ONE_AT_A_TIME, file.reading("an HDF5 file", OSError, KeyError, RuntimeError):
            try:
                # The file is opened anew, since HDF5's caches cannot be trusted after a failed read.
                with h5py.File(Cursor(stored, file.size or 0), "r") as opened:
                    found = read(opened)
            except Exception:  # h5py may turn a failed read into any error, or into none.
                if not gaps:
                    raise
        if not gaps:
            return found
        gap = gaps[0]
        # HDF5 asks for a dataset's chunks one by one, so a run of neighbouring reads fetches ever more ahead.
        is_next = wanted.start <= gap.start <= wanted.stop
        read_ahead = min(2 * read_ahead, _MOST_READ_AHEAD) if is_next else LEAST_BYTES
        wanted = Span(gap.start, max(gap.stop, gap.start + read_ahead))
