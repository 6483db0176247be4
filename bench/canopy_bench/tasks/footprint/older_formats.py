"""What older formats kept of a training footprint: hashes of up to 2,000 labels' positions in 1, and boxes in 2."""

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from canopy_bench.core.digests import derived_seed, inverse_splitmix64, row_hashes, splitmix64
from canopy_bench.core.geodesy import geocentric
from canopy_bench.tasks.splitting.outlines import cells_under, joined, of_boxes
from canopy_bench.tasks.task import Task

SAMPLE = 2000
_STEPS_A_DEGREE = 100_000
ROUNDING = 0.5 / _STEPS_A_DEGREE
_ROUNDING_M = 0.8
_LATITUDE_BITS = np.uint64(24)


@lru_cache(maxsize=64)
def positions(hashes: tuple[int, ...]) -> np.ndarray:
    """Recovers longitudes and latitudes from their `row_hashes`, by trying every longitude."""
    mixed = inverse_splitmix64(np.array(hashes, np.uint64))
    # A latitude changes only the low bits or, in the south, inverts all the others too.
    wanted = pd.DataFrame({"high": np.concatenate([mixed, ~mixed]) >> _LATITUDE_BITS, "mixed": np.tile(mixed, 2)})
    is_likely, found = np.zeros(2**20, bool), []
    is_likely[wanted["high"].to_numpy() % 2**20] = True
    for degree in range(-180, 181):
        steps = degree * _STEPS_A_DEGREE + np.arange(_STEPS_A_DEGREE)
        high = (splitmix64(steps) >> _LATITUDE_BITS).view(np.int64)
        found.append(steps[is_likely[high & (2**20 - 1)]])
    lon = np.concatenate(found)
    pairs = wanted.merge(pd.DataFrame({"high": splitmix64(lon) >> _LATITUDE_BITS, "lon": lon}))
    lon = pairs["lon"].to_numpy()
    degrees = np.array([lon, (pairs["mixed"].to_numpy() ^ splitmix64(lon)).view(np.int64)]) / _STEPS_A_DEGREE
    return np.asarray(degrees[:, np.abs(degrees[1]) <= 90])


def lie_near(hashes: tuple[int, ...], lon: np.ndarray, lat: np.ndarray, metres: float) -> np.ndarray:
    """Tells for each place whether a hashed label is this near."""
    from scipy.spatial import KDTree

    tree = KDTree(geocentric(*positions(hashes)))
    distance, _ = tree.query(geocentric(lon, lat), distance_upper_bound=max(metres, _ROUNDING_M))
    return np.asarray(np.isfinite(distance))


def of_pixels(hashes: tuple[int, ...], task: Task, labels: pd.DataFrame) -> np.ndarray:
    """Labels that have no longitude were hashed by their scene's name and their pixel."""
    if "lon" in labels and labels["lon"].notna().all():
        return np.zeros(len(labels), bool)
    numbers, of_label = np.unique(labels["scene"], return_inverse=True)
    names = np.array([derived_seed(task.patches.scenes[number].name) for number in numbers.tolist()], np.int64)
    hashed = row_hashes(names[of_label], labels["row"].to_numpy(), labels["col"].to_numpy())
    return np.isin(hashed, np.array(hashes, np.uint64))


def from_boxes(stored: dict[str, Any]) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame, tuple[int, ...]]:
    """Converts one training of format 2 to its polygons, holes, public polygons and years.

    In all but the first tile its boxes were around the labels only. It also kept one whole block of each CRS.
    """
    boxes, others, one_block = (
        {frame: np.array(edges, float).reshape(-1, 4) for frame, edges in stored[part].items()}
        for part in ("boxes", "others", "one_block")
    )
    whole = [
        of_boxes(frame, cells_under(boxes[frame], cell[0], but_not=others.get(frame)))
        for frame, cell in one_block.items()
        if frame in boxes
    ]
    polygons, holes = ([of_boxes(*pair) for pair in part.items()] for part in (boxes, others))
    return (joined(polygons + whole), joined(holes), joined(whole), tuple(stored["years"]))
