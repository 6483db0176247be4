"""What format 1 kept in place of a training footprint: hashes of up to 2,000 labels' positions."""

from functools import lru_cache

import numpy as np
import pandas as pd

from canopy_bench.core.digests import derived_seed, scramble, unscramble
from canopy_bench.core.ground import geocentric
from canopy_bench.tasks.task import Task

SAMPLE = 2000
_STEPS_A_DEGREE = 100_000
ROUNDING = 0.5 / _STEPS_A_DEGREE
_ROUNDING_M = 0.8
_LATITUDE_BITS = np.uint64(24)


@lru_cache(maxsize=64)
def positions(hashes: tuple[int, ...]) -> np.ndarray:
    """Longitudes and latitudes. A hash is scramble(scramble(longitude) ^ latitude), so every longitude is tried."""
    mixed = unscramble(np.array(hashes, np.uint64))
    # A latitude changes only the low bits or, in the south, inverts all the others too.
    wanted = pd.DataFrame({"high": np.concatenate([mixed, ~mixed]) >> _LATITUDE_BITS, "mixed": np.tile(mixed, 2)})
    is_likely, found = np.zeros(2**20, bool), []
    is_likely[wanted["high"].to_numpy() % 2**20] = True
    for degree in range(-180, 181):
        steps = degree * _STEPS_A_DEGREE + np.arange(_STEPS_A_DEGREE)
        high = (scramble(steps) >> _LATITUDE_BITS).view(np.int64)
        found.append(steps[is_likely[high & (2**20 - 1)]])
    lon = np.concatenate(found)
    pairs = wanted.merge(pd.DataFrame({"high": scramble(lon) >> _LATITUDE_BITS, "lon": lon}))
    lon = pairs["lon"].to_numpy()
    degrees = np.array([lon, (pairs["mixed"].to_numpy() ^ scramble(lon)).view(np.int64)]) / _STEPS_A_DEGREE
    return np.asarray(degrees[:, np.abs(degrees[1]) <= 90])


def lie_near(hashes: tuple[int, ...], lon: np.ndarray, lat: np.ndarray, metres: float) -> np.ndarray:
    """For each place, whether a hashed label is this near."""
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
    hashed = np.zeros(len(labels), np.uint64)
    for part in (names[of_label], labels["row"].to_numpy(), labels["col"].to_numpy()):
        hashed = scramble(hashed ^ part.astype(np.uint64))
    return np.isin(hashed, np.array(hashes, np.uint64))
