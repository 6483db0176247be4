"""The bands that one file gives to a scene, and their stored numbers on the file's own grid."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from uuid import UUID, uuid4

import numpy as np
from rasterio import windows

from canopy_bench.io.imagery.scene import Grid, Window
from canopy_bench.io.imagery.spec import RasterSpec
from canopy_bench.io.rasters import file_pool
from canopy_bench.io.rasters.files import open_dataset, read_unscaled
from canopy_bench.io.rasters.stamps import Stamp
from canopy_bench.io.values.fills import IMAGERY_FILLS, drop_fills


@dataclass(frozen=True)
class SourceBand:
    number: int
    name: str | None
    nodata: tuple[float, ...]
    scale: float
    offset: float
    has_other_tags: bool
    """Whether the task's scale and offset replace different ones of the file."""


@dataclass(frozen=True)
class Source:
    """Holds no open file, so it pickles."""

    spec: RasterSpec
    path: Path
    variable: str | None
    """Of a netCDF file that has several."""
    stamps: tuple[Stamp, ...]
    grid: Grid
    dtype: str
    unit: str
    bands: tuple[SourceBand, ...]
    alpha: int | None
    """The number of a further band that is 0 where there is no data."""
    block: tuple[int, int]
    """The rows and columns that are decoded at once."""
    fills: tuple[float, ...] = IMAGERY_FILLS
    flags: tuple[int, ...] = ()
    """Positions of bands such as a quality code, which hold a number even where nothing was seen."""
    blanks: tuple[float, ...] = ()
    """Constants that mean nodata where a pixel holds them across its bands."""
    key: UUID = field(default_factory=uuid4)
    """In the pool, so that a later task in this process opens the file anew."""

    @property
    def recipe(self) -> str:
        """All that decides what it reads, besides the file's content."""
        return repr((self.variable, self.spec.valid_range, self.bands, self.alpha, self.fills, self.flags, self.blanks))

    def read(self, window: Window) -> np.ndarray:
        """Float32 (bands, height, width), before scale and offset, with NaN for all that is no value."""
        stored = self.read_declared(window)
        low, high = drop_fills(stored, self.fills)
        self.blank(stored, low, high)
        return stored

    def blank(self, stored: np.ndarray, low: float = -math.inf, high: float = math.inf) -> None:
        """Sets every band to NaN where the measured ones hold no value. No number is beyond `low` and `high`."""
        measured = stored
        if self.flags:
            measured = np.delete(stored, self.flags, axis=0)
            stored[:, np.isnan(measured).all(axis=0)] = np.nan
        for blank in self.blanks:
            if low <= np.float32(blank) <= high:
                np.copyto(stored, np.nan, where=is_across_bands(measured, blank))

    def read_declared(self, window: Window, pixels: tuple[np.ndarray | slice, ...] = np.s_[:, :]) -> np.ndarray:
        """Like `read`, but with NaN only where the file or the task says so."""
        numbers = [band.number for band in self.bands]
        part = windows.Window(window.col, window.row, window.width, window.height)
        with file_pool.borrow(self.key, lambda: open_dataset(self.path, self.variable), self.stamps) as file:
            stored = read_unscaled(file, part, numbers, nodata=math.nan, pixels=pixels, by_alpha=False)
            if self.alpha:
                opacity = read_unscaled(file, part, [self.alpha], nodata=math.nan, pixels=pixels)[0]
                stored[:, opacity == 0] = np.nan
        with np.errstate(over="ignore"):
            for layer, band in zip(stored, self.bands, strict=True):
                for marker in band.nodata:
                    layer[layer == np.float32(marker)] = np.nan
        if self.spec.valid_range:
            low, high = self.spec.valid_range
            values = self.scaled(stored)
            rounding = 1e-7 * np.abs(values)
            stored[(values + rounding < low) | (values - rounding > high)] = np.nan
        return stored

    def scaled(self, stored: np.ndarray) -> np.ndarray:
        scales = np.array([band.scale for band in self.bands])
        offsets = np.array([band.offset for band in self.bands])
        return np.asarray(stored * scales[:, None, None] + offsets[:, None, None])


Raster = tuple[Source, ...]
"""What a task file calls a raster: one file, or a file or netCDF variable for each band."""


def bands_of(raster: Raster) -> list[SourceBand]:
    return [band for source in raster for band in source.bands]


def is_across_bands(stored: np.ndarray, constant: float | np.ndarray) -> np.ndarray:
    """A few bands, such as a cloud probability, may have a fill of their own, and an index of zeros is NaN."""
    bands, equal = len(stored), (stored == constant).sum(axis=0, dtype=np.uint16)
    is_rest_missing = bands >= 3 and (equal >= 3) & (equal + np.isnan(stored).sum(axis=0, dtype=np.uint16) == bands)
    return np.asarray((equal >= bands - bands // 5) | is_rest_missing)
