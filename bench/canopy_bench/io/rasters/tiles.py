"""One image that is stored in several files, as Earth Engine exports a large one."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Window
from canopy_bench.io.rasters.geometry import whole_pixel_shift
from canopy_bench.io.rasters.source import Source

_NOT_TILES = "List dates as a series, and bands as several rasters. Give another grid its own [[imagery]] table."


class _Tile(NamedTuple):
    source: Source
    row: int
    col: int


@dataclass(frozen=True, kw_only=True)
class TiledSource(Source):
    """Its `path` is the first tile's. Where there is no tile, there is no data."""

    tiles: tuple[_Tile, ...]

    def read_declared(self, window: Window, pixels: tuple[np.ndarray | slice, ...] = np.s_[:, :]) -> np.ndarray:
        stored = np.full((len(self.bands), window.height, window.width), np.nan, np.float32)
        for source, row, col in self.tiles:
            top, bottom = max(window.row, row), min(window.row + window.height, row + source.grid.height)
            left, right = max(window.col, col), min(window.col + window.width, col + source.grid.width)
            if top >= bottom or left >= right:
                continue
            part = Window(top - row, left - col, bottom - top, right - left)
            found = replace(source, bands=self.bands).read_declared(part)
            earlier = stored[:, top - window.row : bottom - window.row, left - window.col : right - window.col]
            if (np.abs(found - earlier) > 0).any():
                raise InputError(
                    f"{source.path} overlaps another file of its pattern and differs from it there, so they are not "
                    f"tiles of one image. {_NOT_TILES}"
                )
            np.copyto(earlier, found, where=np.isnan(earlier))
        return stored[:, *pixels]


def joined(tiles: Sequence[Source]) -> Source:
    """The tiles on the smallest grid that holds them all."""
    first, corners = tiles[0], []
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
        corners.append(corner)
    top, left = np.min(corners, axis=0).tolist()
    placed = tuple(_Tile(tile, row - top, col - left) for tile, (row, col) in zip(tiles, corners, strict=True))
    height, width = np.max([(row + tile.grid.height, col + tile.grid.width) for tile, row, col in placed], 0).tolist()
    shared = {field.name: getattr(first, field.name) for field in fields(Source)}
    shared["grid"] = first.grid.part(Window(top, left, height, width))
    shared["stamps"] = tuple(stamp for tile in tiles for stamp in tile.stamps)
    return TiledSource(**shared, tiles=placed)
