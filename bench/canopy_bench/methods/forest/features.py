"""What the forest sees of a pixel: each band of each date, and its mean and SD in squares around the pixel."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from canopy_bench.core.progress import bar
from canopy_bench.core.row_file import RowFile
from canopy_bench.io.imagery.scene import Scene, Window
from canopy_bench.tasks import Task

_SIDES = (3, 7, 15)
_CROWN_M = 12.0
_WIDEST = 255
# So many values of an image stay in the processor's cache, with their running sums.
_VALUES_AT_ONCE = 2**16
_BATCH = 2048


def square_sides(pixel_m: float) -> tuple[int, ...]:
    """In pixels. Fine imagery gets further squares, until one spans a large crown."""
    sides = list(_SIDES)
    while sides[-1] * pixel_m < _CROWN_M and sides[-1] < _WIDEST:
        sides.append(2 * sides[-1] + 1)
    return tuple(sides)


def sides_of(task: Task) -> tuple[int, ...]:
    """A table's rows have no neighbours."""
    return () if task.is_table else square_sides(task.patches.scenes[0].grid.ground_pixel_m)


def feature_names(task: Task) -> list[str]:
    layout = task.layout
    kinds = ["value", *(f"{kind}{side}" for side in sides_of(task) for kind in ("mean", "sd"))]
    return [
        f"band{band + 1}_date{date + 1}_{kind}"
        for kind in kinds
        for band in range(len(layout.bands))
        for date in range(layout.dates)
    ]


def pixel_features(scene: Scene, rows: np.ndarray, cols: np.ndarray, sides: tuple[int, ...]) -> np.ndarray:
    """Float32 (pixels, features), with NaN where there is no data. The pixels should lie near each other."""
    reach = max(sides, default=0) // 2
    top, left = int(rows.min()) - reach, int(cols.min()) - reach
    image = scene.read(Window(top, left, int(rows.max()) + reach + 1 - top, int(cols.max()) + reach + 1 - left))
    image, rows, cols = image.reshape(-1, *image.shape[-2:]), rows - top, cols - left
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

    def __init__(self, task: Task, labels: pd.DataFrame) -> None:
        self._numbers, self._rows, sides = labels.index.to_numpy(), RowFile(len(labels)), sides_of(task)
        self._width = len(feature_names(task))
        patches, rows, cols = labels[["patch", "row", "col"]].to_numpy().T

        def of_patch(part: np.ndarray) -> np.ndarray:
            scene = task.patches.scenes[int(task.patches.corners[patches[part[0]], 0])]
            return pixel_features(scene, rows[part], cols[part], sides)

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
    """A row for each label, in the task's order."""
    labels = task.labels.frame(["patch", "row", "col"])
    return pd.DataFrame(LabelFeatures(task, labels).of(labels), columns=feature_names(task), copy=False)
