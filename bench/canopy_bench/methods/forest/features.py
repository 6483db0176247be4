"""What the forest sees of a pixel: each band of each date, and its mean and SD in squares around the pixel."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from canopy_bench.core.progress import bar
from canopy_bench.io.imagery.scene import Scene, Window
from canopy_bench.tasks import Task

_SIDES = (3, 7, 15)
_CROWN_M = 12.0
_WIDEST = 255
_HELD_BYTES = 2**28


def square_sides(pixel_m: float) -> tuple[int, ...]:
    """In pixels. Fine imagery gets further squares, until one spans a large crown."""
    sides = list(_SIDES)
    while sides[-1] * pixel_m < _CROWN_M and sides[-1] < _WIDEST:
        sides.append(2 * sides[-1] + 1)
    return tuple(sides)


def pixel_features(scene: Scene, rows: np.ndarray, cols: np.ndarray, sides: tuple[int, ...]) -> np.ndarray:
    """Float32 (pixels, features), with NaN where there is no data. The pixels should lie near each other."""
    reach = sides[-1] // 2
    top, left = int(rows.min()) - reach, int(cols.min()) - reach
    image = scene.read(Window(top, left, int(rows.max()) + reach + 1 - top, int(cols.max()) + reach + 1 - left))
    image = np.moveaxis(image.reshape(-1, *image.shape[-2:]), 0, -1)
    rows, cols = rows - top, cols - left
    # Running sums of the count, the values and their squares: any square's sum is then four look-ups.
    sums = np.zeros((image.shape[0] + 1, image.shape[1] + 1, 3, image.shape[2]))
    sums[1:, 1:, 0] = np.isfinite(image)
    sums[1:, 1:, 1] = np.where(np.isfinite(image), image, 0)
    sums[:, :, 2] = sums[:, :, 1] ** 2
    for lines in (sums, sums.swapaxes(0, 1)):
        for index in range(1, len(lines)):  # several times faster than cumsum along a leading axis
            lines[index] += lines[index - 1]
    features = [image[rows, cols]]
    for side in sides:
        above, below, west, east = rows - side // 2, rows + side // 2 + 1, cols - side // 2, cols + side // 2 + 1
        inside = sums[below, east] - sums[above, east] - sums[below, west] + sums[above, west]
        count = np.where(inside[:, 0] > 0, inside[:, 0], np.nan)
        mean = inside[:, 1] / count
        features += [mean, np.sqrt(np.maximum(inside[:, 2] / count - mean**2, 0))]
    return np.concatenate(features, axis=1, dtype=np.float32)


@dataclass
class LabelFeatures:
    """The features of a task's labels, patch by patch. If all fit a budget, they are worked out once."""

    task: Task
    _held: dict[int, np.ndarray] = field(default_factory=dict)
    _room: int = _HELD_BYTES

    def __post_init__(self) -> None:
        self.sides = square_sides(self.task.patches.scenes[0].grid.ground_pixel_m)

    def batches(self, labels: pd.DataFrame) -> Iterator[np.ndarray]:
        """For some of the task's labels, in its order."""
        numbers, first_label = labels.index.to_numpy(), self.task.labels.index.first_label
        patches, rows, cols = labels[["patch", "row", "col"]].to_numpy().T
        size = 4 * len(self.names)
        holds = len(self.task.labels) * size <= self._room and not self.task.patches.are_streamed

        def of_patch(part: np.ndarray) -> np.ndarray:
            patch = int(patches[part[0]])
            scene = self.task.patches.scenes[int(self.task.patches.corners[patch, 0])]
            if not holds:
                return pixel_features(scene, rows[part], cols[part], self.sides)
            if patch not in self._held:
                pixels = self.task.labels.of_patch(patch)
                self._held[patch] = pixel_features(scene, pixels["row"], pixels["col"], self.sides)
            return np.asarray(self._held[patch][numbers[part] - first_label[patch]])

        yield from bar("Forest features", self.task.patches.each(of_patch, patches), len(np.unique(patches)))

    @property
    def names(self) -> list[str]:
        layout = self.task.layout
        kinds = ["value", *(f"{kind}{side}" for side in self.sides for kind in ("mean", "sd"))]
        return [
            f"band{band + 1}_date{date + 1}_{kind}"
            for kind in kinds
            for band in range(len(layout.bands))
            for date in range(layout.dates)
        ]


def label_features(task: Task) -> pd.DataFrame:
    """A row for each label, in the task's order."""
    features = LabelFeatures(task, _room=0)
    values = np.concatenate(list(features.batches(task.labels.frame(["patch", "row", "col"]))))
    return pd.DataFrame(values, columns=features.names, copy=False)
