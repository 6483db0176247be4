"""The spatial blocks of a table. It has no pixels for them to follow, so they are squares about its middle."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from canopy_bench.core.geodesy import SITES_APART_M, Plane, square_numbers
from canopy_bench.io.crs import LON_LAT, transformer
from canopy_bench.tasks.splitting.blocks import largest_with_enough
from canopy_bench.tasks.splitting.outlines import AFFINE, AROUND_LABELS, PLAIN_METRES, UNKNOWN_YEAR

_SIDES_M = 20.0 * 2 ** np.arange(17)[::-1]
"""These are the usual sides of imagery's blocks, from 640 m down, and go on up to those of a continent."""
_ORIGIN_M = 0.4142135
"""Whole metres, and other round coordinates, then never lie on an edge."""


@dataclass(frozen=True)
class TableBlocks:
    metres: np.ndarray
    """(2, rows): east and north on a plane with true distances."""
    frames: list[str]
    frame: np.ndarray
    """The number of each row's frame."""
    points: np.ndarray
    """(2, rows): x and y in that frame."""
    given_side: float | None

    @classmethod
    def of_metres(cls, points: np.ndarray, side: float | None) -> Self:
        return cls(points, [PLAIN_METRES], np.zeros(points.shape[1], np.int64), points, side)

    @classmethod
    def of_degrees(cls, degrees: np.ndarray, side: float | None) -> Self:
        """Each region has a projection of its own, in which its blocks have equal areas."""
        plane = Plane.around(*degrees)
        metres, points = plane.metres(*degrees), np.empty_like(degrees)
        region = np.rint(metres[0] / SITES_APART_M).astype(np.int64)
        frames = [f"+proj=laea +lon_0={lon} +lat_0={lat} +datum=WGS84 +type=crs" for lon, lat in plane.middles]
        for number, frame in enumerate(frames):
            points[:, region == number] = transformer(LON_LAT, frame).transform(*degrees[:, region == number])
        return cls(metres, frames, region, points, side)

    @cached_property
    def side(self) -> float:
        return float(self.given_side or largest_with_enough(_SIDES_M, lambda side: len(pd.unique(self._at(side)))))

    @property
    def numbers(self) -> np.ndarray:
        return self._at(self.side)

    def outlines(self) -> pd.DataFrame:
        """Gives a row for each block, with the columns of `block_outlines`."""
        blocks, first = np.unique(self.numbers, return_index=True)
        west, south = (self.points[:, first] - _ORIGIN_M) // self.side * self.side + _ORIGIN_M
        square = [self.side, 0.0, west, 0.0, self.side, south]
        frames = pd.Categorical.from_codes(self.frame[first], pd.Index(self.frames))
        about = {"year": UNKNOWN_YEAR, "frame": frames, "alias": "", "is_overhung": False, "is_centred": False}
        shapes = dict(zip([*AFFINE, *AROUND_LABELS], 2 * square, strict=True))
        return pd.DataFrame({"scene": 0, "block": blocks, **about, **shapes})

    def _at(self, side: float) -> np.ndarray:
        steps = (self.points - _ORIGIN_M) // side
        # Counted from the corner, they are small numbers whatever the origin of the coordinates.
        across, up = steps - steps.min(axis=1, keepdims=True)
        return square_numbers(self.frame, up, across)
