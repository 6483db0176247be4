"""Plain copies of small JPEG 2000 files. The check of their values decodes most of their tiles, and that is so slow
that the result is worth keeping until their patches are cut."""

import io
import math
import warnings
from collections.abc import Sequence

import numpy as np
import rasterio
from rasterio.enums import MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import MemoryFile

from canopy_bench.io.rasters import file_pool
from canopy_bench.io.rasters.files import open_dataset
from canopy_bench.io.rasters.source import Source
from canopy_bench.tasks.preparing.context import Context, key_of

_MOST_TILES = 36
_MOST_BYTES = 2**27
_SHARE_OF_THE_CACHE = 0.15


def are_worth_copying(context: Context, sources: Sequence[Source]) -> bool:
    return sum(map(_bytes, filter(_is_slow, sources))) <= _SHARE_OF_THE_CACHE * context.cache.limit


def make_copy(context: Context, source: Source) -> None:
    if not _is_slow(source):
        return
    with open_dataset(source.path) as file, MemoryFile() as copy, _unplaced():
        try:
            values = file.read()
        except RasterioError:
            return  # Sampling the file itself names the fault.
        with copy.open(
            "GTiff", file.width, file.height, file.count, dtype=values.dtype, photometric="minisblack"
        ) as out:
            out.write(values)
        context.files.refuse_if_changed([source.path])
        if not any(MaskFlags.per_dataset in flags for flags in file.mask_flag_enums):
            context.cache.put(_key(context, source), copy.read())


def read_from_copy(context: Context, source: Source) -> None:
    """If there is one, until the pool's files are closed."""
    if _is_slow(source) and (stored := context.cache.get(_key(context, source))):
        with _unplaced():
            file_pool.lend(source.key, rasterio.open(io.BytesIO(stored)))


def _unplaced() -> warnings.catch_warnings:
    """Only numbers are read from a copy."""
    return warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning)


def _is_slow(source: Source) -> bool:
    (rows, cols), grid = source.block, source.grid
    tiles = math.ceil(grid.height / rows) * math.ceil(grid.width / cols)
    return source.path.suffix.lower() == ".jp2" and tiles <= _MOST_TILES and _bytes(source) <= _MOST_BYTES


def _bytes(source: Source) -> int:
    return source.grid.height * source.grid.width * len(source.bands) * np.dtype(source.dtype).itemsize


def _key(context: Context, source: Source) -> str:
    return key_of("copy", context.files.version([source.path]))
