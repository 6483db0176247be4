"""Where the pixels of a grid lie: on the Earth, and on another grid."""

import math
from dataclasses import replace

import numpy as np

from canopy_bench.io.crs import LON_LAT, ellipsoid, parsed_crs, transformer
from canopy_bench.io.imagery.scene import Grid, Window


def pixels_at(grid: Grid, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns fractional (rows, columns) of points in the grid's CRS. The first pixel's centre is (0.5, 0.5)."""
    a, b, c, d, e, f = grid.transform
    with np.errstate(invalid="ignore"):  # A point that the projection cannot hold is infinite.
        if grid.crs and parsed_crs(grid.crs).is_geographic:
            # A grid may run from 0 to 360, or across the antimeridian.
            middle = c + (a * grid.width + b * grid.height) / 2
            x = x - 360 * np.floor((x - middle + 180) / 360)
        dx, dy, determinant = x - c, y - f, a * e - b * d
        return (a * dy - d * dx) / determinant, (e * dx - b * dy) / determinant


def is_inside(grid: Grid, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
    return np.asarray((rows >= 0) & (rows < grid.height) & (cols >= 0) & (cols < grid.width))


def positions(grid: Grid, rows: np.ndarray, cols: np.ndarray, crs: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Returns (x, y) in `crs` of fractional rows and columns."""
    a, b, c, d, e, f = grid.transform
    x, y = a * cols + b * rows + c, d * cols + e * rows + f
    return (x, y) if crs == grid.crs else transformer(grid.crs, crs).transform(x, y)


def covering(grid: Grid, height: int, width: int) -> Grid:
    """Returns the grid of that shape over the same extent."""
    a, b, c, d, e, f = grid.transform
    across, down = grid.width / width, grid.height / height
    return Grid(height, width, grid.crs, (a * across, b * down, c, d * across, e * down, f))


def moved(source: Grid, grid: Grid, shift_m: tuple[float, ...] | None) -> Grid:
    """Moves `source` by metres along the x and y axes of `grid`, as measured in that grid's middle.

    All rasters of a scene thus move alike, and those that shared their pixels still do.
    """
    if not shift_m:
        return source
    east, north = np.multiply(shift_m, units_per_metre(grid))
    x, y = positions(grid, np.full(2, grid.height / 2), np.full(2, grid.width / 2), grid.crs)
    x, y = x + np.array([0, east]), y + np.array([0, north])
    if source.crs != grid.crs:
        x, y = transformer(grid.crs, source.crs).transform(x, y)
    a, b, c, d, e, f = source.transform
    return replace(source, transform=(a, b, c + float(x[1] - x[0]), d, e, f + float(y[1] - y[0])))


def units_per_metre(grid: Grid) -> tuple[float, float]:
    """Returns how much x and y of the grid's CRS change over a metre on the ground."""
    (a, b, _, d, e, _), (down, across) = grid.transform, grid.pixel_sides_m
    return math.hypot(a, d) / across, math.hypot(b, e) / down


def pixels_on(target: Grid, grid: Grid, rows: np.ndarray, cols: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return pixels_at(target, *positions(grid, rows, cols, target.crs))


def pixel_metres(grid: Grid, row: float | None = None, col: float | None = None) -> tuple[float, float]:
    """Returns the true distance to the next row and to the next column, by default in the grid's middle."""
    if grid.crs is None:
        return abs(grid.transform[4]), abs(grid.transform[0])
    if row is None or col is None:
        row, col = grid.height / 2, grid.width / 2
    lon, lat = positions(grid, row + np.array([-0.5, 0, 0.5, 0]), col + np.array([0, -0.5, 0, 0.5]), LON_LAT)
    down, across = ellipsoid().inv(lon[:2], lat[:2], lon[2:], lat[2:])[2]
    return float(down), float(across)


def centre_lon_lat(grid: Grid) -> tuple[float, float]:
    lon, lat = positions(grid, np.array([grid.height / 2]), np.array([grid.width / 2]), LON_LAT)
    return float(lon[0]), float(lat[0])


def radius_degrees(grid: Grid) -> float:
    """Returns the longest arc from the centre to a lattice of points on the grid; NaN if one is off the Earth."""
    lon, lat = positions(grid, *_lattice(grid.whole, 5), LON_LAT)
    centre_lon, centre_lat = (np.full(len(lon), value) for value in centre_lon_lat(grid))
    return math.degrees(np.max(ellipsoid().inv(centre_lon, centre_lat, lon, lat)[2]) / ellipsoid().a)


def source_pixels_per_pixel(source: Grid, grid: Grid) -> tuple[float, float]:
    """Returns how many of the source's pixels one pixel of the grid spans, down and across, at the grid's centre."""
    rows, cols = grid.height / 2 + np.array([0, 1, 0]), grid.width / 2 + np.array([0, 0, 1])
    rows, cols = pixels_on(source, grid, rows, cols)
    down, across = (math.hypot(rows[end] - rows[0], cols[end] - cols[0]) for end in (1, 2))
    return down, across


def whole_pixel_shift(source: Grid, grid: Grid) -> tuple[int, int] | None:
    """Returns the source's (row, column) of the grid's first pixel, if the two have the same pixels."""
    if source == grid:
        return 0, 0
    if source.crs != grid.crs and not parsed_crs(source.crs).equals(grid.crs, ignore_axis_order=True):
        return None
    corners = np.array([[0, grid.width, 0], [0, 0, grid.height], [1, 1, 1]])
    source_matrix, matrix = (np.reshape((*each.transform, 0, 0, 1), (3, 3)) for each in (source, grid))
    shifts = (np.linalg.solve(source_matrix, matrix @ corners) - corners)[:2]
    whole = np.round(shifts[:, :1])
    return (int(whole[1, 0]), int(whole[0, 0])) if np.abs(shifts - whole).max() < 1e-3 else None


def overlap(one: Grid, other: Grid) -> bool:
    """Tests a lattice of points on each, since bounding boxes mislead across projections."""

    def reaches(grid: Grid, target: Grid) -> bool:
        rows, cols = np.meshgrid(*(np.linspace(0.5, side - 0.5, 33) for side in (grid.height, grid.width)))
        return bool(is_inside(target, *pixels_on(target, grid, rows, cols)).any())

    return reaches(one, other) or reaches(other, one)


def window_under(source: Grid, grid: Grid, window: Window, spare: float, spare_share: float = 0) -> Window | None:
    """Returns the source's pixels under a window of the grid, if there are any.

    A projection curves the edges, so each side gets `spare` more pixels, and `spare_share` of the length.
    """
    rows, cols = pixels_on(source, grid, *_lattice(window, 9))
    placed = np.isfinite(rows) & np.isfinite(cols)
    if not placed.any():
        return None
    pixels = np.array([rows[placed], cols[placed]])
    room = spare + spare_share * np.ptp(pixels, axis=1)
    edges = *np.floor(pixels.min(axis=1) - room), *np.ceil(pixels.max(axis=1) + room)
    return Window.between(*map(int, edges)).overlap(source.whole)


def _lattice(window: Window, points: int) -> tuple[np.ndarray, np.ndarray]:
    down, across = np.linspace(window.row, window.bottom, points), np.linspace(window.col, window.right, points)
    return np.tile(down, points), np.repeat(across, points)
