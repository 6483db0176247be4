"""The patches and labels of simulated scenes, which have no files to prepare."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xxhash

from canopy_bench.io.imagery.scene import Scene, Window
from canopy_bench.tasks.label_shards import LabelShards
from canopy_bench.tasks.patches import Patches, corners_of, patch_codes


def patched(scenes: Sequence[Scene], placed: pd.DataFrame, side: int) -> tuple[Patches, LabelShards]:
    """`placed` has the columns of a task's labels, except `patch`, `slope` and `label_id`."""
    scene, row, col = placed[["scene", "row", "col"]].to_numpy().T
    codes, patch = np.unique(patch_codes(scene, row, col, side), return_inverse=True)
    members = np.split(np.argsort(patch, kind="stable"), np.cumsum(np.bincount(patch))[:-1])
    corners, slope, moments, digests = corners_of(codes, side), np.full(len(placed), np.nan), [], []
    for (number, top, left), rows in zip(corners.tolist(), members, strict=True):
        window = Window(top, left, side, side)
        if (slopes := scenes[number].slope(window)) is not None:
            slope[rows] = slopes[row[rows] - top, col[rows] - left]
        image = scenes[number].read(window)
        known = np.isfinite(image).reshape(len(image), -1)
        values = np.where(known, image.reshape(known.shape), 0).astype(np.float64)
        moments.append([known.sum(axis=1), values.sum(axis=1), (values**2).sum(axis=1)])
        digests.append(xxhash.xxh3_64_intdigest(image.tobytes()))
    labels = placed.assign(patch=patch, **({"slope": slope} if np.isfinite(slope).any() else {}))
    labels = labels.sort_values(["patch", "row", "col", "label"], ignore_index=True)
    labels = labels.assign(track=pd.factorize(labels["track"], sort=True)[0], label_id=np.arange(len(labels)))
    patches = Patches(scenes, side, corners, np.array(digests, np.uint64), [np.array(moments)])
    return patches, LabelShards.in_memory(labels)
