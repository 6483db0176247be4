"""A seeded landscape, its imagery, and lidar-like shots. Raise `VERSION` with any change to its output.

The demo's fingerprint is its version and seed, so draws come from `RandomState`, whose stream NumPy has frozen.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.random import RandomState
from scipy import ndimage
from scipy.spatial import KDTree

from canopy_bench.io.rasters.terrain import slope_degrees

VERSION = 1
PIXEL_M = 10.0
BANDS = ("green", "red", "near infrared", "shortwave infrared", "VV", "VH")
DATES = 3

_STAND_PIXELS = 40
_OPEN_SHARE = 0.57
# The paper's labels above 5 m, as cumulative shares of the stands that have trees.
_STAND_HEIGHTS = np.array([4.0, 9.0, 14.0, 19.0, 24.0, 29.0, 36.0])
_STAND_SHARES = np.array([0.0, 0.31, 0.49, 0.64, 0.80, 0.93, 1.0])
_GROUND_M = 2.0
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


def simulate_landscape(side: int, seed: int) -> Landscape:
    random = RandomState([seed, 0])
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


def simulate_shots(landscape: Landscape, seed: int) -> pd.DataFrame:
    """Shots along straight tracks: reported `y` and `x` in pixels, `label`, `clean_label` and `track`."""
    random = RandomState([seed, 1])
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


def true_quantiles(
    landscape: Landscape, row: np.ndarray, col: np.ndarray, levels: tuple[float, ...], seed: int
) -> np.ndarray:
    """The quantiles (levels, shots) of a label reported in each pixel, given the landscape, by sampling.

    Of n draws, the one at rank t (n + 1) is above a new draw with probability exactly t.
    """
    random = RandomState([seed, 2])
    parts = []
    for start in range(0, len(row), 1024):
        pixel = np.stack([row[start : start + 1024], col[start : start + 1024]])[..., None]
        shape = (pixel.shape[1], _ORACLE_DRAWS)
        within = random.random((2, *shape))
        y, x = pixel + within + _GEOLOCATION_SD_PIXELS * random.standard_normal((2, *shape))
        draws = np.sort(_reading(landscape, y, x, _noise(random, shape)), axis=1)
        parts.append(np.quantile(draws, levels, axis=1, method="weibull"))
    return np.concatenate(parts, axis=1)


def _noise(random: RandomState, shape: tuple[int, ...]) -> np.ndarray:
    normal = random.standard_normal((2, *shape))
    return np.concatenate([normal, random.random((1, *shape))])


def _reading(landscape: Landscape, y: np.ndarray, x: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """What a shot that lands at (y, x) reads: noise is right-skewed, and grows with height and slope."""
    row, col = (np.clip(position, 0, len(landscape.height) - 1).astype(np.intp) for position in (y, x))
    height, slope = landscape.height[row, col], landscape.slope[row, col]
    skewed = np.expm1(0.45 * noise[0]) / 0.45
    canopy = height + (0.25 + 0.085 * height + 0.11 * slope) * skewed
    ground = _GROUND_M + (0.55 + 0.06 * slope) * np.exp(0.45 * noise[1])
    # Cloud or fog returns: the same uniform draw that picks an outlier sets its size.
    outlier = np.where(noise[2] < _OUTLIER_SHARE, 12 + 55 * (noise[2] / _OUTLIER_SHARE) ** 2, 0)
    return np.asarray(np.maximum(canopy, ground) + outlier, np.float64)


def smooth_field(random: RandomState, side: int, scale: int) -> np.ndarray:
    """A field of about unit SD that varies over `scale` pixels."""
    knots = random.standard_normal((side // scale + 2,) * 2)
    offset = np.arange(side)[:, None] / scale - np.arange(len(knots))
    weights = np.exp(-(offset**2), where=np.abs(offset) < 4, out=np.zeros_like(offset))
    weights = (weights / np.linalg.norm(weights, axis=1, keepdims=True)).astype(np.float32)
    return np.asarray(weights @ knots.astype(np.float32) @ weights.T)


def stand_numbers(random: RandomState, side: int, stand_pixels: int) -> tuple[np.ndarray, int]:
    """Each pixel's stand: the nearest of some random centres, with wavy borders."""
    count = max(side**2 // stand_pixels**2, 2)
    pixels = np.indices((side, side)) + 2.5 * np.stack([smooth_field(random, side, 14) for _ in range(2)])
    nearest = KDTree(random.uniform(0, side, (count, 2))).query(pixels.reshape(2, -1).T, workers=-1)[1]
    return nearest.reshape(side, side), count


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
