"""Finding the points that fall on a grid, without projecting them all for each of a map's many tiles."""

import math

import numpy as np

from canopy_bench.io.imagery.scene import Grid
from canopy_bench.io.rasters.geometry import LON_LAT, centre_lon_lat, is_inside, pixels_at, radius_degrees, transformer


class PointIndex:
    def __init__(self, lon: np.ndarray, lat: np.ndarray) -> None:
        self.count = len(lon)
        placed = np.flatnonzero(np.isfinite(lon) & (np.abs(lat) <= 90) & (np.abs(lon) <= 360))
        self._order = placed[np.argsort(lat[placed])]
        self._lon, self._lat = lon[self._order], lat[self._order]

    def on(self, grid: Grid) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which points are on the grid, and their rows and columns."""
        near = self._near(grid)
        rows, cols = pixels_at(grid, *transformer(LON_LAT, grid.crs).transform(self._lon[near], self._lat[near]))
        inside = is_inside(grid, rows, cols)
        return self._order[near[inside]], rows[inside].astype(np.int64), cols[inside].astype(np.int64)

    def _near(self, grid: Grid) -> np.ndarray:
        lon, lat = centre_lon_lat(grid)
        reach = 1.5 * radius_degrees(grid)  # Room for a projection's curved edges.
        if not reach < 30:  # Also when a corner is off the Earth, as on a world map.
            return np.arange(len(self._order))
        start, stop = np.searchsorted(self._lat, [lat - reach, lat + reach])
        degrees_east = np.abs((self._lon[start:stop] - lon + 180) % 360 - 180)
        narrowing = math.cos(math.radians(min(abs(lat) + reach, 90)))
        return start + np.flatnonzero(degrees_east * narrowing <= reach)
