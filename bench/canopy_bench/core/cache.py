"""Reusable work, one checksummed file an entry. Losing any entry at any moment costs only time."""

import os
import re
import time
import zlib
from contextlib import suppress
from pathlib import Path

import platformdirs

from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.core.storage import whole_file

DEFAULT_GIB = 10.0
_ENTRY = re.compile(r"[0-9a-f]{32}\.canopy")
_UNFINISHED = re.compile(r"\.[0-9a-f]{32}\.canopy\..*")
_ABANDONED_AFTER_S = 3600


class Cache:
    def __init__(self) -> None:
        self.folder = Path(os.environ.get("CANOPY_BENCH_CACHE") or platformdirs.user_cache_dir("canopy-bench"))
        text = os.environ.get("CANOPY_BENCH_CACHE_GIB") or str(DEFAULT_GIB)
        if not re.fullmatch(r"\d*\.?\d+", text):
            raise InputError(f"CANOPY_BENCH_CACHE_GIB must be a number of GiB, such as 20, not '{text}'.")
        self.limit = int(float(text) * 2**30)
        self._writable = True
        self._room = 0

    def get(self, key: str) -> bytes | None:
        """None for an entry that is absent or damaged."""
        path = self._path(key)
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        with suppress(OSError):
            path.touch()
        payload = stored[4:]
        return payload if stored[:4] == _checksum(key, payload) else None

    def put(self, key: str, payload: bytes) -> None:
        if not self._writable or len(payload) > self.limit:
            return
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if len(payload) > self._room:
                # A tenth to spare, so that the folder is not listed again for every entry.
                self._room = self.limit - self.trim(self.limit - max(len(payload), self.limit // 10))
            with whole_file(self._path(key), durable=False) as path:
                path.write_bytes(_checksum(key, payload) + payload)
            self._room -= len(payload)
        except OSError as error:
            self._writable = False
            log.warning(
                f"The cache in {self.folder} cannot be written ({error.strerror}), so this run goes on without "
                "saving its progress. Set CANOPY_BENCH_CACHE to another folder."
            )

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

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.canopy"


def _checksum(key: str, payload: bytes) -> bytes:
    return zlib.crc32(payload, zlib.crc32(key.encode())).to_bytes(4, "big")
