"""Label rasters, sparse or dense: one row for the centre of each pixel that has a value."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from rasterio.enums import MaskFlags
from rasterio.io import DatasetReader
from rasterio.windows import Window

from canopy_bench.core.errors import InputError
from canopy_bench.io.labels.columns import GEDI_FIELDS
from canopy_bench.io.labels.fill_values import equals, is_fill
from canopy_bench.io.labels.options import LabelOptions, option
from canopy_bench.io.labels.source import Source
from canopy_bench.io.rasters.files import bounded_cache, open_raster, read_values
from canopy_bench.io.tables import arrow_table

MOST_LABELS = 10_000_000
WINDOW_PIXELS = 2**20
FILL_SHARE = 0.9


def raster_source(path: Path, options: LabelOptions) -> Source:
    with bounded_cache(), open_raster(path) as raster:
        names = [(description or "").strip().lower() for description in raster.descriptions]
        band = _label_band(path, names, options.height)
        asked = {name.strip().lower() for name in (*options.keep, options.track) if name}
        asked.update(*GEDI_FIELDS.values())
        extra = {name: index for index, name in enumerate(names, 1) if name in asked}
        parts, count = [], 0
        for window in _windows(raster):
            parts.append(_labelled_pixels(raster, window, band, extra, next(iter(options.nodata), None)))
            count += len(parts[-1])
            if count > MOST_LABELS:
                break
        table = pa.concat_tables(parts)
        if count and not options.nodata and MaskFlags.all_valid in raster.mask_flag_enums[band - 1]:
            _refuse_undeclared_fill(raster, band, table["label"].to_numpy(), complete=count <= MOST_LABELS)
        if count > MOST_LABELS:
            raise InputError(
                f"{path} has more than {MOST_LABELS:,} labelled pixels. Crop it, or resample it to the pixel "
                f"size of the imagery. If some value means 'no label', give it with {option('nodata')}."
            )
        return Source(arrow_table(table, str(path)), crs=raster.crs.to_wkt(), is_raster=True)


def _label_band(path: Path, names: list[str], height: str | None) -> int:
    wanted = "label" if height is None else height.strip().lower()
    if names.count(wanted) == 1:
        return names.index(wanted) + 1
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted)
    if len(names) == 1 and (height is None or not names[0]):
        return 1
    bands = ", ".join(name or str(index) for index, name in enumerate(names, 1))
    problem = f"has no single band '{height}'" if height else f"has {len(names)} bands"
    raise InputError(f"{path} {problem}. Name or number one of {bands} with {option('height')}.")


def _windows(raster: DatasetReader) -> Iterator[Window]:
    """Whole blocks, so that each is decoded once."""
    block_height, block_width = raster.block_shapes[0]
    width = min(raster.width, block_width * max(1, WINDOW_PIXELS // (block_height * block_width)))
    height = block_height * max(1, WINDOW_PIXELS // (block_height * width))
    height = min(height, max(1, 16 * WINDOW_PIXELS // width))  # a file may be one huge strip
    for row in range(0, raster.height, height):
        for column in range(0, raster.width, width):
            yield Window(column, row, min(width, raster.width - column), min(height, raster.height - row))


def _labelled_pixels(
    raster: DatasetReader, window: Window, band: int, extra: dict[str, int], nodata: float | None
) -> pa.Table:
    heights = read_values(raster, window, [band], np.float64)[0]
    rows, columns = np.nonzero(~np.isnan(heights))
    stored = _as_stored(raster, band, heights[rows, columns])
    empty = is_fill(stored) if nodata is None else is_fill(stored) | equals(stored, nodata)
    rows, columns = rows[~empty], columns[~empty]
    grid = raster.transform
    across, down = columns + window.col_off + 0.5, rows + window.row_off + 0.5
    x, y = grid.a * across + grid.b * down + grid.c, grid.d * across + grid.e * down + grid.f
    others = {name: read_values(raster, window, [index], np.float64)[0, rows, columns] for name, index in extra.items()}
    return pa.table({**others, "x": x, "y": y, "label": heights[rows, columns]})


def _as_stored(raster: DatasetReader, band: int, heights: np.ndarray) -> np.ndarray:
    return (heights - raster.offsets[band - 1]) / raster.scales[band - 1]


def _refuse_undeclared_fill(raster: DatasetReader, band: int, heights: np.ndarray, complete: bool) -> None:
    """With no nodata value, a background of 0 or 255 cannot be told from labels."""
    if complete and len(heights) < raster.width * raster.height:
        return  # NaN or a usual fill value already marks the gaps
    stored = _as_stored(raster, band, heights)
    commonest = float(np.median(stored))
    if np.mean(stored == commonest) >= FILL_SHARE:
        problem = f"nearly all its pixels are {commonest:g}"
    elif raster.dtypes[band - 1] == "uint8" and equals(stored, 255).any():
        problem = "some of its pixels are 255"
    else:
        return
    raise InputError(
        f"{raster.name} declares no nodata value, and {problem}. If that means 'no label', give it with "
        f"{option('nodata')}; if these pixels are labels, give nan."
    )
