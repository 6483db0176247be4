"""The task `demo`: a seeded landscape, its imagery, and lidar-like shots.

Raise `VERSION` with any change to its output. The demo's fingerprint is its version and seed, so draws come from
`RandomState`, whose stream NumPy has frozen.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from numpy.random import RandomState
from scipy import ndimage

from canopy_bench.core.digests import digest
from canopy_bench.io.rasters.terrain import slope_degrees
from canopy_bench.tasks.settings import SplitSettings
from canopy_bench.tasks.simulators.scene import (
    BANDS,
    BLOCK,
    PIXEL_M,
    SimulatedScene,
    simulated_task,
    smooth_field,
    stand_numbers,
)
from canopy_bench.tasks.task import Simulation, Task
from canopy_evaluators.scheme import Scheme

VERSION = 1
DATES = 3
SIDE = 44 * BLOCK
SCHEME = Scheme()
# Labels cluster, so a recalibrated coverage with a standard error under 0.01 needs about 700 blocks in each of these.
SPLIT = SplitSettings(block=BLOCK, patch=BLOCK, train=0.25, validation=0.04, calibration=0.355, test=0.355)

_STAND_PIXELS = 40
_OPEN_SHARE = 0.57
# The paper's labels above 5 m, as cumulative shares of the stands that have trees.
_STAND_HEIGHTS = np.array([4.0, 9.0, 14.0, 19.0, 24.0, 29.0, 36.0])
_STAND_SHARES = np.array([0.0, 0.31, 0.49, 0.64, 0.80, 0.93, 1.0])
_BARE_GROUND_READING_M = 2.0
_GEOLOCATION_SD_PIXELS = 0.8  # on each axis: a mean error of 10 m
_SHOT_SPACING_PIXELS = 6.0
_SHOTS_A_PIXEL = 0.032
_OUTLIER_SHARE = 0.003
_ORACLE_DRAWS = 499


@dataclass(frozen=True)
class Landscape:
    height: np.ndarray
    slope: np.ndarray
    imagery: np.ndarray
    """(bands, dates, rows, columns), in float16."""


def demo_scene(side: int = SIDE) -> SimulatedScene[Landscape]:
    return SimulatedScene("demo", _landscape(side), west=500_000.0)


def demo_task(folds: int | None = None, side: int = SIDE) -> Task:
    scene = demo_scene(side)
    shots = _shots(scene.landscape)
    y, x = shots.pop("y"), shots.pop("x")
    labels = shots.assign(row=y.astype(np.int64), col=x.astype(np.int64), east_m=x * PIXEL_M, north_m=-y * PIXEL_M)
    simulation = Simulation(digest("simulator", VERSION, side, SPLIT.seed), partial(_true_quantiles, scene.landscape))
    return simulated_task(scene, labels, simulation, SCHEME, SPLIT, folds)


def _landscape(side: int) -> Landscape:
    random = RandomState([SPLIT.seed, 0])
    hills = np.clip(smooth_field(random, side, 90) + 0.75, 0.12, None) ** 1.8
    elevation = hills * (16 * smooth_field(random, side, 24) + 1.0 * smooth_field(random, side, 7))
    stand, count = stand_numbers(random, side, _STAND_PIXELS)
    wooded = random.random(count) > _OPEN_SHARE
    mean_height = np.where(
        wooded, np.interp(random.random(count), _STAND_SHARES, _STAND_HEIGHTS), random.exponential(0.4, count)
    )
    height = (mean_height[stand] * np.exp(0.09 * smooth_field(random, side, 5))).astype(np.float32)
    return Landscape(
        height,
        slope_degrees(elevation, (PIXEL_M, PIXEL_M)).astype(np.float32),
        _imagery(random, height, elevation, stand, count),
    )


def _shots(landscape: Landscape) -> pd.DataFrame:
    """Draws shots along straight tracks: reported `y` and `x` in pixels, `label`, `clean_label` and `track`."""
    random = RandomState([SPLIT.seed, 1])
    side = len(landscape.height)
    reach = side / np.sqrt(2)
    tracks = round(_SHOTS_A_PIXEL * _SHOT_SPACING_PIXELS * 2 * reach)
    heading = (random.choice([-1, 1], tracks) * np.radians(random.normal(55, 2, tracks)))[:, None]
    across = random.uniform(-reach, reach, (tracks, 1))
    along = np.arange(-reach, reach, _SHOT_SPACING_PIXELS) + random.uniform(0, 6, (tracks, 1))
    y = side / 2 + along * np.cos(heading) - across * np.sin(heading)
    x = side / 2 + along * np.sin(heading) + across * np.cos(heading)
    inside = (y >= 0) & (y < side) & (x >= 0) & (x < side)
    track, y, x = np.nonzero(inside)[0], y[inside], x[inside]
    error = random.normal(0, _GEOLOCATION_SD_PIXELS, (2, tracks))[:, track]
    noise = _noise(random, y.shape)
    return pd.DataFrame(
        {
            "y": y,
            "x": x,
            "label": _reading(landscape, y + error[0], x + error[1], noise),
            # The same shot with the same noise, had it landed where it was reported.
            "clean_label": _reading(landscape, y, x, noise),
            "track": track,
        }
    )


def _true_quantiles(landscape: Landscape, labels: pd.DataFrame) -> np.ndarray:
    """Gives the quantiles (levels, shots) of a label reported in each pixel, given the landscape, by sampling.

    Of n draws, the one at rank t (n + 1) is above a new draw with probability exactly t.
    """
    random = RandomState([SPLIT.seed, 2])
    row, col = labels[["row", "col"]].to_numpy().T
    parts = []
    for start in range(0, len(row), 1024):
        pixel = np.stack([row[start : start + 1024], col[start : start + 1024]])[..., None]
        shape = (pixel.shape[1], _ORACLE_DRAWS)
        within = random.random((2, *shape))
        y, x = pixel + within + _GEOLOCATION_SD_PIXELS * random.standard_normal((2, *shape))
        draws = np.sort(_reading(landscape, y, x, _noise(random, shape)), axis=1)
        parts.append(np.quantile(draws, SCHEME.levels, axis=1, method="weibull"))
    return np.concatenate(parts, axis=1)


def _noise(random: RandomState, shape: tuple[int, ...]) -> np.ndarray:
    normal = random.standard_normal((2, *shape))
    return np.concatenate([normal, random.random((1, *shape))])


def _reading(landscape: Landscape, y: np.ndarray, x: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Gives what a shot that lands at (y, x) reads: noise is right-skewed, and grows with height and slope."""
    row, col = (np.clip(position, 0, len(landscape.height) - 1).astype(np.intp) for position in (y, x))
    height, slope = landscape.height[row, col], landscape.slope[row, col]
    skewed = np.expm1(0.45 * noise[0]) / 0.45
    canopy = height + (0.25 + 0.085 * height + 0.11 * slope) * skewed
    bare = _BARE_GROUND_READING_M + (0.55 + 0.06 * slope) * np.exp(0.45 * noise[1])
    # Cloud or fog returns: the same uniform draw that picks an outlier sets its size.
    outlier = np.where(noise[2] < _OUTLIER_SHARE, 12 + 55 * (noise[2] / _OUTLIER_SHARE) ** 2, 0)
    return np.asarray(np.maximum(canopy, bare) + outlier, np.float64)


def _imagery(
    random: RandomState, height: np.ndarray, elevation: np.ndarray, stand: np.ndarray, count: int
) -> np.ndarray:
    side = len(height)

    def by_stand(sd: float) -> np.ndarray:
        return random.normal(0, sd, count).astype(np.float32)[stand]

    def by_pixel(sd: float) -> np.ndarray:
        return random.normal(0, sd, (side, side)).astype(np.float32)

    # Sensors see structure, which differs between species at one height, and they saturate.
    structure = height * np.exp(by_stand(0.10))
    cover = ndimage.gaussian_filter(1 - np.exp(-structure / 13), 0.5)
    volume = ndimage.gaussian_filter(1 - np.exp(-structure / 22), 0.7)
    deciduous = (random.random(count) < 0.45).astype(np.float32)[stand]
    east = (np.gradient(elevation, axis=1) / PIXEL_M).astype(np.float32)
    imagery = np.empty((len(BANDS), DATES, side, side), np.float16)
    soil, grass, canopy = (0.12, 0.16, 0.24, 0.30), (0.08, 0.06, 0.40, 0.21), (0.035, 0.02, 0.27, 0.09)
    tints = [1 + by_stand(0.04) for _ in soil]
    for date, leaf_on in enumerate((0.35, 1.0, 0.6)):
        greenness = np.clip(leaf_on + by_stand(0.15), 0, 1)
        foliage = cover * (1 - 0.3 * deciduous * (1 - leaf_on))
        cloud = np.clip(2 * (smooth_field(random, side, 45) - 1.3), 0, 1)
        for band, tint in enumerate(tints):
            floor = soil[band] + greenness * (grass[band] - soil[band])
            clear = (floor + foliage * (canopy[band] - floor)) * tint * (1 - 0.35 * np.tanh(east))
            imagery[band, date] = clear + cloud * (0.5 - clear) + by_pixel(0.006)
    for band, (bare, gain) in enumerate([(-13.0, 5.5), (-21.0, 9.0)], start=len(soil)):
        # One yearly composite, repeated on each date, as in the paper.
        imagery[band] = bare + gain * volume + 5 * np.tanh(east) + by_stand(0.3) + by_pixel(0.7)
    return imagery
