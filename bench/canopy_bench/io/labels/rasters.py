"""Label rasters, sparse or dense: one row for the centre of each pixel that has a value."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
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
from canopy_bench.io.tables import arrow_table
from canopy_bench.io.values import Target

MOST_LABELS = 10_000_000


def raster_sources(
    paths: Sequence[Path],
    options: LabelOptions,
    target: Target | None,
    grids: Sequence[Grid],
    findings: Findings,
    ground: Grid | None,
) -> Iterator[Source]:
    fine: dict[int | None, list[LabelRaster]] = defaultdict(list)
    for path in paths:
        with bounded_cache():
            file = inspect_raster(path, options, ground)
        if not file.is_sparse and is_much_finer(file.grid, grids):
            fine[file_year(str(path), options)].append(file)
        else:
            yield _pixel_source(file, options, findings)
    for year, tiles in fine.items():
        name = first_few([tile.path for tile in tiles], 1)
        for grid, table in Reduction(tiles, options, target, findings).onto(grids, MOST_LABELS):
            yield Source(arrow_table(table, name), crs=grid.crs, is_raster=True, is_reduced=True, year=year)


def _pixel_source(file: LabelRaster, options: LabelOptions, findings: Findings) -> Source:
    parts, count = [], 0
    with bounded_cache(), file.open() as raster:
        for window in windows(raster):
            parts.append(_labelled_pixels(file, raster, window, options, findings))
            count += len(parts[-1])
            if count > MOST_LABELS:
                raise InputError(
                    f"{file.path} has more than {MOST_LABELS:,} labelled pixels. Crop it, or give it as the labels of "
                    "a coarser map or imagery, to whose pixels it is then reduced. If some value means 'no label', "
                    f"give it with {option('nodata')}."
                )
    table = arrow_table(pa.concat_tables(parts), str(file.path))
    stated = Source(table, crs=file.grid.crs, is_raster=True, quantity=file.quantity)
    return replace(stated, scale=file.scale, offset=file.offset, unit=file.unit)


def _labelled_pixels(
    file: LabelRaster, raster: DatasetReader, window: Window, options: LabelOptions, findings: Findings
) -> pa.Table:
    """As stored. Fills go at once, since they may be most of the raster."""
    stored = read_unscaled(raster, window, [file.band], np.float64)[0]
    fill = options.encoding.is_nodata(stored)
    findings.dropped["fill_value"] += int(np.count_nonzero(fill))
    rows, cols = np.nonzero(~(fill | np.isnan(stored)))
    x, y = positions(file.grid, rows + window.row_off + 0.5, cols + window.col_off + 0.5, file.grid.crs)
    others = {name: read_values(raster, window, [band], np.float64)[0, rows, cols] for name, band in file.extra.items()}
    return pa.table({**others, "x": x, "y": y, "label": stored[rows, cols]})
