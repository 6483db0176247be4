"""A label raster: its bands, and how its labels are spread."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from rasterio.enums import MaskFlags
from rasterio.io import DatasetReader
from rasterio.windows import Window

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.io.labels.columns import GEDI_FIELDS
from canopy_bench.io.labels.options import SETTINGS, LabelOptions, option
from canopy_bench.io.labels.years import TIME_COLUMNS, year_column
from canopy_bench.io.rasters.files import grid_of, open_raster, read_unscaled
from canopy_bench.io.rasters.geometry import covering
from canopy_bench.io.rasters.units import stated_unit
from canopy_bench.io.spellings import same_name
from canopy_bench.io.values import Encoding

WINDOW_PIXELS = 2**18
BACKGROUND_SHARE = 0.9
# Shares of a labelled pixel's neighbours that are labelled too.
SINGLE_PIXELS = 0.375
SMALL_SPOTS = 0.75
SOLID = 0.95
_GEDI_BANDS = {name for spellings in GEDI_FIELDS.values() for name in spellings}


@dataclass(frozen=True)
class LabelRaster:
    path: Path
    grid: Grid
    band: int
    quantity: str
    extra: dict[str, int]
    """Further bands that act as columns."""
    scale: float
    offset: float
    unit: str
    is_sparse: bool
    """Whether it holds shots, rather than a surface."""
    sd_band: int | None = None
    sd_scale: float = 1.0
    sd_offset: float = 0.0

    def open(self) -> DatasetReader:
        return open_raster(self.path, need_crs=False)


def inspect_raster(path: Path, options: LabelOptions, ground: Grid | None) -> LabelRaster:
    """`ground` is what it covers, whatever the file says."""
    with open_raster(path, need_crs=ground is None) as raster:
        names = [(description or "").strip().lower() for description in raster.descriptions]
        band = _label_band(path, names, options.height)
        asked = (*options.keep, options.track, options.shot, year_column(options), *TIME_COLUMNS, *_GEDI_BANDS)
        wanted = {name.strip().lower() for name in asked if name}
        extra = {name: index for index, name in enumerate(names, 1) if name in wanted}
        is_sparse = _is_sparse(raster, band, options.encoding) or not _GEDI_BANDS.isdisjoint(extra)
        grid = covering(ground, raster.height, raster.width) if ground else grid_of(raster)
        scale, offset = raster.scales[band - 1], raster.offsets[band - 1]
        quantity = names[band - 1] or path.name.lower()
        file = LabelRaster(path, grid, band, quantity, extra, scale, offset, stated_unit(raster, band), is_sparse)
        if sd := _sd_band(path, names, band, options):
            return replace(file, sd_band=sd, sd_scale=raster.scales[sd - 1], sd_offset=raster.offsets[sd - 1])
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
    """Raises if a background that is not declared would be taken for labels."""
    labelled, foreground = _Spread(), _Spread()
    few = (1 - BACKGROUND_SHARE) * raster.width * raster.height
    background, seen = np.nan, 0
    for window in windows(raster):
        stored = read_unscaled(raster, window, [band])[0]
        has_value = ~(np.isnan(stored) | encoding.is_nodata(stored))
        if not seen:
            background = float(np.median(stored))
        seen += stored.size
        labelled.add(has_value)
        foreground.add(has_value & (stored != background))
        if foreground.pixels > few:
            return labelled.cohesion < SINGLE_PIXELS
    has_mask = MaskFlags.all_valid not in raster.mask_flag_enums[band - 1]
    marks_gaps = encoding.nodata or labelled.pixels < seen or has_mask
    # Trees on bare ground come in clumps, unlike shots and unlike the area of a flight.
    is_woodland = background == 0 and SINGLE_PIXELS <= foreground.cohesion < SOLID
    if not marks_gaps and not is_woodland and (foreground.pixels or background != 0):
        raise InputError(
            f"{raster.name} declares no nodata value, and nearly all its pixels are {background:g}. If that means "
            f"'no label', give {SETTINGS.spell('nodata', background)}. If these pixels are labels, give "
            f"{SETTINGS.spell('nodata', np.nan)}."
        )
    return labelled.cohesion < (SMALL_SPOTS if labelled.pixels <= few else SINGLE_PIXELS)
