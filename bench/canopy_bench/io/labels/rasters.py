"""Label rasters, sparse or dense: one row for the centre of each pixel that has a value."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from rasterio.io import DatasetReader
from rasterio.windows import Window

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import first_few
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.io.labels.options import LabelOptions, option
from canopy_bench.io.labels.raster_file import LabelRaster, inspect_raster, windows
from canopy_bench.io.labels.reduction import Reduction, is_much_finer
from canopy_bench.io.labels.source import Findings, Source
from canopy_bench.io.labels.years import file_year
from canopy_bench.io.rasters.files import bounded_cache, read_unscaled, read_values
from canopy_bench.io.rasters.geometry import positions
from canopy_bench.io.tables.in_memory import streamed_table
from canopy_bench.io.values import Target
from canopy_evaluators.statistics import LABEL_SD


def raster_sources(
    paths: Sequence[Path],
    options: LabelOptions,
    target: Target | None,
    grids: Sequence[Grid],
    findings: Findings,
    ground: Grid | None,
    most_labels: float,
) -> Iterator[Source]:
    fine: dict[int | None, list[LabelRaster]] = defaultdict(list)
    for path in paths:
        with bounded_cache():
            file = inspect_raster(path, options, ground)
        if not file.is_sparse and is_much_finer(file.grid, grids):
            fine[file_year(str(path), options)].append(file)
        else:
            _refuse_more(file, options, most_labels)
            fills: dict[Window, int] = {}  # By window, as some are read twice.
            yield _pixel_source(file, options, fills)
            findings.dropped["fill_value"] += sum(fills.values())
    for year, tiles in fine.items():
        name = first_few([tile.path for tile in tiles], 1)
        for grid, parts in Reduction(tiles, options, target, findings).onto(grids, most_labels):
            yield Source(streamed_table(parts, name), crs=grid.crs, is_raster=True, is_reduced=True, year=year)


def _refuse_more(file: LabelRaster, options: LabelOptions, most_labels: float) -> None:
    count = 0
    if file.grid.height * file.grid.width <= most_labels:
        return
    with bounded_cache(), file.open() as raster:
        for window in windows(raster):
            stored = read_unscaled(raster, window, [file.band])[0]
            count += int(np.count_nonzero(~(np.isnan(stored) | options.encoding.is_nodata(stored))))
            if count > most_labels:
                raise InputError(
                    f"{file.path} has more than {most_labels:,} labelled pixels, and this command holds them in "
                    "memory. Crop it, or give it as the labels of a task, which has no limit. If some value means "
                    f"'no label', give it with {option('nodata')}."
                )


def _pixel_source(file: LabelRaster, options: LabelOptions, fills: dict[Window, int]) -> Source:
    def parts() -> Iterator[pa.Table]:
        with file.open() as raster:
            for window in windows(raster):
                with bounded_cache():
                    part = _labelled_pixels(file, raster, window, options, fills)
                yield part

    return Source(
        streamed_table(parts(), str(file.path), again=parts),
        crs=file.grid.crs,
        is_raster=True,
        quantity=file.quantity,
        tags=file.tags,
        sd_tags=file.sd_tags,
    )


def _labelled_pixels(
    file: LabelRaster, raster: DatasetReader, window: Window, options: LabelOptions, fills: dict[Window, int]
) -> pa.Table:
    """As stored. Fills go at once, since they may be most of the raster."""
    stored = read_unscaled(raster, window, [file.band], np.float64)[0]
    fill = options.encoding.is_nodata(stored)
    fills[window] = int(np.count_nonzero(fill))
    rows, cols = np.nonzero(~(fill | np.isnan(stored)))
    x, y = positions(file.grid, rows + window.row_off + 0.5, cols + window.col_off + 0.5, file.grid.crs)
    others = {name: read_values(raster, window, [band], np.float64)[0, rows, cols] for name, band in file.extra.items()}
    if file.sd_band:
        others[LABEL_SD] = read_unscaled(raster, window, [file.sd_band], np.float64)[0, rows, cols]
    return pa.table({**others, "x": x, "y": y, "label": stored[rows, cols]})
