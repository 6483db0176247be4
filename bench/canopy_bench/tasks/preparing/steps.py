"""The steps that fill a prepared folder. Each leaves a folder of its own, named after all that it depends on."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import xxhash

from canopy_bench.core.cache import FOLDER_SUFFIX
from canopy_bench.core.digests import digest, source_digest
from canopy_bench.core.errors import InputError
from canopy_bench.core.jobs import Executor
from canopy_bench.core.records import Record, made_once
from canopy_bench.tasks.input_files import InputFiles

if TYPE_CHECKING:
    from canopy_bench.tasks.file.reading import TaskFile

Item = TypeVar("Item")
_LIBRARIES = ("rasterio", "pyproj", "numpy", "pandas")


class Step(NamedTuple):
    name: str
    """Its folder, within the prepared one."""
    reads: InputFiles
    """If one of these changes meanwhile, the step is refused and leaves no folder."""
    arguments: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Workspace:
    """A workspace is one attempt to fill the prepared folder of a task file."""

    file: "TaskFile"
    path: Path
    """As the user named the task."""
    files: InputFiles
    folder: Path
    cache_limit: int
    """0 in a temporary folder."""
    executor: Executor
    scratch: Path
    """For files that are no use to a later attempt."""

    def run(
        self, title: str, kind: type[Record], make: Callable[..., Record], steps: Sequence[Step]
    ) -> Iterator[Record]:
        """Each step that is not done yet is a job, which calls `make(its folder, *its arguments)`."""
        for step in steps:
            self._take_over(step)
        return self.executor.map(title, partial(_do, self.folder, kind, make), steps)

    def run_here(self, kind: type[Record], make: Callable[..., Record], step: Step) -> Record:
        self._take_over(step)
        return _do(self.folder, kind, make, step)

    def _take_over(self, step: Step) -> None:
        """Links to the step if an earlier version of the task did it. Either folder can then be removed whole."""
        done = next((other / step.name for other in self._other_folders if (other / step.name).is_dir()), None)
        if done:
            with suppress(OSError):
                shutil.copytree(done, self.folder / step.name, copy_function=os.link)

    @cached_property
    def _other_folders(self) -> list[Path]:
        folders = self.folder.parent.glob(f"*{FOLDER_SUFFIX}") if self.cache_limit else ()
        return [other for other in folders if other != self.folder and os.access(other, os.R_OK | os.X_OK)]


def _do(folder: Path, kind: type[Record], make: Callable[..., Record], step: Step) -> Record:
    def checked(draft: Path) -> Record:
        try:
            return make(draft, *step.arguments)
        finally:
            step.reads.refuse_if_changed()  # Also after a failure: a file that is being replaced looks damaged.

    if not folder.is_dir():
        raise InputError(f"A worker cannot see {folder}. Set CANOPY_BENCH_CACHE to a folder that all workers share.")
    return made_once(folder / step.name, kind, checked)


def key_of(*parts: object) -> str:
    """Names a folder after these parts and the code. Another release, or another GDAL, never meets it."""
    return digest(_code_digest(), *parts)


@cache
def _code_digest() -> str:
    return digest(source_digest("core", "io", "tasks"), list(map(version, _LIBRARIES)))


def stable_groups(items: Iterable[Item], name: Callable[[Item], str], usual: int) -> Iterator[list[Item]]:
    """Yields runs of about `usual` items. They end at certain names, so a new item changes only its own run."""
    group: list[Item] = []
    for item in items:
        group.append(item)
        if xxhash.xxh3_64_intdigest(name(item).encode(errors="replace")) % usual == 0 or len(group) >= 4 * usual:
            yield group
            group = []
    if group:
        yield group
