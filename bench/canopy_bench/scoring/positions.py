"""Where a table's labels and blocks lie, in metres on a plane."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from canopy_bench.core.ground import Plane
from canopy_bench.io.coordinates import DEGREES, PLANAR, named_as_degrees, pairs_among
from canopy_bench.io.values import is_fill

_OF_A_TASK = ("east_m", "north_m")
_AROUND_THE_EARTH_M = 4e7
_PENDING_BOXES = 2_000_000


def points_of(batch: pa.RecordBatch, columns: tuple[str, ...]) -> np.ndarray:
    """(2, rows). A fill is no number of degrees, but -9999 is an easting unless the northing is the same."""
    x, y = points = np.stack([batch[name].to_numpy(zero_copy_only=False) for name in columns])
    unknown = is_fill(points).any(axis=0)
    if not named_as_degrees(columns):
        unknown &= (x == y) | (np.abs(points).max(axis=0) > _AROUND_THE_EARTH_M)
    return np.where(unknown, np.nan, points)


def could_be_degrees(x: np.ndarray, y: np.ndarray) -> bool:
    return bool(np.abs(x).max() <= 360 and np.abs(y).max() <= 90)


@dataclass(frozen=True)
class Positions:
    columns: tuple[str, ...]
    plane: Plane | None
    """For columns in degrees."""
    block_points: np.ndarray
    """(2, blocks), as in those columns. NaN for a block with no position."""

    def in_metres(self, points: np.ndarray) -> np.ndarray:
        """(2, places): east and north."""
        known = np.isfinite(points).all(axis=0)
        if self.plane is None or not known.any():
            return points
        places = self.plane.places(*points[:, known])
        metres = np.full(points.shape, np.nan)
        metres[:, known] = places.east_apart(), places.north
        return metres


class _Boxes(NamedTuple):
    keys: np.ndarray
    low: np.ndarray
    high: np.ndarray
    """(2, keys)."""

    def merged(self) -> "_Boxes":
        encoded = pc.dictionary_encode(pa.array(self.keys))
        keys, index = encoded.dictionary.to_numpy(), encoded.indices.to_numpy()
        low, high = np.full((2, len(keys)), np.inf), np.full((2, len(keys)), -np.inf)
        for axis in range(2):
            np.minimum.at(low[axis], index, self.low[axis])
            np.maximum.at(high[axis], index, self.high[axis])
        return _Boxes(keys, low, high)


class PositionSurvey:
    """Finds the middle of each block's bounding box, which unlike a mean is the same for any order of rows."""

    def __init__(self, candidates: Collection[str]) -> None:
        self.columns: tuple[str, ...] = next(iter(pairs_among(candidates, [_OF_A_TASK, *DEGREES, *PLANAR])), ())
        self._parts = [_Boxes(np.empty(0, np.uint64), np.empty((2, 0)), np.empty((2, 0)))]

    def add(self, batch: pa.RecordBatch, block_keys: np.ndarray, kept: np.ndarray) -> None:
        if not self.columns:
            return
        points = points_of(batch, self.columns)
        known = kept & np.isfinite(points).all(axis=0)
        self._parts.append(_Boxes(block_keys[known], points[:, known], points[:, known]).merged())
        if sum(len(part.keys) for part in self._parts) > _PENDING_BOXES:
            self._parts = [self._whole()]

    def positions(self, sorted_keys: np.ndarray) -> Positions | None:
        boxes = self._whole()
        if len(boxes.keys) == 0:
            return None
        middles, plane = (boxes.low + boxes.high) / 2, None
        if self.columns != _OF_A_TASK and could_be_degrees(*middles):
            if not named_as_degrees(self.columns):
                return None  # Such a small x and y could be anything.
            across_the_antimeridian = boxes.high[0] - boxes.low[0] > 180
            middles[0, across_the_antimeridian] = boxes.high[0, across_the_antimeridian]
            plane = Plane.around(*middles)
        block_points = np.full((2, len(sorted_keys)), np.nan)
        block_points[:, np.searchsorted(sorted_keys, boxes.keys)] = middles
        return Positions(self.columns, plane, block_points)

    def _whole(self) -> _Boxes:
        return _Boxes(*(np.hstack(arrays) for arrays in zip(*self._parts, strict=True))).merged()
