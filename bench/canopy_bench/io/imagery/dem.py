"""Slope and terrain on a scene's grid, from a DEM file."""

import re

import numpy as np
from rasterio.enums import Resampling

from canopy_bench.core.errors import InputError
from canopy_bench.io.crs import parsed_crs
from canopy_bench.io.imagery.scene import Grid, Window, crop
from canopy_bench.io.imagery.terrain import Terrain, cell_grid
from canopy_bench.io.rasters.aligned import AlignedRaster
from canopy_bench.io.rasters.geometry import is_inside, pixel_metres, pixels_on
from canopy_bench.io.rasters.source import Source
from canopy_bench.io.rasters.terrain import slope_degrees, slope_margin

# Slope is worked out in fixed tiles, each with its own pixel size, so that no window can change it.
_TILE = 64
_FEET = re.compile(r"\b(ft|ftus|foot|feet)\b", re.IGNORECASE)


class DemSlope:
    def __init__(self, source: Source, grid: Grid) -> None:
        path = source.path
        # Where the file does not say, elevations are often in the unit of the CRS.
        crs = source.grid.crs
        unit = source.unit or (parsed_crs(crs).axis_info[0].unit_name if crs else "")
        if source.spec.scale is None and _FEET.search(unit):
            raise InputError(
                f'{path} is in {unit}, and slope needs metres: give dem = {{path = "{path.name}", scale = 0.3048}}; '
                "or scale = 1, if its elevations are in metres."
            )
        self.notes: list[str] = []
        self._grid = grid
        self._dem = AlignedRaster(source, grid)
        self.terrain = Terrain(grid, AlignedRaster(source, cell_grid(grid)).read)
        if alignment := self._dem.alignment():
            if self._dem.resampling != Resampling.average:
                # Interpolated elevations would flatten towards the DEM's edges and gaps.
                self._dem = AlignedRaster(source, source.grid)
                alignment = "slope is worked out on its own pixels, then sampled on the grid"
            self.notes.append(f"{path.name}: {alignment} of the first raster.")

    def read(self, window: Window) -> np.ndarray:
        if not (part := window.overlap(self._grid.whole)):
            return np.full((window.height, window.width), np.nan, np.float32)
        tops = range(part.row // _TILE * _TILE, part.bottom, _TILE)
        lefts = range(part.col // _TILE * _TILE, part.right, _TILE)
        tiles = np.block([[self._tile(top, left) for left in lefts] for top in tops])
        return crop(tiles, window._replace(row=window.row - tops[0], col=window.col - lefts[0]))

    def _tile(self, top: int, left: int) -> np.ndarray:
        grid, dem_grid = self._grid, self._dem.grid
        centres = np.mgrid[top : min(top + _TILE, grid.height), left : min(left + _TILE, grid.width)] + 0.5
        rows, cols = pixels_on(dem_grid, grid, *centres)
        inside = is_inside(dem_grid, rows, cols)
        tile = np.full(inside.shape, np.nan, np.float32)
        if inside.any():
            rows, cols = rows[inside].astype(int), cols[inside].astype(int)
            pixel_m = pixel_metres(dem_grid, rows.mean() + 0.5, cols.mean() + 0.5)
            margin = slope_margin(pixel_m)
            row, col = int(rows.min()) - margin, int(cols.min()) - margin
            around = Window(row, col, int(rows.max()) + margin + 1 - row, int(cols.max()) + margin + 1 - col)
            tile[inside] = slope_degrees(self._dem.read(around)[0], pixel_m)[rows - row, cols - col]
        return tile
