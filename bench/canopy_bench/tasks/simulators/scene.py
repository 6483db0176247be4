"""What both simulators share: random fields, forest stands, and a scene and task that are in memory."""

from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd
import xxhash
from numpy.random import RandomState
from scipy.spatial import KDTree

from canopy_bench.core.geodesy import square_numbers
from canopy_bench.io.imagery.scene import Grid, Layout, Scene, Window, crop
from canopy_bench.tasks.label_shards import LabelShards
from canopy_bench.tasks.patches import Patches, codes_of, corners_of
from canopy_bench.tasks.settings import SplitSettings, TrainingSettings
from canopy_bench.tasks.splitting.folds import split_blocks
from canopy_bench.tasks.splitting.outlines import block_outlines
from canopy_bench.tasks.task import Simulation, Task
from canopy_evaluators.scheme import Scheme

PIXEL_M = 10.0
BLOCK = 64
"""The side of a block and of a patch, in pixels."""
BANDS = ("green", "red", "near infrared", "shortwave infrared", "VV", "VH")
AnyLandscape = TypeVar("AnyLandscape", bound=Any)


class SimulatedScene(Generic[AnyLandscape]):
    """The landscape has `imagery`, and a `slope` that may be None."""

    year: int | None = None

    def __init__(self, name: str, landscape: AnyLandscape, west: float) -> None:
        self.name, self.landscape = name, landscape
        bands, dates, rows, cols = landscape.imagery.shape
        self.layout = Layout(BANDS, dates, bands)
        # This is open ocean, so that nobody takes a map of it for a real forest.
        self.grid = Grid(rows, cols, "EPSG:32627", (PIXEL_M, 0.0, west, 0.0, -PIXEL_M, 5_000_000.0))

    def read(self, window: Window) -> np.ndarray:
        return crop(self.landscape.imagery, window)

    def slope(self, window: Window) -> np.ndarray | None:
        return None if self.landscape.slope is None else crop(self.landscape.slope, window)

    def terrain(self, window: Window) -> np.ndarray | None:
        return None

    def mask(self, window: Window) -> np.ndarray | None:
        return None


def simulated_task(
    scene: SimulatedScene[Any],
    labels: pd.DataFrame,
    simulation: Simulation,
    scheme: Scheme,
    split: SplitSettings,
    folds: int | None,
) -> Task:
    """`labels` has `label`, `track`, `row`, `col`, `east_m` and `north_m`."""
    row, col = labels[["row", "col"]].to_numpy().T
    labels = labels.assign(scene=0, block=square_numbers(0, row // BLOCK, col // BLOCK))
    top, left = row // BLOCK * BLOCK, col // BLOCK * BLOCK
    placed = labels.assign(anchor=0, down=row, across=col, top=top, left=left, bottom=top + BLOCK, right=left + BLOCK)

    codes, labels["patch"] = np.unique(codes_of(labels, BLOCK), return_inverse=True)
    if scene.landscape.slope is not None:
        labels["slope"] = scene.landscape.slope[row, col].astype(np.float64)
    labels = labels.sort_values(["patch", "row", "col", "label"], ignore_index=True)
    labels = labels.assign(track=pd.factorize(labels["track"], sort=True)[0], label_id=np.arange(len(labels)))
    shards = LabelShards.in_memory(labels)
    return Task(
        name=scene.name,
        scheme=scheme,
        split=split,
        training=TrainingSettings(),
        patches=_patches(scene, corners_of(codes, BLOCK)),
        labels=shards,
        outlines=block_outlines([placed], lambda _: scene),
        folds=split_blocks(shards.index.blocks, split, folds),
        block_m=BLOCK * PIXEL_M,
        clustered=False,  # The simulators draw labels all over their scenes.
        simulation=simulation,
    )


def _patches(scene: Scene, corners: np.ndarray) -> Patches:
    moments, digests = [], []
    for _, top, left in corners.tolist():
        image = scene.read(Window(top, left, BLOCK, BLOCK))
        known = np.isfinite(image).reshape(len(image), -1)
        values = np.where(known, image.reshape(known.shape), 0).astype(np.float64)
        moments.append([known.sum(axis=1), values.sum(axis=1), (values**2).sum(axis=1)])
        digests.append(xxhash.xxh3_64_intdigest(image.tobytes()))
    return Patches([scene], BLOCK, corners, np.array(digests, np.uint64), [np.array(moments)])


def smooth_field(random: RandomState, side: int, scale: int) -> np.ndarray:
    """Draws a field of about unit SD that varies over `scale` pixels."""
    knots = random.standard_normal((side // scale + 2,) * 2)
    offset = np.arange(side)[:, None] / scale - np.arange(len(knots))
    weights = np.exp(-(offset**2), where=np.abs(offset) < 4, out=np.zeros_like(offset))
    weights = (weights / np.linalg.norm(weights, axis=1, keepdims=True)).astype(np.float32)
    return np.asarray(weights @ knots.astype(np.float32) @ weights.T)


def stand_numbers(random: RandomState, side: int, stand_pixels: int) -> tuple[np.ndarray, int]:
    """Gives each pixel its stand: the nearest of some random centres, with wavy borders."""
    count = max(side**2 // stand_pixels**2, 2)
    pixels = np.indices((side, side)) + 2.5 * np.stack([smooth_field(random, side, 14) for _ in range(2)])
    nearest = KDTree(random.uniform(0, side, (count, 2))).query(pixels.reshape(2, -1).T, workers=-1)[1]
    return nearest.reshape(side, side), count
