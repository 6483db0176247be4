"""Finding the points that fall on a grid, without projecting them all for each of a map's many tiles."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from canopy_bench.core.geodesy import geocentric
from canopy_bench.io.crs import LON_LAT, transformer
from canopy_bench.io.imagery.scene import METRES_A_DEGREE, Grid
from canopy_bench.io.rasters.geometry import centre_lon_lat, is_inside, pixels_at, radius_degrees

_FURTHEST = 30.0
_CELL = 0.002
"""Both in degrees."""


class PointIndex:
    def __init__(self, lon: np.ndarray, lat: np.ndarray) -> None:
        self.count = len(lon)
        placed = np.flatnonzero(np.isfinite(lon) & (np.abs(lat) <= 90) & (np.abs(lon) <= 360))
        self._order = placed[np.argsort(lat[placed])]
        self._lon, self._lat = lon[self._order], lat[self._order]
        self._degrees_east = self._lon % 360
        self._crs: str | None = None
        self._projected = np.empty((2, 0))

    def on(
        self, grid: Grid, circle: tuple[float, float, float] | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns which points are on the grid, and their rows and columns."""
        near = self._near(*(circle or _circle(grid)))
        rows, cols = pixels_at(grid, *self._in_crs(grid.crs, near))
        inside = is_inside(grid, rows, cols)
        return self._order[near[inside]], rows[inside].astype(np.int64), cols[inside].astype(np.int64)

    def _in_crs(self, crs: str | None, near: np.ndarray) -> np.ndarray:
        """Neighbouring tiles are near the same points, which are projected once for all that share a CRS."""
        if crs != self._crs:
            self._crs, self._projected = crs, np.full((2, len(self._order)), np.nan)
        new = near[np.isnan(self._projected[0, near])]
        self._projected[:, new] = transformer(LON_LAT, crs).transform(self._lon[new], self._lat[new])
        return self._projected[:, near]

    def _near(self, lon: float, lat: float, reach: float) -> np.ndarray:
        if not reach < _FURTHEST:  # Also when a corner is off the Earth, as on a world map.
            return np.arange(len(self._order))
        start, stop = np.searchsorted(self._lat, [lat - reach, lat + reach])
        apart = np.abs(self._degrees_east[start:stop] - lon % 360)
        widest = reach / math.cos(math.radians(min(abs(lat) + reach, 90)))
        return start + np.flatnonzero((apart <= widest) | (apart >= 360 - widest))


class GridFinder:
    """A finder places many parts of points on many grids. Each part meets only the grids that are near it."""

    def __init__(self, grids: Mapping[int, Grid]) -> None:
        self._grids, self._numbers = grids, list(grids)
        self._circles = np.array(list(map(_circle, grids.values())))

    def pixels(self, lon: np.ndarray, lat: np.ndarray) -> pd.DataFrame:
        """Returns `grid`, `row` and `col` for each point on each grid, indexed by point, first grids first."""
        points, found = PointIndex(lon, lat), [np.empty((4, 0), np.int64)]
        for place in self._reached(lon, lat):
            number = self._numbers[place]
            inside, rows, cols = points.on(self._grids[number], tuple(self._circles[place]))
            found.append(np.array([inside, np.full(len(inside), number), rows, cols]))
        inside, *columns = np.concatenate(found, axis=1)
        return pd.DataFrame(dict(zip(("grid", "row", "col"), columns, strict=True)), inside)

    def _reached(self, lon: np.ndarray, lat: np.ndarray) -> list[int]:
        if len(self._numbers) == 1:
            return [0]
        from scipy.spatial import KDTree

        known = np.isfinite(lon + lat)
        cells = pd.unique(np.round(lon[known] / _CELL) + 1j * np.round(lat[known] / _CELL)) * _CELL
        local = self._circles[:, 2] < _FURTHEST
        middle_lon, middle_lat, reach = self._circles[local].T
        distances, _ = KDTree(geocentric(cells.real, cells.imag)).query(geocentric(middle_lon, middle_lat))
        reached = ~local
        reached[local] = distances <= (reach + _CELL) * METRES_A_DEGREE
        return np.flatnonzero(reached).tolist()


def _circle(grid: Grid) -> tuple[float, float, float]:
    """Returns its middle's longitude and latitude, and a radius with room for a projection's curved edges."""
    return *centre_lon_lat(grid), 1.5 * radius_degrees(grid)
