"""A label raster: its bands, and how its labels are spread."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.io.labels.columns import GEDI_FIELDS
from canopy_bench.io.labels.options import LabelOptions, option
from canopy_bench.io.labels.years import TIME_COLUMNS, year_column
from canopy_bench.io.rasters.files import open_raster, placed_grid, read_unscaled
from canopy_bench.io.rasters.geometry import covering
from canopy_bench.io.rasters.tags import tags_of
from canopy_bench.io.spellings import same_name
from canopy_bench.io.values import Encoding, Tags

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
    is_sparse: bool
    """Whether it holds shots, rather than a surface."""
    sd_band: int | None = None
    sd_tags: Tags | None = None

    def open(self) -> DatasetReader:
        return open_raster(self.path)


def inspect_raster(path: Path, options: LabelOptions, ground: Grid | None) -> LabelRaster:
    """`ground` is what it covers, whatever the file says."""
    with open_raster(path) as raster:
        if ground:
            grid = covering(ground, raster.height, raster.width)
        else:
            grid = placed_grid(raster, options.crs, option("crs"))
        names = [(description or "").strip().lower() for description in raster.descriptions]
        band = _label_band(path, names, options.height)
        asked = (*options.keep, options.track, options.shot, year_column(options), *TIME_COLUMNS, *_GEDI_BANDS)
        wanted = {name.strip().lower() for name in asked if name}
        extra = {name: index for index, name in enumerate(names, 1) if name in wanted}
        is_sparse = _is_sparse(raster, band, options.encoding) or not _GEDI_BANDS.isdisjoint(extra)
        quantity = names[band - 1] or path.name.lower()
        file = LabelRaster(path, grid, band, quantity, extra, tags_of(raster, band), is_sparse)
        if sd := _sd_band(path, names, band, options):
            return replace(file, sd_band=sd, sd_tags=tags_of(raster, sd, file.tags.unit))
        return file


def windows(raster: DatasetReader) -> Iterator[Window]:
    """Whole blocks, so that each is decoded once."""
    block_height, block_width = raster.block_shapes[0]
    width = min(raster.width, block_width * max(1, WINDOW_PIXELS // (block_height * block_width)))
    height = block_height * max(1, WINDOW_PIXELS // (block_height * width))
    height = min(height, max(1, 4 * WINDOW_PIXELS // width))  # a file may be one huge strip
    for row in range(0, raster.height, height):
        for column in range(0, raster.width, width):
            yield Window(column, row, min(width, raster.width - column), min(height, raster.height - row))


def _label_band(path: Path, names: list[str], height: str | None) -> int:
    wanted = "label" if height is None else height.strip().lower()
    matches = [band for band, name in enumerate(names, 1) if same_name(name, wanted)]
    if len(matches) == 1:
        return matches[0]
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted)
    if len(names) == 1 and (height is None or not names[0]):
        return 1
    bands = ", ".join(name or str(index) for index, name in enumerate(names, 1))
    problem = f"has no single band '{height}'" if height else f"has {len(names)} bands"
    raise InputError(f"{path} {problem}. Name or number one of {bands} with {option('height')}.")


def _sd_band(path: Path, names: list[str], label_band: int, options: LabelOptions) -> int | None:
    others = {band: name for band, name in enumerate(names, 1) if band != label_band}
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


@dataclass
class _Spread:
    pixels: int = 0
    neighbours: int = 0
    chosen_neighbours: int = 0

    def add(self, chosen: np.ndarray) -> None:
        self.pixels += int(np.count_nonzero(chosen))
        for one, other in ((chosen[1:], chosen[:-1]), (chosen[:, 1:], chosen[:, :-1])):
            self.neighbours += int(np.count_nonzero(one) + np.count_nonzero(other))
            self.chosen_neighbours += 2 * int(np.count_nonzero(one & other))

    @property
    def cohesion(self) -> float:
        return self.chosen_neighbours / max(self.neighbours, 1)


def _is_sparse(raster: DatasetReader, band: int, encoding: Encoding) -> bool:
    labelled, few = _Spread(), FEW_LABELLED * raster.width * raster.height
    for window in windows(raster):
        stored = read_unscaled(raster, window, [band])[0]
        labelled.add(~(np.isnan(stored) | encoding.is_nodata(stored)))
        if labelled.pixels > few:
            return labelled.cohesion < SINGLE_PIXELS
    return labelled.cohesion < SMALL_SPOTS
