"""The outline of each of a task's blocks, as plain numbers that need no geospatial library.

An outline is a parallelogram, given by the affine coefficients a to f that take the unit square onto it. Its frame is a
CRS or, for a chip that has none, a key of that chip, in whose columns and rows it then lies.
"""

from collections.abc import Callable, Iterable
from itertools import product

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from canopy_bench.core.digests import digest, row_hashes
from canopy_bench.io.imagery.scene import Scene, chip_key

AFFINE = list("abcdef")
AROUND_LABELS = [f"labels_{name}" for name in AFFINE]
CHIP = "chip "
PLAIN_METRES = f"{CHIP}of any table in metres"
"""Tables with no CRS share this frame, since to take two sites for one is safer than to miss a leak."""
UNKNOWN_YEAR = 0
_SQUARE = ["top", "left", "bottom", "right"]
_IDENTITY = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
_TOLERANCE = 1e-6
"""A box that ends within this share of a cell from its edge does not reach into the next."""
_BY_BLOCK = {"anchor": "first", "least_down": "min", "least_across": "min", "down": "max", "across": "max"}
_BY_BLOCK |= dict.fromkeys(_SQUARE, "first") | {"content": "sum"}


def block_outlines(parts: Iterable[pd.DataFrame], scene: Callable[[int], Scene]) -> pd.DataFrame:
    """Gives a row for each block in each scene, from labels that have the columns of `Squares.placed`.

    `AFFINE` is the block's square, and `AROUND_LABELS` the box around its labels in this scene. A small plot is never
    cut, so a square may be overhung by it. A square that is centred on a chip gives that chip's place away. A chip with
    no CRS is known by its pixels, its `frame`, and by its name together with its labels, its `alias`.
    """
    blocks = pd.concat(map(_by_block, parts)).groupby(["scene", "block"]).agg(_BY_BLOCK).reset_index()
    contents = blocks.groupby("scene")["content"].sum()
    numbers = np.union1d(blocks["scene"], blocks["anchor"]).tolist()
    rows = [_about(scene(number), int(contents.get(number, 0))) for number in numbers]
    frames = pd.Categorical(np.array([row.pop("frame") for row in rows], object))
    about = pd.DataFrame(rows, numbers).assign(frame=frames.codes)
    own, anchor = about.loc[blocks["scene"]], about.loc[blocks["anchor"]]
    transforms, square = anchor[AFFINE].to_numpy(), blocks[_SQUARE].to_numpy()
    box = blocks[["least_down", "least_across", "down", "across"]].to_numpy() + np.array([0, 0, 1, 1])
    outlines = blocks[["scene", "block"]].assign(
        year=own["year"].to_numpy(),
        frame=pd.Categorical.from_codes(np.where(own["alias"] == "", anchor["frame"], own["frame"]), frames.categories),
        alias=own["alias"].to_numpy(),
        is_overhung=((box[:, :2] < square[:, :2]) | (box[:, 2:] > square[:, 2:])).any(axis=1),
        is_centred=(anchor[["height", "width"]].to_numpy() <= square[:, 2:] - square[:, :2]).all(axis=1),
    )
    outlines[AFFINE], outlines[AROUND_LABELS] = of_windows(transforms, square), of_windows(transforms, box)
    return outlines


def _by_block(labels: pd.DataFrame) -> pd.DataFrame:
    content = np.round(labels["label"].to_numpy() * 1000).astype(np.int64).view(np.uint64)
    for axis in ("row", "col"):
        content = row_hashes(content, labels[axis].to_numpy())
    # With 32 bits, no sum overflows.
    labels = labels.assign(content=(content >> np.uint64(32)).astype(np.int64))
    labels = labels.assign(least_down=labels["down"], least_across=labels["across"])
    return labels.groupby(["scene", "block"], as_index=False).agg(_BY_BLOCK)


def _about(scene: Scene, content: int) -> dict[str, object]:
    grid = scene.grid
    about = {"year": scene.year or UNKNOWN_YEAR, "height": grid.height, "width": grid.width}
    if grid.crs:
        return about | {"frame": grid.crs, "alias": ""} | dict(zip(AFFINE, grid.transform, strict=True))
    names = {"frame": f"{CHIP}{chip_key(scene):x}", "alias": CHIP + digest(scene.name, content)[:16]}
    return about | names | dict(zip(AFFINE, _IDENTITY, strict=True))


def of_windows(transforms: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Gives the outlines of windows of top, left, bottom and right, each on its own grid."""
    (a, b, c, d, e, f), (top, left, bottom, right) = transforms.T, windows.T
    width, height = right - left, bottom - top
    x, y = a * left + b * top + c, d * left + e * top + f
    return np.column_stack([a * width, b * height, x, d * width, e * height, y])


def of_boxes(frame: str, boxes: np.ndarray) -> pd.DataFrame:
    """Gives the outlines of boxes of west, south, east and north."""
    return table_of(frame, of_windows(np.array([_IDENTITY]), boxes[:, [1, 0, 3, 2]]))


def table_of(frame: str, outlines: np.ndarray) -> pd.DataFrame:
    frames = pd.Categorical.from_codes(np.zeros(len(outlines), np.int8), pd.Index([frame]))
    return pd.DataFrame(outlines, columns=AFFINE).assign(frame=frames)


def joined(tables: Iterable[pd.DataFrame] = ()) -> pd.DataFrame:
    """Gives one table of `frame` and `AFFINE`. Frames stay categories, since the text of a CRS is long."""
    tables = [each for each in tables if len(each)] or [table_of("", np.empty((0, 6)))]
    frames = union_categoricals([each["frame"].astype("category") for each in tables])
    return pd.DataFrame(np.vstack([each[AFFINE] for each in tables]), columns=AFFINE).assign(frame=frames)


def corners(outlines: np.ndarray, grown: float = 0) -> np.ndarray:
    """Gives (outlines, 4, 2), each `grown` outwards by this share of its sides."""
    low, high = -grown, 1 + grown
    square = np.array([[low, high, high, low], [low, low, high, high], [1, 1, 1, 1]])
    return np.asarray(outlines.reshape(-1, 2, 3) @ square).transpose(0, 2, 1)


def bounds(outlines: np.ndarray) -> np.ndarray:
    """Gives west, south, east and north."""
    a, b, c, d, e, f = outlines.T
    x, y, across, up = c + (a + b) / 2, f + (d + e) / 2, (abs(a) + abs(b)) / 2, (abs(d) + abs(e)) / 2
    return np.column_stack([x - across, y - up, x + across, y + up])


def cells_under(boxes: np.ndarray, cell: np.ndarray, but_not: np.ndarray | None = None) -> np.ndarray:
    """Tiles the plane with the box `cell`, and gives the tiles that `boxes` reach into and `but_not` do not."""
    corner, size = np.tile(cell[:2], 2), np.tile(cell[2:] - cell[:2], 2)

    def reached(boxes: np.ndarray) -> set[tuple[int, int]]:
        spans = np.floor((boxes - corner) / size + _TOLERANCE * np.array([1, 1, -1, -1])).astype(np.int64)
        steps = set[tuple[int, int]]()
        for west, south, east, north in spans.tolist():
            steps.update(product(range(west, east + 1), range(south, north + 1)))
        return steps

    steps = sorted(reached(boxes) - reached(boxes[:0] if but_not is None else but_not))
    return np.asarray(cell + np.tile(np.reshape(steps, (-1, 2)), 2) * size)
