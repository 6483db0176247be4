"""Metres from longitude and latitude, and the numbers of the squares that are spatial blocks."""

from dataclasses import dataclass

import numpy as np

SITES_APART_M = 1e8
"""Sites whose distance is unknown, or is hundreds of kilometres, are laid farther apart than any places on Earth."""
_CELL_M = 250_000.0
_EQUATOR_RADIUS_M, _MEAN_RADIUS_M, _ECCENTRICITY_SQUARED = 6_378_137.0, 6_371_008.8, 6.69437999014e-3
_AXIS_BITS = 21


def square_numbers(site: np.ndarray | int, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Gives each square an int64. `down` and `across` count from a site's origin, to a million each way."""
    site, down, across = (np.asarray(part, np.int64) for part in (site, down, across))
    return np.asarray((((site << _AXIS_BITS) + down) << _AXIS_BITS) + across)


@dataclass(frozen=True)
class Plane:
    """An azimuthal equidistant projection about the middle of each region that has places.

    Short distances are true to 0.1% within 400 km of that middle, and to 2% within 2,000 km.
    """

    cells: np.ndarray
    """(cells, 3): the occupied cubes of a coarse lattice through the Earth."""
    region_of_cell: np.ndarray
    middles: np.ndarray
    """(regions, 2): longitude and latitude."""

    @classmethod
    def around(cls, lon: np.ndarray, lat: np.ndarray) -> "Plane":
        """Neither the order of the places nor repeats matter, so a long table can give its distinct whole degrees."""
        tenths = np.unique(np.round(lon * 10) + 1j * np.round(lat * 10))
        points = geocentric(tenths.real / 10, tenths.imag / 10)
        cells, cell_of_point = np.unique(np.round(points / _CELL_M), axis=0, return_inverse=True)
        regions, region_of_cell = _touching(cells)
        sums = np.zeros((regions, 3))
        np.add.at(sums, region_of_cell[cell_of_point], points)
        x, y, z = sums.T
        middles = np.degrees([np.arctan2(y, x), np.arctan2(z, (1 - _ECCENTRICITY_SQUARED) * np.hypot(x, y))])
        return cls(cells, region_of_cell, middles.T.round(1))

    def metres(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """Gives (2, places): east and north of finite degrees. Each region lies `SITES_APART_M` east of the last."""
        points = geocentric(lon, lat)
        region = self._regions(points)
        x, y, z = (points - geocentric(*self.middles.T)[region]).T
        sin_lon, sin_lat = np.sin(np.radians(self.middles))[region].T
        cos_lon, cos_lat = np.cos(np.radians(self.middles))[region].T
        outward = cos_lon * x + sin_lon * y
        east, north, up = cos_lon * y - sin_lon * x, cos_lat * z - sin_lat * outward, cos_lat * outward + sin_lat * z
        # From the tangent plane to distance along the surface.
        level = np.maximum(np.hypot(east, north), 1e-9)
        stretch = _MEAN_RADIUS_M * np.arctan2(level, _MEAN_RADIUS_M + up) / level
        return np.array([east * stretch + SITES_APART_M * region, north * stretch])

    def _regions(self, points: np.ndarray) -> np.ndarray:
        if len(self.middles) == 1:
            return np.zeros(len(points), np.int64)
        from scipy.spatial import KDTree

        _, nearest = KDTree(self.cells).query(points / _CELL_M)
        return np.asarray(self.region_of_cell[nearest], np.int64)


def _touching(cells: np.ndarray) -> tuple[int, np.ndarray]:
    """Counts the groups of cells that touch each other, and gives each cell's group."""
    if np.ptp(cells, axis=0).max() <= 1:
        return 1, np.zeros(len(cells), np.int64)
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    tree = KDTree(cells)
    regions, region_of_cell = connected_components(tree.sparse_distance_matrix(tree, 1.8))
    return regions, region_of_cell


def geocentric(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Gives (places, 3): metres from the Earth's centre, on the WGS 84 ellipsoid."""
    lon, lat = np.radians(lon), np.radians(lat)
    normal = _EQUATOR_RADIUS_M / np.sqrt(1 - _ECCENTRICITY_SQUARED * np.sin(lat) ** 2)
    from_axis, height = normal * np.cos(lat), normal * (1 - _ECCENTRICITY_SQUARED) * np.sin(lat)
    return np.stack([from_axis * np.cos(lon), from_axis * np.sin(lon), height], axis=-1)
