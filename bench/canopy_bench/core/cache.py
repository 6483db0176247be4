"""Reusable work: checksummed files, and folders that are kept or removed whole. Losing either costs only time."""

import errno
import os
import re
import secrets
import shutil
import socket
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import gettempdir, mkdtemp
from typing import NamedTuple

import platformdirs
import xxhash
from filelock import FileLock, Timeout

from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.core.records import Record, load_record
from canopy_bench.core.storage import whole_file, writing_temporary_files

DEFAULT_GIB = 10.0
DECODED_SHARE = FEATURES_SHARE = 0.4
"""Decoded patches and frozen features may each take this share of the limit. Labels and models have the rest."""
FOLDER_SUFFIX = ".task"
_CHECKSUM_BYTES = 8
_ENTRY = re.compile(r"[0-9a-f]{32}\.(canopy|task)")
_UNFINISHED = re.compile(r"\.[0-9a-f]{32}\.canopy\..*")
_ABANDONED_AFTER_S = 3600
_LOCK, _USERS = ".lock", ".users"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Entry(NamedTuple):
    path: Path
    size: int
    used: float


class HeldFolder:
    """No process removes the folder while this object lives. A copy in a worker relies on the original."""

    def __init__(self, path: Path, afterwards: Callable[[], object]) -> None:
        self.path = path
        lock = FileLock(path / _USERS / secrets.token_hex(8), thread_local=False)
        with suppress(OSError, NotImplementedError):
            lock.acquire()
            os.utime(path)
        weakref.finalize(self, _release, lock, afterwards)


class Cache:
    def __init__(self) -> None:
        given = os.environ.get("CANOPY_BENCH_CACHE")
        self.folder = Path(given or platformdirs.user_cache_dir("canopy-bench")).absolute()
        self.limit = _given_limit()
        self._writable = True
        self._room = 0

    def get(self, key: str) -> bytes | None:
        """Gives None for an entry that is absent or damaged."""
        path = self.folder / f"{key}.canopy"
        try:
            with path.open("rb") as file:
                checksum, payload = file.read(_CHECKSUM_BYTES), file.read()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)
        return payload if checksum == _checksum(key, payload) else None

    def put(self, key: str, payload: bytes) -> bool:
        """Stores an entry if the cache can take it, and tells whether it did."""
        size = _CHECKSUM_BYTES + len(payload)
        if not self._writable or size > self.limit:
            return False
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if size > self._room:
                # Room is made for a tenth of the limit, so that the folder is not listed again for every entry.
                # No more is counted on, as other processes may be writing too.
                self._room = max(size, self.limit // 10)
                self.trim(self.limit - self._room)
            with whole_file(self.folder / f"{key}.canopy", durable=False) as path, path.open("wb") as file:
                file.writelines([_checksum(key, payload), payload])
            self._room -= size
        except OSError as error:
            self._writable = False
            _warn_once(self.folder, error.strerror)
        return self._writable

    def held_folder(
        self, key: str, kind: type[Record], fill: Callable[[Path, int], Record]
    ) -> tuple[HeldFolder, Record]:
        """Gives the folder of this key, with its record. If the cache cannot take it, it is a temporary folder.

        Where the record is absent or damaged, `fill` gets the folder as it is and the cache's limit, or 0 for a
        temporary folder. It saves the record. Other processes wait for it.
        """
        if self.limit:
            try:
                path = self.folder / f"{key}{FOLDER_SUFFIX}"
                return _filled(path, kind, lambda: fill(path, self.limit), self.keep_to_limit)
            except OSError as error:
                if error.errno not in _NO_ROOM and not str(error.filename).startswith(str(self.folder)):
                    raise
                _warn_once(self.folder, error.strerror)
        # Another machine's locks may not be seen, so each removes only what its own killed processes left.
        prefix = f"canopy-bench-task-{socket.gethostname()}-"
        for users in Path(gettempdir()).glob(f"{prefix}*/{_USERS}"):
            _remove_unless_held(users.parent)
        with writing_temporary_files():
            path = Path(mkdtemp(prefix=prefix))
            return _filled(path, kind, lambda: fill(path, 0), lambda: _remove_unless_held(path))

    def entries(self) -> list[Entry]:
        """Lists the least recently used first. Files of any other name are not ours, and are never touched."""
        found = []
        for path in self.folder.glob("*.*"):
            with suppress(FileNotFoundError):
                status = path.stat()
                abandoned = time.time() - status.st_mtime > _ABANDONED_AFTER_S
                if _ENTRY.fullmatch(path.name) or (abandoned and _UNFINISHED.fullmatch(path.name)):
                    found.append(Entry(path, _size_of(path) if path.is_dir() else status.st_size, status.st_mtime))
        return sorted(found, key=lambda entry: entry.used)

    def trim(self, size: int) -> None:
        """Deletes entries until at most `size` bytes are left, except folders that are in use."""
        entries = self.entries()
        # A folder that alone is over the limit goes after its use, and meanwhile pushes nothing else out.
        left = sum(entry.size for entry in entries if entry.size <= self.limit)
        for entry in entries:
            if entry.size > self.limit:
                _remove_unless_held(entry.path)
            elif (left > size or size == 0) and _remove_unless_held(entry.path):
                left -= entry.size

    def keep_to_limit(self) -> None:
        if self.limit:
            with suppress(OSError):
                self.trim(self.limit)


def _filled(
    path: Path, kind: type[Record], fill: Callable[[], Record], afterwards: Callable[[], object]
) -> tuple[HeldFolder, Record]:
    path.mkdir(parents=True, exist_ok=True)
    with _locked(path / _LOCK):
        held = HeldFolder(path, afterwards)
        return held, load_record(path, kind) or fill()


@contextmanager
def _locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Without `wait`, it raises Timeout if the lock is taken. Where there are no locks, all processes go ahead."""
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path, timeout=-1 if wait else 0))
        except Timeout:
            raise
        except (OSError, NotImplementedError):
            pass
        yield


def _release(lock: FileLock, afterwards: Callable[[], object]) -> None:
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink()
    afterwards()


def _remove_unless_held(path: Path) -> bool:
    if not path.is_dir():
        path.unlink(missing_ok=True)
        return True
    try:
        with _locked(path / _LOCK, wait=False):
            for user in path.glob(f"{_USERS}/*"):
                with _locked(user, wait=False):
                    pass
            # The lock goes last, so that nobody starts to fill the folder while it is being emptied.
            for inside in sorted(path.iterdir(), key=lambda inside: inside.name == _LOCK):
                shutil.rmtree(inside) if inside.is_dir() else inside.unlink()
    except OSError:  # Timeout is one.
        return False
    with suppress(OSError):
        path.rmdir()
    return True


def _size_of(folder: Path | str) -> int:
    size = 0
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                size += _size_of(entry.path) if entry.is_dir(follow_symlinks=False) else entry.stat().st_size
    return size


@cache
def _warn_once(folder: Path, reason: str | None) -> None:
    log.warning(
        f"The cache in {folder} cannot be written ({reason}), so this run goes on without saving its progress. "
        "Set CANOPY_BENCH_CACHE to another folder."
    )


def _given_limit() -> int:
    text = os.environ.get("CANOPY_BENCH_CACHE_GIB") or str(DEFAULT_GIB)
    if not re.fullmatch(r"\d*\.?\d+", text):
        raise InputError(f"CANOPY_BENCH_CACHE_GIB must be a number of GiB, such as 20, not '{text}'.")
    return int(float(text) * 2**30)


def _checksum(key: str, payload: bytes) -> bytes:
    hashed = xxhash.xxh3_64(key.encode())
    hashed.update(payload)
    return hashed.digest()
