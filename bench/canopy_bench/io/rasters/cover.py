"""The exact share of each pixel that a polygon covers."""

import numpy as np
import shapely

from canopy_bench.io.imagery.scene import Window

_ROUNDING = 1e-9


def pixel_cover(polygon: shapely.Geometry) -> tuple[Window, np.ndarray]:
    """Returns the pixels that a polygon meets, and its share of each. Its x and y are columns and rows.

    Its edges are cut where they cross pixels, and each part counts the signed area to its right.
    """
    rings = shapely.get_rings(shapely.get_parts(shapely.normalize(polygon)))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    corner = np.floor(points.min(axis=0))
    points -= corner
    width, height = np.maximum(np.ceil(points.max(axis=0)), 1).astype(int).tolist()
    vertices, is_edge = np.arange(len(points)), ring[1:] == ring[:-1]
    cuts = np.sort(np.concatenate([vertices, *(_crossings(axis, is_edge) for axis in points.T)]))
    x, y = (np.interp(cuts, vertices, axis) for axis in points.T)
    rise = np.diff(y) * is_edge[np.minimum(cuts[:-1].astype(int), len(is_edge) - 1)]
    x, y = (x[1:] + x[:-1]) / 2, (y[1:] + y[:-1]) / 2
    col, row = np.minimum(x.astype(int), width - 1), np.minimum(y.astype(int), height - 1)
    pixel, size, beyond = row * (width + 1) + col, height * (width + 1), rise * (x - col)
    steps = np.bincount(pixel, rise - beyond, size) + np.bincount(pixel + 1, beyond, size)
    cover = np.abs(steps.reshape(height, -1).cumsum(axis=1)[:, :-1])
    return Window(int(corner[1]), int(corner[0]), height, width), np.where(cover > _ROUNDING, cover, 0)


def _crossings(values: np.ndarray, is_edge: np.ndarray) -> np.ndarray:
    """Returns where one coordinate is whole, as fractional numbers of vertices."""
    whole = np.floor(values)
    counts = np.where(is_edge, np.abs(np.diff(whole)), 0).astype(int)
    edge = np.arange(len(counts)).repeat(counts)
    nth = np.arange(len(edge)) - (counts.cumsum() - counts)[edge]
    line = np.minimum(whole[edge], whole[edge + 1]) + 1 + nth
    return np.asarray(edge + (line - values[edge]) / (values[edge + 1] - values[edge]))
