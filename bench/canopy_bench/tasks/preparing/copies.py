"""Plain copies of small JPEG 2000 files. The check of their values decodes most of their tiles, and that is so slow
that the result is worth keeping until their patches are cut."""

import math
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from rasterio.enums import MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import MemoryFile

from canopy_bench.core.digests import digest
from canopy_bench.core.storage import whole_file
from canopy_bench.io.rasters import file_pool
from canopy_bench.io.rasters.files import open_dataset
from canopy_bench.io.rasters.source import Source

_MOST_TILES = 36
_MOST_BYTES = 2**27
_SHARE_OF_THE_CACHE = 0.15


def are_worth_copying(sources: Iterable[Source], cache_limit: int) -> bool:
    return sum(map(_bytes, filter(_is_slow, sources))) <= _SHARE_OF_THE_CACHE * cache_limit


def make_copy(source: Source, folder: Path) -> None:
    if not _is_slow(source):
        return
    unplaced = warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning)
    with open_dataset(source.path) as file, MemoryFile() as copy, unplaced:
        if any(MaskFlags.per_dataset in flags for flags in file.mask_flag_enums):
            return
        try:
            values = file.read()
        except RasterioError:
            return  # Sampling the file itself names the fault.
        with copy.open(
            "GTiff", file.width, file.height, file.count, dtype=values.dtype, photometric="minisblack"
        ) as out:
            out.write(values)
        with whole_file(_copy_of(source, folder), durable=False) as draft:
            draft.write_bytes(copy.read())


def read_from_copy(source: Source, folder: Path) -> None:
    """If there is a copy, the source reads from it until the pool's files are closed."""
    if _is_slow(source) and _copy_of(source, folder).exists():
        file_pool.lend(source.key, open_dataset(_copy_of(source, folder)))


def _is_slow(source: Source) -> bool:
    (rows, cols), grid = source.block, source.grid
    tiles = math.ceil(grid.height / rows) * math.ceil(grid.width / cols)
    return source.path.suffix.lower() == ".jp2" and tiles <= _MOST_TILES and _bytes(source) <= _MOST_BYTES


def _bytes(source: Source) -> int:
    return source.grid.height * source.grid.width * len(source.bands) * np.dtype(source.dtype).itemsize


def _copy_of(source: Source, folder: Path) -> Path:
    return folder / f"{digest(str(source.path))}.tif"
