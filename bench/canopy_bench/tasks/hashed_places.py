"""What format 1 results and their maps kept of their training labels: hashes of up to 2,000 positions.

A hash of longitude and latitude can be undone, so these too are checked by place.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from canopy_bench.core.digests import derived_seed, scramble, unscramble
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.tasks.ground_boxes import (
    FOOTPRINT_RADIUS_M,
    Boxes,
    Ground,
    Points,
    corner_block,
    frame_of,
    lattice,
    outline,
    units_a_metre,
)
from canopy_bench.tasks.split import Fold, Role
from canopy_bench.tasks.task import Task

LON_LAT = "EPSG:4326"
_SAMPLE = 2000
_STEPS_A_DEGREE = 100_000
_LATITUDE_BITS = np.uint64(24)
_PIXEL = ["scene", "row", "col", "lon"]


def positions(keys: Sequence[int], longitudes: np.ndarray) -> Points:
    """Those within a degree of any of these longitudes. A key is scramble(scramble(longitude) ^ latitude)."""
    mixed = unscramble(np.array(keys, np.uint64))
    # A latitude changes only the low bits or, in the south, inverts all the others too.
    mixed, inverted = np.concatenate([mixed, mixed]), np.concatenate([mixed, ~mixed])
    degrees = np.unique(np.floor(longitudes[np.isfinite(longitudes)]))
    found = [np.empty((2, 0))]
    for degree in np.unique(degrees[:, None] + [-1, 0, 1]):
        steps = int(degree) * _STEPS_A_DEGREE + np.arange(_STEPS_A_DEGREE)
        hashed = pd.Series(np.arange(len(steps)), scramble(steps) >> _LATITUDE_BITS)
        which = hashed[~hashed.index.duplicated()].reindex(inverted >> _LATITUDE_BITS).to_numpy()
        lon = steps[which[np.isfinite(which)].astype(int)]
        found.append(np.array([lon, (mixed[np.isfinite(which)] ^ scramble(lon)).astype(np.int64)]))
    lon, lat = np.hstack(found) / _STEPS_A_DEGREE
    return Points(LON_LAT, lon, lat)


def lie_in(keys: Sequence[int], task: Task, fold: Fold, *roles: Role) -> bool:
    """Whether any lies in a block of these roles, wherever its rounding may have moved it from."""
    if any(_of_these_pixels(keys, task, part).any() for part in task.parts(fold, *roles, columns=_PIXEL)):
        return True
    known = positions(keys, _longitudes(task))
    if len(known.x) == 0:
        return False
    ground, half = Ground.of(task, fold, *roles, reach_m=0), 0.5 / _STEPS_A_DEGREE
    corners = [Points(LON_LAT, known.x + east, known.y + north) for east in (-half, half) for north in (-half, half)]
    return bool(np.all([ground.holds(corner) for corner in corners], axis=0).any())


def possible_ground(keys: Sequence[int], task: Task, block_m: float, tested: pd.DataFrame) -> list[Ground]:
    """All that the model may have learnt from, of the task's ground: what lies around the sample, but was not tested.

    `tested` has the `block`, and any `lon` and `lat`, of the model's own test labels.
    """
    scenes = set[int]()
    for shard in task.labels.shards(_PIXEL):
        scenes.update(shard["scene"][_of_these_pixels(keys, task, shard)])
    whole = [task.patches.scenes[number] for number in sorted(scenes)]
    grounds = [Ground({frame_of(scene): outline(scene.grid)[None]}, {}) for scene in whole]
    known, grid = positions(keys, _longitudes(task)), task.patches.scenes[0].grid
    if len(known.x) == 0 or grid.crs is None:
        return grounds
    places = np.column_stack(known.in_frame(grid.crs))
    places = places[np.isfinite(places).all(axis=1)]
    # A degree of longitude is the shorter, so in degrees this reaches too little east and west unless it is widened.
    widening = 1 / np.cos(np.radians(np.abs(known.y).max())) if units_a_metre(grid) < 0.01 else 1
    reach = (block_m + FOOTPRINT_RADIUS_M) * units_a_metre(grid) * widening
    if len(keys) >= _SAMPLE:
        reach += _usual_gap(places)
    others = _around_blocks(tested, grid, grid.nominal_pixel_m / 2)
    return [*grounds, Ground({grid.crs: np.hstack([places - reach, places + reach])}, others)]


def sampled_ground(keys: Sequence[int], grid: Grid, block_m: float, tested: pd.DataFrame) -> Ground:
    """The sample's own places on a map's grid, whose corner is taken for that of a block. `tested` is as above."""
    if grid.crs is None:
        return Ground({}, {})
    longitudes, _ = lattice(grid.crs, outline(grid)).in_frame(LON_LAT)
    places = np.column_stack(positions(keys, longitudes).in_frame(grid.crs))
    one_block = {grid.crs: corner_block(grid, block_m)}
    return Ground({grid.crs: np.hstack([places, places])}, _around_blocks(tested, grid, 0), one_block=one_block)


def lie_near(keys: Sequence[int], lon: np.ndarray, lat: np.ndarray, metres: float) -> np.ndarray:
    """For each place, whether one of them is this near."""
    from scipy.spatial import KDTree

    from canopy_bench.core.ground import geocentric

    known = positions(keys, lon)
    distance, _ = KDTree(geocentric(known.x, known.y)).query(geocentric(lon, lat), distance_upper_bound=metres)
    return np.asarray(np.isfinite(distance))


def _around_blocks(labels: pd.DataFrame, grid: Grid, margin_m: float) -> Boxes:
    """Around each block's labels."""
    if "lon" not in labels or grid.crs is None:
        return {}
    x, y = Points(LON_LAT, labels["lon"].to_numpy(), labels["lat"].to_numpy()).in_frame(grid.crs)
    by_block = pd.DataFrame({"x": x, "y": y}).groupby(labels["block"].to_numpy())
    margin = margin_m * units_a_metre(grid)
    return {grid.crs: np.hstack([by_block.min() - margin, by_block.max() + margin])}


def _usual_gap(places: np.ndarray) -> float:
    """How far a label that the sample passed over may lie from the sample: as far as its own lie from their third."""
    from scipy.spatial import KDTree

    if len(places) < 4:
        return 0.0
    distances, _ = KDTree(places).query(places, [4])
    return float(np.quantile(distances, 0.99))


def _longitudes(task: Task) -> np.ndarray:
    if "lon" not in task.labels:
        return np.empty(0)
    return np.concatenate([np.floor(shard["lon"]).unique() for shard in task.labels.shards(["lon"])])


def _of_these_pixels(keys: Sequence[int], task: Task, labels: pd.DataFrame) -> np.ndarray:
    """Labels that have no longitude were hashed by their scene's name and their pixel."""
    if "lon" in labels and labels["lon"].notna().all():
        return np.zeros(len(labels), bool)
    numbers, of_label = np.unique(labels["scene"], return_inverse=True)
    names = np.array([derived_seed(task.patches.scenes[number].name) for number in numbers.tolist()], np.int64)
    hashed = np.zeros(len(labels), np.uint64)
    for part in (names[of_label], labels["row"].to_numpy(), labels["col"].to_numpy()):
        hashed = scramble(hashed ^ part.astype(np.uint64))
    return np.isin(hashed, np.array(keys, np.uint64))
