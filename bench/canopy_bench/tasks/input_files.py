"""The files that a task reads, and noticing that one has changed since."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from pathlib import Path

from canopy_bench.io.rasters.stamps import Stamp


class InputFiles:
    def __init__(self, paths: Iterable[Path]) -> None:
        self._stamps = [Stamp.of(path.absolute()) for path in dict.fromkeys(paths)]
        self._next_look = 0.0

    def refuse_if_changed(self) -> None:
        for stamp in self._stamps:
            stamp.check()

    def look_now_and_then(self) -> None:
        """So that a long run stops soon after a change, at a thousandth of its time."""
        started = time.monotonic()
        if started >= self._next_look:
            self.refuse_if_changed()
            self._next_look = started + 1000 * (time.monotonic() - started)


def named_paths(settings: object) -> Iterator[Path]:
    """Every path in nested dataclasses and tuples, such as a task file's scenes."""
    if isinstance(settings, Path):
        yield settings
    elif isinstance(settings, tuple):
        for part in settings:
            yield from named_paths(part)
    elif is_dataclass(settings):
        for field in fields(settings):
            yield from named_paths(getattr(settings, field.name))


def with_mosaic_parts(paths: Iterable[Path]) -> Iterator[Path]:
    """A VRT stays the same when one of the files that it lists is replaced."""
    from canopy_bench.io.rasters.files import open_raster

    for path in paths:
        yield path
        if path.suffix.lower() == ".vrt":
            with open_raster(path, need_crs=False) as raster:
                yield from map(Path, raster.files)
