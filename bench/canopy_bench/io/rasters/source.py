"""The bands that one file, or the tiles of one image, give to a scene, and their stored numbers on their own grid."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from uuid import UUID, uuid4

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.io.files import Stamp
from canopy_bench.io.imagery.scene import Grid, Window
from canopy_bench.io.imagery.spec import RasterSpec
from canopy_bench.io.rasters import file_pool
from canopy_bench.io.rasters.files import open_dataset, read_unscaled
from canopy_bench.io.rasters.geometry import whole_pixel_shift
from canopy_bench.io.values.fills import IMAGERY_FILLS, drop_fills

_NOT_TILES = "List dates as a series, and bands as several rasters. Give another grid its own [[imagery]] table."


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
    """A source holds no open file, so it pickles."""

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
    """Positions of bands such as a quality code, which hold a number even where the other bands have none."""
    key: UUID = field(default_factory=uuid4)
    """In the pool, so that a later task in this process opens the file anew."""

    @property
    def recipe(self) -> str:
        """Returns all that decides what it reads, besides the file's content."""
        given = self.spec.valid_range, self.spec.background
        return repr((self.variable, given, self.bands, self.alpha, self.fills, self.flags))

    @property
    def has_nodata(self) -> bool:
        return bool(self.alpha) or self.spec.background is not None or all(band.nodata for band in self.bands)

    def question(self, value: float, where: str) -> InputError:
        return InputError(
            f"{self.path} holds {value:.8g} {where}. If that means 'no data', say so with the raster: "
            f'{{path = "...", nodata = {value:.8g}}}; or, to keep it where only single bands hold it, '
            f"background = {value:.8g}. If it is a value like any other, give nodata = nan."
        )

    def read(self, window: Window) -> np.ndarray:
        """Returns float32 (bands, height, width), before scale and offset, with NaN for all that is no value."""
        stored = self.read_declared(window)
        drop_fills(stored, self.fills)
        # A sample may miss a narrow edge. Only in a photograph is the odd pixel black.
        if len(stored) >= 3 and self.dtype != "uint8" and not self.has_nodata and not stored.any(axis=0).all():
            raise self.question(0, "in every band of some pixels")
        if self.flags:
            stored[:, np.isnan(np.delete(stored, self.flags, axis=0)).all(axis=0)] = np.nan
        return stored

    def read_declared(self, window: Window, pixels: tuple[np.ndarray | slice, ...] = np.s_[:, :]) -> np.ndarray:
        """Returns what `read` does, but with NaN only where the file or the task says so."""
        numbers = [band.number for band in self.bands]
        with file_pool.borrow(self.key, lambda: open_dataset(self.path, self.variable), self.stamps) as file:
            stored = read_unscaled(file, window, numbers, pixels=pixels, trust_tags=False, alpha=self.alpha)
        with np.errstate(over="ignore"):
            for layer, band in zip(stored, self.bands, strict=True):
                for marker in band.nodata:
                    layer[layer == np.float32(marker)] = np.nan
        if self.spec.background is not None:
            stored[:, (stored == np.float32(self.spec.background)).mean(axis=0) >= 0.8] = np.nan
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


@dataclass(frozen=True, kw_only=True)
class TiledSource(Source):
    """Its `path` is the first tile's. Where there is no tile, there is no data."""

    tiles: tuple[tuple[Source, Window], ...]

    def read_declared(self, window: Window, pixels: tuple[np.ndarray | slice, ...] = np.s_[:, :]) -> np.ndarray:
        stored = np.full((len(self.bands), window.height, window.width), np.nan, np.float32)
        for source, place in self.tiles:
            if not (part := window.overlap(place)):
                continue
            found = replace(source, bands=self.bands).read_declared(part.relative_to(place))
            earlier = stored[:, *part.relative_to(window).slices]
            if (np.abs(found - earlier) > 0).any():
                raise InputError(
                    f"{source.path} overlaps another file of its pattern and differs from it there, so they are not "
                    f"tiles of one image. {_NOT_TILES}"
                )
            np.copyto(earlier, found, where=np.isnan(earlier))
        return stored[:, *pixels]


def joined(tiles: Sequence[Source]) -> Source:
    """Returns the tiles on the smallest grid that holds them all."""
    first, places = tiles[0], []
    if len(tiles) == 1:
        return first
    for tile in tiles:
        if tile.grid.crs is None:
            raise InputError(f"{tile.path} has no CRS or no position, which a tile needs. Give crs under [imagery].")
        corner = whole_pixel_shift(first.grid, tile.grid)
        # As text, since a nodata of NaN equals no other.
        if corner is None or repr((tile.dtype, tile.bands)) != repr((first.dtype, first.bands)):
            difference = "pixel grid" if corner is None else "bands, or their names, type, scale or nodata"
            raise InputError(
                f"{first.path} and {tile.path} match one pattern, but are not tiles of one image: they differ in "
                f"their {difference}. {_NOT_TILES}"
            )
        places.append(Window(*corner, tile.grid.height, tile.grid.width))
    whole = Window.spanning(places)
    placed = tuple((tile, place.relative_to(whole)) for tile, place in zip(tiles, places, strict=True))
    stamps = tuple(stamp for tile in tiles for stamp in tile.stamps)
    return TiledSource(**vars(replace(first, grid=first.grid.part(whole), stamps=stamps)), tiles=placed)
