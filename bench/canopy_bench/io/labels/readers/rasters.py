"""Label rasters, sparse or dense: their bands, and one row for the centre of each pixel that has a value."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

import numpy as np
import pyarrow as pa
from rasterio.io import DatasetReader

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Grid, Window
from canopy_bench.io.labels.columns import GEDI_FIELDS
from canopy_bench.io.labels.options import LabelOptions, option
from canopy_bench.io.labels.source import Findings, Source
from canopy_bench.io.labels.years import TIME_COLUMNS, year_column
from canopy_bench.io.rasters.files import (
    band_names,
    bounded_cache,
    mask_band,
    open_raster,
    placed_grid,
    read_unscaled,
    tags_of,
)
from canopy_bench.io.rasters.geometry import covering, positions
from canopy_bench.io.spellings import same_name
from canopy_bench.io.tables.in_memory import streamed_table
from canopy_bench.io.values import Encoding, Tags
from canopy_evaluators.statistics import LABEL_SD

WINDOW_PIXELS = 2**18
FEW_LABELLED = 0.1
# Shares of a labelled pixel's neighbours that are labelled too.
SINGLE_PIXELS = 0.375
SMALL_SPOTS = 0.75
_GEDI_BANDS = {name for spellings in GEDI_FIELDS.values() for name in spellings}


@dataclass(frozen=True)
class LabelRaster:
    path: Path
    grid: Grid
    band: int
    quantity: str
    extra: dict[str, int]
    """Further bands that act as columns."""
    tags: Tags
    alpha: int | None
    is_sparse: bool = False
    """Whether it holds shots, rather than a surface."""
    sd_band: int | None = None
    sd_tags: Tags | None = None

    def stored(self, raster: DatasetReader, window: Window, dtype: type[np.floating] = np.float32) -> np.ndarray:
        """Reads the labels as stored, for the rules for values to scale."""
        return np.asarray(read_unscaled(raster, window, [self.band], dtype, alpha=self.alpha)[0])


def read_scaled(
    raster: DatasetReader, window: Window, band: int, dtype: type[np.floating], alpha: int | None = None
) -> np.ndarray:
    """Reads a band other than the label and its SD."""
    values: np.ndarray = read_unscaled(raster, window, [band], dtype, alpha=alpha)[0]
    return values * raster.scales[band - 1] + raster.offsets[band - 1]


def inspect_raster(path: Path, options: LabelOptions, extent: Grid | None) -> LabelRaster:
    """Finds the bands. The raster is taken to cover `extent`, if that is given, whatever the file says."""
    with bounded_cache(), open_raster(path) as raster:
        if extent:
            grid = covering(extent, raster.height, raster.width)
        else:
            grid = placed_grid(raster, options.crs, option("crs"))
        names = band_names(raster)
        band = _label_band(path, names, options.height)
        asked = (*options.keep, options.track, options.shot, year_column(options), *TIME_COLUMNS, *_GEDI_BANDS)
        wanted = {name.strip().lower() for name in asked if name}
        extra = {name: index for index, name in names.items() if name in wanted}
        quantity = names[band] or path.name.lower()
        file = LabelRaster(path, grid, band, quantity, extra, tags_of(raster, band), mask_band(raster))
        file = replace(file, is_sparse=not _GEDI_BANDS.isdisjoint(extra) or _is_sparse(file, raster, options.encoding))
        if sd := _sd_band(path, names, band, options):
            return replace(file, sd_band=sd, sd_tags=tags_of(raster, sd, file.tags.unit))
        return file


def _label_band(path: Path, names: dict[int, str], height: str | None) -> int:
    wanted = "label" if height is None else height.strip().lower()
    matches = [band for band, name in names.items() if same_name(name, wanted)]
    if len(matches) == 1:
        return matches[0]
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted)
    if len(names) == 1 and (height is None or not names[1]):
        return 1
    bands = ", ".join(name or str(index) for index, name in names.items())
    problem = f"has no single band '{height}'" if height else f"has {len(names)} bands"
    raise InputError(f"{path} {problem}. Name or number one of {bands} with {option('height')}.")


def _sd_band(path: Path, names: dict[int, str], label_band: int, options: LabelOptions) -> int | None:
    others = {band: name for band, name in names.items() if band != label_band}
    if str(options.sd) in map(str, others):
        raise InputError(
            f"For {path}, {option('label_sd')} could be a band or the SD of all labels. "
            f"Give 'band {options.sd}' or {options.sd}.0."
        )
    if options.sd_name is None:
        return None
    wanted = options.sd_name.strip().lower()
    matches = [band for band, name in others.items() if same_name(name, wanted) or same_name(f"band {band}", wanted)]
    if len(matches) != 1:
        bands = ", ".join(name or f"band {band}" for band, name in others.items()) or "none"
        raise InputError(
            f"{path} has no single band '{options.sd_name}' for {option('label_sd')}. Its other bands are: {bands}. "
            "An SD in a file of its own can be joined with gdalbuildvrt -separate."
        )
    return matches[0]


def _is_sparse(file: LabelRaster, raster: DatasetReader, encoding: Encoding) -> bool:
    """Judges by the share of the labelled pixels' neighbours that are labelled too."""
    pixels = neighbours = labelled_neighbours = 0
    for labelled in _labelled(file, raster, encoding):
        pixels += int(np.count_nonzero(labelled))
        for one, other in ((labelled[1:], labelled[:-1]), (labelled[:, 1:], labelled[:, :-1])):
            neighbours += int(np.count_nonzero(one) + np.count_nonzero(other))
            labelled_neighbours += 2 * int(np.count_nonzero(one & other))
        if pixels > FEW_LABELLED * raster.width * raster.height:
            return labelled_neighbours / max(neighbours, 1) < SINGLE_PIXELS
    return labelled_neighbours / max(neighbours, 1) < SMALL_SPOTS


def _labelled(file: LabelRaster, raster: DatasetReader, encoding: Encoding) -> Iterator[np.ndarray]:
    for window in _windows(raster):
        stored = file.stored(raster, window)
        yield ~(np.isnan(stored) | encoding.is_nodata(stored))


def _windows(raster: DatasetReader) -> Iterator[Window]:
    """Yields whole blocks, so that each is decoded once."""
    block_height, block_width = raster.block_shapes[0]
    width = min(raster.width, block_width * max(1, WINDOW_PIXELS // (block_height * block_width)))
    height = block_height * max(1, WINDOW_PIXELS // (block_height * width))
    height = min(height, max(1, 4 * WINDOW_PIXELS // width))  # A file may be one huge strip.
    for row in range(0, raster.height, height):
        for col in range(0, raster.width, width):
            yield Window(row, col, min(height, raster.height - row), min(width, raster.width - col))


def pixel_sources(file: LabelRaster, options: LabelOptions, findings: Findings, most_labels: float) -> Iterator[Source]:
    """Yields the raster as one source, with a row for each pixel that has a label."""
    if file.grid.height * file.grid.width > most_labels:
        _refuse_more(file, options, most_labels)
    fills: dict[Window, int] = {}  # By window, as some are read twice.

    def parts() -> Iterator[pa.Table]:
        with open_raster(file.path) as raster:
            for window in _windows(raster):
                with bounded_cache():
                    part, fills[window] = _labelled_pixels(file, raster, window, options.encoding)
                yield part

    table = streamed_table(parts(), str(file.path), again=parts)
    yield Source(table, crs=file.grid.crs, is_raster=True, quantity=file.quantity, tags=file.tags, sd_tags=file.sd_tags)
    findings.dropped["fill_value"] += sum(fills.values())


def _refuse_more(file: LabelRaster, options: LabelOptions, most_labels: float) -> None:
    with bounded_cache(), open_raster(file.path) as raster:
        counts = accumulate(map(np.count_nonzero, _labelled(file, raster, options.encoding)))
        if any(count > most_labels for count in counts):
            raise InputError(
                f"{file.path} has more than {most_labels:,} labelled pixels, and this command holds them in "
                "memory. Crop it, or give it as the labels of a task, which has no limit. If some value means "
                f"'no label', give it with {option('nodata')}."
            )


def _labelled_pixels(
    file: LabelRaster, raster: DatasetReader, window: Window, encoding: Encoding
) -> tuple[pa.Table, int]:
    """Returns the labels as stored, and the count of fills. These go at once, since they may be most of the raster."""
    stored = file.stored(raster, window, np.float64)
    fill = encoding.is_nodata(stored)
    rows, cols = np.nonzero(~(fill | np.isnan(stored)))
    x, y = positions(file.grid, rows + window.row + 0.5, cols + window.col + 0.5, file.grid.crs)
    others = {name: read_scaled(raster, window, band, np.float64)[rows, cols] for name, band in file.extra.items()}
    if file.sd_band:
        others[LABEL_SD] = read_unscaled(raster, window, [file.sd_band], np.float64)[0, rows, cols]
    return pa.table({**others, "x": x, "y": y, "label": stored[rows, cols]}), int(np.count_nonzero(fill))
