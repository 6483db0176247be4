"""What the forest sees of a pixel: each band of each date and the terrain, with their means and SDs around it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
import pandas as pd

from canopy_bench.core.progress import bar
from canopy_bench.core.row_file import RowFile
from canopy_bench.io.imagery.held import HeldScene
from canopy_bench.io.imagery.scene import Layout, Scene, Window
from canopy_bench.io.imagery.terrain import TERRAIN
from canopy_bench.results import Record
from canopy_bench.tasks import Task

_SIDES = (3, 7, 15)
_CROWN_M = 12.0
_WIDEST = 255
# So many values of an image stay in the processor's cache, with their running sums.
_VALUES_AT_ONCE = 2**16
_TILE_VALUES = 2**20
_BATCH = 2048


def square_sides(pixel_m: float) -> tuple[int, ...]:
    """Gives sides in pixels. Fine imagery gets further squares, until one spans a large crown."""
    sides = list(_SIDES)
    while sides[-1] * pixel_m < _CROWN_M and sides[-1] < _WIDEST:
        sides.append(2 * sides[-1] + 1)
    return tuple(sides)


@dataclass(frozen=True)
class Features:
    sides: tuple[int, ...]
    terrain: bool = False

    @classmethod
    def of_task(cls, task: Task) -> Self:
        """A table's rows have no neighbours. The terrain counts only if every scene with labels has a DEM."""
        if task.is_table:
            return cls(())
        with_dem = set()
        for shard in task.labels.shards(["scene", "slope"]) if "slope" in task.labels and not task.simulation else ():
            with_dem |= set(shard.loc[shard["slope"].notna(), "scene"].unique())
        sides = square_sides(task.patches.scenes[0].grid.ground_pixel_m)
        return cls(sides, with_dem >= set(task.patches.corners[:, 0]))

    @classmethod
    def of_record(cls, record: Record) -> Self:
        recipe = record.settings.get("forest", {})
        return cls(tuple(recipe.get("squares", ())), bool(recipe.get("terrain")))

    @property
    def margin(self) -> int:
        return max(self.sides, default=0) // 2

    def names(self, layout: Layout) -> list[str]:
        kinds = ["value", *(f"{kind}{side}" for side in self.sides for kind in ("mean", "sd"))]
        layers = [f"band{band + 1}_date{date + 1}" for band in range(len(layout.bands)) for date in range(layout.dates)]
        return [f"{layer}_{kind}" for kind in kinds for layer in (*layers, *(TERRAIN if self.terrain else ()))]

    def at(self, scene: Scene, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """Gives float32 (pixels, features), with NaN for no data. The pixels should lie near each other."""
        top, left = int(rows.min()) - self.margin, int(cols.min()) - self.margin
        window = Window.between(top, left, int(rows.max()) + self.margin + 1, int(cols.max()) + self.margin + 1)
        image = scene.read(window).reshape(-1, window.height, window.width)
        if self.terrain and (terrain := scene.terrain(window)) is not None:
            image = np.concatenate([image, terrain])
        return _features(image, rows - top, cols - left, self.sides)

    def mapped(
        self, scene: Scene, window: Window, predict: Callable[[np.ndarray], np.ndarray], depth: int
    ) -> np.ndarray:
        """Gives (depth, rows, columns), from a function of (pixels, features) that gives (depth, pixels)."""
        scene = HeldScene.around(scene, window, self.margin)
        has_data = scene.layout.has_data(scene.read(window))
        predicted = np.full((depth, *has_data.shape), np.nan)
        side = max(int((_TILE_VALUES / len(scene.layout.bands) / scene.layout.dates) ** 0.5), 16)
        for top, left in product(range(0, window.height, side), range(0, window.width, side)):
            rows, cols = np.nonzero(has_data[top : top + side, left : left + side])
            if len(rows):
                features = self.at(scene, window.row + top + rows, window.col + left + cols)
                predicted[:, top + rows, left + cols] = predict(features)
        return predicted


def _features(image: np.ndarray, rows: np.ndarray, cols: np.ndarray, sides: tuple[int, ...]) -> np.ndarray:
    features = np.empty((1 + 2 * len(sides), len(image), len(rows)), np.float32)
    features[0] = image[:, rows, cols]
    step = max(_VALUES_AT_ONCE // image[0].size, 1)
    for first in range(0, len(image) if sides else 0, step):
        features[1:, first : first + step] = _means_and_sds(image[first : first + step], rows, cols, sides)
    return features.reshape(-1, len(rows)).T


def _means_and_sds(image: np.ndarray, rows: np.ndarray, cols: np.ndarray, sides: tuple[int, ...]) -> list[np.ndarray]:
    # Running sums of the count, the values and their squares: any square's sum is then four look-ups.
    sums = np.zeros((image.shape[1] + 1, image.shape[2] + 1, 3, len(image)))
    image = np.moveaxis(image, 0, -1)
    sums[1:, 1:, 0] = np.isfinite(image)
    sums[1:, 1:, 1] = np.where(np.isfinite(image), image, 0)
    sums[:, :, 2] = sums[:, :, 1] ** 2
    for lines in (sums, sums.swapaxes(0, 1)):
        for index in range(1, len(lines)):  # several times faster than cumsum along a leading axis
            lines[index] += lines[index - 1]
    width, sums = sums.shape[1], sums.reshape(-1, *sums.shape[2:])
    features = []
    for side in sides:
        corner = (rows - side // 2) * width + cols - side // 2
        inside = sums.take(corner + side * width + side, axis=0) - sums.take(corner + side, axis=0)
        inside -= sums.take(corner + side * width, axis=0)
        inside += sums.take(corner, axis=0)
        count, total, squares = np.ascontiguousarray(inside.transpose(1, 2, 0))
        count[count == 0] = np.nan
        mean = total / count
        features += [mean, np.sqrt(np.maximum(squares / count - mean**2, 0))]
    return features


class LabelFeatures:
    """This works out the features of some of a task's labels once, and keeps them in a temporary file."""

    def __init__(self, task: Task, features: Features, labels: pd.DataFrame) -> None:
        self._numbers, self._rows = labels.index.to_numpy(), RowFile(len(labels))
        self._width = len(features.names(task.layout))
        patches, rows, cols = labels[["patch", "row", "col"]].to_numpy().T

        def of_patch(part: np.ndarray) -> np.ndarray:
            scene = task.patches.scenes[int(task.patches.corners[patches[part[0]], 0])]
            return features.at(scene, rows[part], cols[part])

        first = 0
        for values in bar("Forest features", task.patches.each(of_patch, patches), len(np.unique(patches))):
            self._rows.write("features", np.arange(first, first + len(values)), {"values": values})
            first += len(values)

    def batches(self, labels: pd.DataFrame) -> Iterator[np.ndarray]:
        places = self._numbers.searchsorted(labels.index.to_numpy())
        for start in range(0, len(places), _BATCH):
            yield self._rows.read("features", places[start : start + _BATCH])["values"]

    def of(self, labels: pd.DataFrame, columns: np.ndarray | None = None) -> np.ndarray:
        columns = np.arange(self._width) if columns is None else columns
        features = np.empty((len(labels), len(columns)), np.float32)
        for number, batch in enumerate(self.batches(labels)):
            features[number * _BATCH : (number + 1) * _BATCH] = batch.take(columns, axis=1)
        return features


def label_features(task: Task) -> pd.DataFrame:
    """Gives a row for each label, in the task's order."""
    labels, features = task.labels.frame(["patch", "row", "col"]), Features.of_task(task)
    values = LabelFeatures(task, features, labels).of(labels)
    return pd.DataFrame(values, columns=features.names(task.layout), copy=False)
