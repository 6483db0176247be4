"""What every stage of preparing works with."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

import xxhash

from canopy_bench.core.cache import Cache
from canopy_bench.core.crew import Crew, Job
from canopy_bench.core.digests import digest, file_digest
from canopy_bench.tasks.file.reading import TaskFile
from canopy_bench.tasks.input_files import InputFiles

Item = TypeVar("Item")
_LIBRARIES = ("rasterio", "pyproj", "numpy", "pandas")


@dataclass(frozen=True)
class Context:
    file: TaskFile
    path: Path
    """As the user named the task."""
    files: InputFiles
    cache: Cache
    """For decoded pixels, which can always be read again."""
    crew: Crew

    @property
    def shelf(self) -> Cache:
        """For all else. It is the cache, unless that cannot hold it."""
        return self.crew.shelf

    def reading(self, paths: Sequence[Path], key: str, make: Callable[[], bytes], has_parts: bool = False) -> Job:
        """A job that stores nothing if one of its files changes meanwhile."""

        def checked() -> bytes:
            try:
                return make()
            finally:
                self.files.refuse_if_changed(paths)  # Also after a failure: a file being replaced looks damaged.

        return Job(key, checked, has_parts)


def key_of(*parts: object) -> str:
    return digest(_code_digest(), *parts)


@cache
def _code_digest() -> str:
    """So that another release, or another GDAL, never meets what this one prepared."""
    root = Path(__file__).parents[2]
    sources = [path for package in ("core", "io", "tasks") for path in (root / package).rglob("*.py")]
    return digest(sorted(map(file_digest, sources)), list(map(version, _LIBRARIES)))


def stable_groups(items: Iterable[Item], name: Callable[[Item], str], usual: int) -> Iterator[list[Item]]:
    """Runs of about `usual` items. They end at certain names, so a new item changes its own run and no other."""
    group: list[Item] = []
    for item in items:
        group.append(item)
        if xxhash.xxh3_64_intdigest(name(item).encode(errors="replace")) % usual == 0 or len(group) >= 4 * usual:
            yield group
            group = []
    if group:
        yield group
