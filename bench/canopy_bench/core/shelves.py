"""Stand-ins for the cache, which lose nothing and last only as long as this process."""

import shutil
import socket
import sys
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import gettempdir, mkdtemp

from filelock import BaseFileLock, FileLock

from canopy_bench.core.cache import Cache
from canopy_bench.core.temporary_folder import unwritable

_PREFIX, _LOCK, _CLAIMED = "canopy-bench-shelf-", "lock", "claimed"


class Lost(Exception):
    """An entry that later work stands on is gone, is damaged, or could not be stored."""


def needed(stored: bytes | None) -> bytes:
    if stored is None:
        raise Lost
    return stored


def insist(was_stored: bool) -> None:
    if not was_stored:
        raise Lost


class TemporaryShelf(Cache):
    def __init__(self) -> None:
        _delete_abandoned()
        super().__init__(Path(mkdtemp(prefix=f"{_PREFIX}{socket.gethostname()}-")), limit=sys.maxsize)
        lock = FileLock(self.folder / _LOCK, thread_local=False)
        with suppress(OSError, NotImplementedError):
            lock.acquire()
            (self.folder / _CLAIMED).touch()
        weakref.finalize(self, _delete, self.folder, lock)

    def _failed(self, error: OSError) -> None:
        raise unwritable(error) from error


def _delete(folder: Path, lock: BaseFileLock) -> None:
    lock.release()
    shutil.rmtree(folder, ignore_errors=True)


def _delete_abandoned() -> None:
    """A process that is killed leaves its shelf, which may be gigabytes. Another machine's lock may not be seen."""
    for claimed in Path(gettempdir()).glob(f"{_PREFIX}{socket.gethostname()}-*/{_CLAIMED}"):
        lock = FileLock(claimed.with_name(_LOCK))
        with suppress(OSError, NotImplementedError):  # Its Timeout is one.
            lock.acquire(blocking=False)
            _delete(claimed.parent, lock)


class MemoryShelf(Cache):
    def __init__(self) -> None:
        super().__init__(limit=sys.maxsize)
        self._entries: dict[str, bytes] = {}

    def _read(self, key: str, start: int, *lengths: int) -> list[bytes]:
        entry, parts = self._entries.get(key, b""), []
        for length in lengths:
            parts.append(entry[start:] if length < 0 else entry[start : start + length])
            start += length
        return parts

    def _write(self, key: str, parts: Sequence[bytes]) -> bool:
        self._entries[key] = b"".join(parts)
        return True
