"""The files that a task reads: which version of each it is, and noticing that one has changed since."""

import copy
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.io.files import Stamp, file_state

# Files beside a raster or a shapefile that change what it means.
_SIDECAR = re.compile(
    r"(\.(aux\.xml|xml|aux|msk|ige|prj|dbf|shx|cpg|hdr|tab|wld|(tf|tif|tiff|j2|jp2|pg|png|jg|jpg|bl)w)|-wal)$",
    re.IGNORECASE,
)
# Rasters that only list other files, as a VRT or the DIMAP of a Pleiades scene does.
_MOSAICS = (".vrt", ".xml", ".dim", ".til", ".ers", ".mrf")


class InputFiles:
    """Paths are held as text, as there may be a million."""

    def __init__(self, paths: Iterable[Path | str]) -> None:
        self._folder = Path.cwd()
        self._parts_of_mosaic: dict[str, list[str]] = {}
        self._numbers = {name: number for number, name in enumerate(self._with_parts(paths))}
        self._states = np.array([file_state(name) for name in self._numbers], np.int64).reshape(-1, 4)
        self._sidecars = _sidecars({os.path.dirname(name) for name in self._numbers})  # noqa: PTH120
        self._next_check = 0.0

    def version(self, paths: Iterable[Path | str] | None = None) -> str:
        """Gives a digest that changes whenever the content of these files, or of all, may have."""
        names = list(self._numbers) if paths is None else self._with_parts(paths)
        beside = [self._sidecars.get(stem) for name in names for stem in _stems(name)] if self._sidecars else []
        return digest(self._states[[self._numbers[name] for name in names]], list(filter(None, beside)))

    def only(self, paths: Iterable[Path | str]) -> "InputFiles":
        """Gives a small copy, with which a job notices that one of these has changed."""
        some, names = copy.copy(self), self._with_parts(paths)
        some._numbers = {name: number for number, name in enumerate(names)}
        some._states = self._states[[self._numbers[name] for name in names]]
        some._parts_of_mosaic, some._sidecars = {}, {}
        return some

    def refuse_if_changed(self) -> None:
        for name, number in self._numbers.items():
            Stamp(os.path.join(self._folder, name), self._states[number].tolist()).check()  # noqa: PTH118

    def check_now_and_then(self) -> None:
        """Spends a thousandth of a long run's time on checks, so that it stops soon after a change."""
        started = time.monotonic()
        if started >= self._next_check:
            self.refuse_if_changed()
            self._next_check = started + 1000 * (time.monotonic() - started)

    def _with_parts(self, paths: Iterable[Path | str]) -> list[str]:
        """Gives each of these files once, and those that the mosaics among them list."""
        names, mosaics = list(map(str, paths)), set[str]()
        for name in names:  # which grows as mosaics are found
            if name[-4:].lower() in _MOSAICS and name not in mosaics:
                mosaics.add(name)
                if name not in self._parts_of_mosaic:
                    self._parts_of_mosaic[name] = _mosaic_parts(name)
                names += self._parts_of_mosaic[name]
        return list(dict.fromkeys(names))


def _stems(path: str) -> list[str]:
    """A sidecar's ending is added to its file's name, or replaces that file's own."""
    return [path.lower(), os.path.splitext(path)[0].lower()]  # noqa: PTH122


def _sidecars(folders: Iterable[str]) -> dict[str, list[list[int]]]:
    found = defaultdict(list)
    for folder in folders:
        with suppress(OSError):
            for name in sorted(filter(_SIDECAR.search, os.listdir(folder or "."))):  # noqa: PTH208
                path = os.path.join(folder, name)  # noqa: PTH118
                found[_SIDECAR.sub("", path).lower()].append(file_state(path))
    return dict(found)


def _mosaic_parts(path: str) -> list[str]:
    """A mosaic stays the same when one of the files that it lists is replaced."""
    from canopy_bench.io.rasters.files import open_dataset

    # Its reader will name the fault of one that does not open. A part may also be a sidecar, and no raster.
    with suppress(InputError), open_dataset(Path(path)) as raster:
        return [_on_disk(name) for name in raster.files[1:]]
    return []


def _on_disk(name: str) -> str:
    """Finds the file behind one of GDAL's names, such as /vsizip/scene.zip/B04.jp2 or NETCDF:"cube.nc":red."""
    for piece in (name, *re.split(r'/vsi\w+/|vrt://|[{}"?]', name), *name.split(":")):
        for path in (Path(piece), *Path(piece).parents):
            if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
                return str(path)
    return name
