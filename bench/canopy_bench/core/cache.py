"""Reusable work, one checksummed file an entry. Losing any entry at any moment costs only time."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import platformdirs
import xxhash
from filelock import FileLock

from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.core.storage import whole_file

DEFAULT_GIB = 10.0
DECODED_SHARE = FEATURES_SHARE = 0.4
"""Of the limit. Labels and models have the rest."""
CHECKSUM_BYTES = 8
_ENTRY = re.compile(r"[0-9a-f]{32}\.canopy")
_UNFINISHED = re.compile(r"\.[0-9a-f]{32}\.canopy\..*")
_ABANDONED_AFTER_S = 3600


class Cache:
    def __init__(self, folder: Path | None = None, limit: int | None = None) -> None:
        given = os.environ.get("CANOPY_BENCH_CACHE")
        self.folder = folder or Path(given or platformdirs.user_cache_dir("canopy-bench"))
        self.limit = _given_limit() if limit is None else limit
        self._writable = True
        self._room = 0

    def get(self, key: str) -> bytes | None:
        """None for an entry that is absent or damaged."""
        checksum, payload = self._read(key, 0, CHECKSUM_BYTES, -1)
        return payload if checksum == _checksum(key.encode(), payload) else None

    def record(self, key: str, start: int, stop: int) -> bytes | None:
        """One of the records that `put_records` stored, without reading the others."""
        checksum, payload = self._read(key, CHECKSUM_BYTES + start, CHECKSUM_BYTES, stop - start - CHECKSUM_BYTES)
        return payload if checksum == _checksum(payload) else None

    def holds(self, key: str) -> bool:
        return os.path.isfile(self._path(key))  # noqa: PTH113 (Path.is_file raises in a folder that is closed)

    def put(self, key: str, payload: bytes) -> bool:
        """Whether it was stored."""
        return self._write(key, [_checksum(key.encode(), payload), payload])

    def put_records(self, key: str, records: Sequence[bytes]) -> bool:
        """Each takes its own length and `CHECKSUM_BYTES`, counted from 0."""
        checked = [part for record in records for part in (_checksum(record), record)]
        return self._write(key, [bytes(CHECKSUM_BYTES), *checked])

    def drop(self, key: str) -> None:
        with suppress(OSError):
            self._path(key).unlink()

    @contextmanager
    def claim(self, key: str) -> Iterator[None]:
        """Wait until no other process is making this entry. Where there are no locks, both make it."""
        path = self.folder / f".{key}.canopy.lock"
        with ExitStack() as stack:
            with suppress(OSError, NotImplementedError):
                stack.enter_context(FileLock(path))
            try:
                yield
            finally:
                with suppress(OSError):
                    path.unlink()

    def entries(self) -> list[tuple[Path, os.stat_result]]:
        """Least recently used first. Files of any other name are not ours, and are never touched."""
        found = []
        for path in self.folder.glob("*.canopy*"):
            with suppress(FileNotFoundError):
                status = path.stat()
                abandoned = time.time() - status.st_mtime > _ABANDONED_AFTER_S
                if _ENTRY.fullmatch(path.name) or (abandoned and _UNFINISHED.fullmatch(path.name)):
                    found.append((path, status))
        return sorted(found, key=lambda entry: entry[1].st_mtime)

    def trim(self, size: int) -> int:
        """Delete entries until at most `size` bytes are left, and return how many are."""
        entries = self.entries()
        left = sum(status.st_size for _, status in entries)
        for path, status in entries:
            if left > size or size == 0:
                path.unlink(missing_ok=True)
                left -= status.st_size
        return left

    def keep_to_limit(self) -> None:
        """After several processes have written, each of which counted on the same spare room."""
        if self.limit:
            with suppress(OSError):
                self.trim(self.limit)

    def _read(self, key: str, start: int, *lengths: int) -> list[bytes]:
        path = self._path(key)
        try:
            with path.open("rb") as file:
                file.seek(start)
                parts = [file.read(length) for length in lengths]
        except OSError:
            return [b""] * len(lengths)
        with suppress(OSError):
            os.utime(path)
        return parts

    def _write(self, key: str, parts: Sequence[bytes]) -> bool:
        size = sum(map(len, parts))
        if not self._writable or size > self.limit:
            return False
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if size > self._room:
                # A tenth to spare, so that the folder is not listed again for every entry. No more is counted on,
                # as other processes may be writing too.
                needed = max(size, self.limit // 10)
                self.trim(self.limit - needed)
                self._room = needed
            with whole_file(self._path(key), durable=False) as path, path.open("wb", buffering=2**20) as file:
                file.writelines(parts)
            self._room -= size
        except OSError as error:
            self._failed(error)
        return self._writable

    def _failed(self, error: OSError) -> None:
        self._writable = False
        _warn_once(self.folder, error.strerror)

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.canopy"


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


def _checksum(*parts: bytes) -> bytes:
    hashed = xxhash.xxh3_64()
    for part in parts:
        hashed.update(part)
    return hashed.digest()
