"""The task `change`: a seeded forest in two years, five apart, and its change in height as two surveys measure it.

Its labels have an SD, and their true values are known. Raise `VERSION` with any change to its output.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from numpy.random import RandomState
from scipy import ndimage
from scipy.special import ndtri

from canopy_bench.core.digests import digest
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
from canopy_evaluators.statistics import LABEL_SD, TRUE_VALUE

VERSION = 1
SIDE = 22 * BLOCK
SCHEME = Scheme(target="height change", signed=True, edges=(-10, -2, 0.5, 1.5, 2), border_step=5, suspect=None)
SPLIT = SplitSettings(block=BLOCK, patch=BLOCK, train=0.4, validation=0.1, calibration=0.25, test=0.25)

_LABELLED_SHARE = 0.05
_STAND_PIXELS = 18
_OPEN_SHARE = 0.2
# What happens to a wooded stand in the five years. Only tall ones are felled, thinned or thrown.
_EVENTS = {"none": 0.68, "felled": 0.12, "thinned": 0.12, "damaged": 0.08}
_TALL_M = 12.0
_STRIP_PIXELS = 50


@dataclass(frozen=True)
class ChangedForest:
    expected: np.ndarray
    """The change in metres, given all that happened to the stand."""
    scatter: np.ndarray
    """The SD of a pixel's change about that, from its single crowns."""
    change: np.ndarray
    label: np.ndarray
    label_sd: np.ndarray
    imagery: np.ndarray
    """(bands, years, rows, columns), in float16."""
    slope: None = None


def change_scene(side: int = SIDE) -> SimulatedScene[ChangedForest]:
    return SimulatedScene("change", _forest(side), west=600_000.0)


def change_task(folds: int | None = None, side: int = SIDE) -> Task:
    scene = change_scene(side)
    forest = scene.landscape
    row, col = np.nonzero(RandomState([SPLIT.seed, 4]).random((side, side)) < _LABELLED_SHARE)
    fields = {"label": forest.label, LABEL_SD: forest.label_sd, TRUE_VALUE: forest.change}
    labels = pd.DataFrame({name: values[row, col] for name, values in fields.items()})
    labels = labels.assign(track=np.nan, row=row, col=col, east_m=(col + 0.5) * PIXEL_M, north_m=-(row + 0.5) * PIXEL_M)
    simulation = Simulation(digest("change", VERSION, side, SPLIT.seed), partial(_true_quantiles, forest))
    return simulated_task(scene, labels, simulation, SCHEME, SPLIT, folds)


def _true_quantiles(forest: ChangedForest, labels: pd.DataFrame) -> np.ndarray:
    pixels = labels["row"].to_numpy(), labels["col"].to_numpy()
    return np.asarray(forest.expected[pixels] + np.outer(ndtri(SCHEME.levels), forest.scatter[pixels]))


def _forest(side: int) -> ChangedForest:
    random = RandomState([SPLIT.seed, 3])
    stand, count = stand_numbers(random, side, _STAND_PIXELS)
    wooded = random.random(count) > _OPEN_SHARE
    stand_height = np.where(wooded, 1 + 31 * random.beta(1.6, 2.0, count), random.exponential(0.3, count))
    before = stand_height[stand] * np.exp(0.08 * smooth_field(random, side, 4))
    # Young stands on good soil grow fastest, by up to 0.7 m a year.
    fertility = np.exp(random.normal(0, 0.25, count))
    growth = (wooded * fertility)[stand] * 3.2 * -np.expm1(-before / 2) * np.exp(-before / 22)

    event = np.where(stand_height > _TALL_M, random.choice(list(_EVENTS), count, p=list(_EVENTS.values())), "none")
    # Wind and beetles take patches of a stand, a harvest all of it, and a thinning some trees of each pixel.
    patches = np.clip(1.5 * smooth_field(random, side, 4) + 0.3, 0, 0.9)
    evenly = np.select([event == "felled", event == "thinned"], [0.96, random.uniform(0.05, 0.25, count)])
    lost = ndimage.gaussian_filter(evenly[stand] + (event == "damaged")[stand] * patches, 0.4)
    expected = (before + growth) * (1 - lost) - before
    scatter = 0.15 + 0.03 * before * (1 - lost) + 0.1 * growth + 0.3 * before * lost * (1 - lost)
    change = expected + scatter * random.standard_normal((side, side))
    after = np.maximum(before + change, 0)

    # Each survey errs more in tall crowns and with few pulses. The older has fewer.
    label_sd = np.hypot(_survey_sd(random, before, pulses=0.8, axis=0), _survey_sd(random, after, pulses=2.0, axis=1))
    label = change + label_sd * random.standard_normal((side, side))
    species = np.exp(random.normal(0, 0.1, count))[stand]
    soil = 1 + random.normal(0, 0.04, (4, count))[:, stand]
    years = [_image(random, height * species, soil, fertility[stand]) for height in (before, after)]
    return ChangedForest(expected, scatter, change, label, label_sd, np.stack(years, axis=1))


def _survey_sd(random: RandomState, height: np.ndarray, pulses: float, axis: int) -> np.ndarray:
    """A survey is flown in strips along an axis, each with its own pulses a square metre."""
    strips = pulses * np.exp(random.normal(0, 0.6, len(height) // _STRIP_PIXELS + 1))
    density = np.expand_dims(strips[np.arange(len(height)) // _STRIP_PIXELS], axis)
    return np.asarray(0.1 + (0.1 + 0.04 * height) / np.sqrt(density))


def _image(random: RandomState, structure: np.ndarray, soil: np.ndarray, fertility: np.ndarray) -> np.ndarray:
    """Draws one summer's composite. Sensors saturate with height, and haze and moisture differ between years."""
    side = len(structure)
    cover = ndimage.gaussian_filter(-np.expm1(-structure / 13), 0.5)
    volume = ndimage.gaussian_filter(-np.expm1(-structure / 22), 0.7)
    haze, moisture = 0.004 * smooth_field(random, side, 60), 0.25 * smooth_field(random, side, 40)
    floor, canopy = (0.10, 0.11, 0.32, 0.26), (0.035, 0.02, 0.27 * fertility**0.2, 0.09)
    image = np.empty((len(BANDS), side, side), np.float16)
    for band, tint in enumerate(soil):
        clear = (floor[band] + cover * (canopy[band] - floor[band])) * tint
        image[band] = clear + haze + random.normal(0, 0.004, (side, side))
    for band, (bare, gain) in enumerate([(-13.0, 5.5), (-21.0, 9.0)], start=len(soil)):
        image[band] = bare + gain * volume + moisture + random.normal(0, 0.5, (side, side))
    return image
