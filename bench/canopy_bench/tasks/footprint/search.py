"""Which labels lie in which outlines, across projections and among chips that have none."""

import numpy as np
import pandas as pd

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import printable
from canopy_bench.io.crs import LON_LAT, parsed_crs, transformer
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.io.rasters.geometry import positions
from canopy_bench.tasks.splitting.outlines import AFFINE, CHIP, PLAIN_METRES, bounds, corners, joined, table_of
from canopy_bench.tasks.task import Task

EDGE_DEGREES = 2e-7
"""A label that lies within 2 cm of a block's edge may belong to either side."""
_CHIPS_APART = 1e7


def labels_inside(task: Task, labels: pd.DataFrame, outlines: pd.DataFrame, grown: float) -> np.ndarray:
    """Tells which labels lie in any outline. Each has the `frame` and `alias` of its scene."""
    lon, lat = labels.reindex(columns=["lon", "lat"]).to_numpy(float).T
    inside, located = np.zeros(len(labels), bool), np.isfinite(lon)
    is_plain, learnt_plain = task.is_table and "lon" not in task.labels, outlines["frame"] == PLAIN_METRES
    if (is_plain and _by_crs(outlines)) or (located.any() and learnt_plain.any()):
        raise InputError(
            f"Only one of {printable(task.name)} and the task that the model learnt from has a CRS, so its training "
            "labels could be tested unseen. Give the table that has none its `crs` under [labels]"
            f"{'' if is_plain else ', and train again'}."
        )
    inside[located] = points_inside(LON_LAT, lon[located], lat[located], outlines, grown)
    if located.all():
        return inside
    if task.is_table:
        shapes = outlines.loc[learnt_plain, AFFINE].to_numpy()
        return _inside(labels["east_m"].to_numpy(), labels["north_m"].to_numpy(), shapes, grown)
    rest = labels[~located]
    numbers, of_label = np.unique(rest["scene"], return_inverse=True)
    scenes = [task.patches.scenes[number] for number in numbers.tolist()]
    a, b, c, d, e, f = np.array([scene.grid.transform for scene in scenes])[of_label].T
    row, col = rest[["row", "col"]].to_numpy().T + 0.5
    x, y = a * col + b * row + c, d * col + e * row + f
    if crs := scenes[0].grid.crs:  # The labels of a simulated scene have only their pixels.
        return points_inside(crs, x, y, outlines, grown)
    format_2_names = np.array([CHIP + scene.name for scene in scenes], object)[of_label]
    for chips, across, down in ((rest["frame"], col, row), (rest["alias"], col, row), (format_2_names, x, y)):
        inside[~located] |= _inside_on_chips(np.asarray(chips), across, down, outlines, grown)
    return inside


def _inside_on_chips(
    chips: np.ndarray, x: np.ndarray, y: np.ndarray, outlines: pd.DataFrame, grown: float
) -> np.ndarray:
    """The chips are laid in a row, far apart, so that one search serves them all."""
    number, frames = pd.factorize(chips)
    place = pd.Index(frames).get_indexer(outlines["frame"])
    in_a_row = outlines.assign(c=outlines["c"] + place * _CHIPS_APART)[place >= 0]
    return _inside(x + number * _CHIPS_APART, y, in_a_row[AFFINE].to_numpy(), grown)


def points_inside(crs: str, x: np.ndarray, y: np.ndarray, outlines: pd.DataFrame, grown: float) -> np.ndarray:
    inside = np.zeros(len(x), bool)
    for frame, shapes in _by_crs(outlines) if len(x) else ():
        inside |= _inside(*_in_frame(crs, x, y, frame, shapes), shapes, grown)
    return inside


def _inside(x: np.ndarray, y: np.ndarray, shapes: np.ndarray, grown: float) -> np.ndarray:
    """Polygons are made only of the outlines among the points, so that a million need little memory."""
    inside, near = np.zeros(len(x), bool), shapes[_are_among(shapes, x, y)]
    if len(near):
        import shapely

        tree = shapely.STRtree(shapely.polygons(corners(near, grown)))
        known = np.flatnonzero(np.isfinite(x + y))
        inside[known[tree.query(shapely.points(x[known], y[known]), "intersects")[0]]] = True
    return inside


def near_grid(outlines: pd.DataFrame, grid: Grid) -> pd.DataFrame:
    """Gives the outlines that reach a grid. Without a CRS there are none, as no label can be placed on its map."""
    rows, cols = np.mgrid[0 : grid.height : 33j, 0 : grid.width : 33j].reshape(2, -1)
    (x, y), found = positions(grid, rows, cols, grid.crs), []
    for frame, shapes in _by_crs(outlines) if grid.crs else ():
        near = shapes[_are_among(shapes, *_in_frame(str(grid.crs), x, y, frame, shapes))]
        found.append(table_of(frame, near))
    return joined(found)


def _by_crs(outlines: pd.DataFrame) -> list[tuple[str, np.ndarray]]:
    located = outlines[~outlines["frame"].str.startswith(CHIP)]
    return [(str(frame), rows[AFFINE].to_numpy()) for frame, rows in located.groupby("frame", observed=True)]


def _in_frame(crs: str, x: np.ndarray, y: np.ndarray, frame: str, shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if crs == frame != LON_LAT:
        return x, y
    x, y = transformer(crs, frame).transform(x, y)
    if parsed_crs(frame).is_geographic:  # A grid may run from 0 to 360, or across the antimeridian.
        west = bounds(shapes)[:, 0].min() - EDGE_DEGREES
        x = np.where(x < west, x + 360, np.where(x >= west + 360, x - 360, x))
    return x, y


def _are_among(shapes: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Tells which shapes reach the box around the points. It skips points that the projection made infinite."""
    points, boxes = np.column_stack([x, y])[np.isfinite(x + y)], bounds(shapes)
    least, most = points.min(axis=0, initial=np.inf), points.max(axis=0, initial=-np.inf)
    return np.asarray(((boxes[:, :2] <= most) & (boxes[:, 2:] >= least)).all(axis=1))
