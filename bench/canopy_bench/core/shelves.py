"""Stand-ins for the cache, which lose nothing and last only as long as this process."""

import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from canopy_bench.core.cache import Cache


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
        self._directory = TemporaryDirectory(prefix="canopy-bench-")
        super().__init__(Path(self._directory.name), limit=sys.maxsize)

    def _failed(self, error: OSError) -> None:
        raise error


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
