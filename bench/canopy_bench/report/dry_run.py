"""`bench run --dry-run` says what a task holds, and draws its split."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from tabulate import tabulate

from canopy_bench.core.pictures import as_png, short, styled
from canopy_bench.core.text import printable
from canopy_bench.io.imagery.orientation import north_up, picture_sides
from canopy_bench.io.imagery.quicklook import quicklook
from canopy_bench.io.imagery.scene import Scene, Window
from canopy_bench.report.figures.style import panels
from canopy_bench.report.overview import describe_counts
from canopy_bench.tasks import Fold, Role, Task
from canopy_evaluators.intervals import MIN_BLOCKS

_COLOURS = ("#0072B2", "#F0E442", "#009E73", "#D55E00")
_SCENES = 6
_PICTURE_PIXELS = 700
_LARGEST_PICTURED = 4096
_READ = 512
_AXIS_NAMES = {"col": "Column", "row": "Row", "lon": "Longitude", "lat": "Latitude", "east_m": "x", "north_m": "y"}
_POINTS = 30_000
_MEDIAN_OF = 1_000_000


def describe_task(task: Task) -> dict[str, Any]:
    index = task.labels.index
    splits = [
        {
            "fold": fold.number,
            "split": role.name.lower(),
            "labels": task.count(fold, role),
            "blocks": int(fold.holds(role).sum()),
            "patches": len(task.statistics(fold).patches(role)),
        }
        for fold in task.folds
        for role in (Role if fold.inner is None else (Role.TRAIN, Role.TEST))
    ]
    return {
        "task": task.describe(),
        "scenes": len(task.patches.scenes),
        "bands": list(task.layout.bands),
        "features": [feature.name for feature in task.layout.features],
        "dates": task.layout.dates,
        "labels": {"kept": len(task.labels), "dropped": dict(task.dropped)},
        "label_range": _label_range(task),
        "tracks": task.tracks,
        "blocks": len(index.blocks),
        "splits": splits,
    }


def _label_range(task: Task) -> list[float]:
    """Give the least, the median and the greatest label."""
    ends = np.array([shard["label"].agg(["min", "max"]) for shard in task.labels.shards(["label"])])
    sample = task.sample(task.folds[0], *Role, most=_MEDIAN_OF, columns=["label"])
    return [float(ends.min()), float(sample["label"].median()), float(ends.max())]


def as_text(about: dict[str, Any]) -> str:
    least, median, most = about["label_range"]
    split, bands = about["task"]["split"], about["bands"]
    has_names = any(name != f"band {number}" for number, name in enumerate(bands, 1))
    inputs = [
        f"Scenes:  {about['scenes']:,}",
        f"Bands:   {len(bands)}" + (f" ({', '.join(bands)})" if has_names else ""),
        f"Dates:   {about['dates']}",
    ]
    layout = [
        f"Tracks:  {about['tracks']:,}" + ("" if about["tracks"] else ", so no shift loss"),
        f"Patches: {split['patch']:,} pixels a side",
    ]
    if features := about["features"]:
        inputs, layout = [f"Features: {len(features)} ({', '.join(features)})"], []
    clusters = "clusters of touching squares " if about["task"]["clusters_are_blocks"] else ""
    lines = [
        f"Task:    {about['task']['name']}, fingerprint {about['task']['fingerprint'][:12]}",
        *inputs,
        f"Labels:  {about['labels']['kept']:,} kept, from {least:.4g} to {most:.4g} "
        f"{about['task']['scheme']['unit']}, median {median:.4g}",
        f"Dropped: {describe_counts(about['labels']['dropped']) or 'none'}",
        f"Blocks:  {about['blocks']:,} {clusters}of {about['task']['block_m']:,.10g} m"
        + ("" if features else f" ({split['block']:,} pixels)"),
        *layout,
    ]
    if about["task"]["reduction"]:
        lines.append(f"Lidar:   reduced to the imagery's pixels by the {about['task']['reduction']}")
    text = "\n".join(map(printable, lines)) + "\n\n" + tabulate(about["splits"], "keys", intfmt=",")
    if about["task"]["clustered"]:
        text += (
            "\n\nThe labels are clustered: a tenth of the map is over twice as far from training labels as test "
            "labels are.\nScores will speak of the labelled ground, and not of the whole map."
        )
    tested = sum(row["blocks"] for row in about["splits"] if row["split"] == "test")
    if tested < MIN_BLOCKS:
        remedy = "Try --folds 5." if about["blocks"] >= MIN_BLOCKS else "They need a larger area, or smaller blocks."
        text += f"\n\n{tested} test blocks are too few for intervals, which need {MIN_BLOCKS}. {remedy}"
    return text


def split_picture(task: Task) -> bytes:
    """Draw the role of each label in the first fold."""
    with styled():
        figure = _draw_table(task) if task.is_table else _draw_scenes(task)
        roles = Role if task.folds[0].inner is None else (Role.TRAIN, Role.TEST)
        handles = [Patch(color=_COLOURS[role], label=role.name.lower()) for role in roles]
        figure.legend(handles=handles, loc="outside upper center", ncols=len(handles))
        return as_png(figure)


def _draw_scenes(task: Task) -> Figure:
    """Draw the scenes with the most labels."""
    sizes = np.bincount(task.patches.corners[:, 0], np.diff(task.labels.index.first_label))
    numbers = sorted(np.argsort(-sizes, kind="stable")[: min(_SCENES, np.count_nonzero(sizes))].tolist())
    steps, parts = np.ceil(sizes / _POINTS).astype(int), []
    for shard in task.labels.shards(["scene", "row", "col"]):
        parts.append(shard[shard["scene"].isin(numbers) & (shard.index % steps[shard["scene"]] == 0)])
    labels = pd.concat(parts)
    figure, axes = panels(len(numbers), 3, 3.3)
    if len(numbers) == 1:
        figure.set_size_inches(7.5, 7.5)
    for number, axis in zip(numbers, axes, strict=True):
        scene, shown = task.patches.scenes[number], labels[labels["scene"] == number]
        window = _pictured(scene, int(shown["row"].median()), int(shown["col"].median()))
        across, down = picture_sides(scene.grid)
        ends = {"col": (window.col, window.col + window.width), "row": (window.row, window.row + window.height)}
        (left, right), (top, bottom) = ends[across.index][:: across.step], ends[down.index][:: down.step]
        box = (left, right, bottom, top)
        axis.imshow(_thumbnail(scene, window), extent=box, alpha=0.75)
        _draw_roles(axis, task.folds[0], shown, across.index, down.index)
        axis.set(xlabel=_AXIS_NAMES[across.index], ylabel=_AXIS_NAMES[down.index], xlim=box[:2], ylim=box[2:])
        axis.set_title(short(scene.name))
    return figure


def _draw_table(task: Task) -> Figure:
    x, y = ("lon", "lat") if "lon" in task.labels else ("east_m", "north_m")
    labels = task.sample(task.folds[0], *Role, most=_POINTS, columns=[x, y])
    figure, (axis,) = panels(1, 1, 7.5)
    _draw_roles(axis, task.folds[0], labels, x, y)
    axis.set(xlabel=_AXIS_NAMES[x], ylabel=_AXIS_NAMES[y], title=short(task.name))
    axis.set_aspect(1 / np.cos(np.radians(labels[y].median())) if y == "lat" else 1, "datalim")
    return figure


def _draw_roles(axis: Axes, fold: Fold, labels: pd.DataFrame, x: str, y: str) -> None:
    blocks, size = labels["block"].to_numpy(), float(np.clip(3e4 / len(labels), 1.5, 16))
    roles = np.where(fold.has_role(blocks, Role.TRAIN), Role.TRAIN, fold.roles_of(blocks))
    palette: dict[str, Any] = {"cmap": ListedColormap(_COLOURS), "vmin": 0, "vmax": len(Role) - 1}
    axis.scatter(labels[x], labels[y], size, roles, edgecolors="black", linewidths=size / 40, **palette)


def _pictured(scene: Scene, row: int, col: int) -> Window:
    """Choose all of the scene or, to stay quick, a square of it about the labels' middle."""
    height, width = (min(extent, _LARGEST_PICTURED) for extent in (scene.grid.height, scene.grid.width))
    top = int(np.clip(row - height // 2, 0, scene.grid.height - height))
    return Window(top, int(np.clip(col - width // 2, 0, scene.grid.width - width)), height, width)


def _thumbnail(scene: Scene, window: Window) -> np.ndarray:
    step = -(-max(window.height, window.width) // _PICTURE_PIXELS)
    side = _READ // step * step

    def part(row: int, col: int) -> np.ndarray:
        size = min(side, window.height - row), min(side, window.width - col)
        return scene.read(Window(window.row + row, window.col + col, *size))[..., ::step, ::step].copy()

    rows = [[part(row, col) for col in range(0, window.width, side)] for row in range(0, window.height, side)]
    return quicklook(north_up(np.block(rows), scene.grid), scene.layout)
