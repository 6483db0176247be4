"""Finds the blocks of a user's table: named in a column, or formed from coordinates."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from canopy_bench.core.digests import splitmix64
from canopy_bench.core.errors import InputError
from canopy_bench.core.geodesy import square_numbers
from canopy_bench.io.imagery.scene import METRES_A_DEGREE
from canopy_bench.io.spellings import named_as_degrees, pairs_among
from canopy_bench.io.tables import Table
from canopy_bench.io.values import is_fill
from canopy_bench.scoring.blocks import block_keys, could_be_degrees

WANTED_BLOCKS = 100
_AROUND_THE_EARTH_M = 4e7

# Blocks are never smaller than this, however few that leaves: shots any closer are not independent.
_SMALLEST_M = 160.0


@dataclass
class BlockSource:
    """With neither a column nor coordinates, each label is a block if `independent`, else all are one."""

    column: str | None = None
    coordinates: tuple[str, ...] = ()
    independent: bool = False
    side: float = 0.0
    """Of a square, in the coordinates' unit."""

    @classmethod
    def find(cls, table: Table, column: str | None, independent: bool, label: str) -> "BlockSource":
        if column and independent:
            raise InputError("--block and --independent contradict each other. Give one.")
        if independent:
            return cls(independent=True)
        if column or "block" in table.columns:
            return cls(table.find(column or "block", "--block"))
        pairs = pairs_among(set(table.columns) - {label})
        if not pairs:
            return cls()
        source = cls(coordinates=pairs[0])
        source._choose_side(table)
        return source

    @property
    def method(self) -> str:
        if self.coordinates:
            return f"squares of {self.side:.4g} in {' and '.join(self.coordinates)}"
        return "column" if self.column else "independent" if self.independent else "none"

    def names(self, batch: pa.RecordBatch) -> pa.Array | None:
        if self.coordinates:
            x, y = points_of(batch, self.coordinates)
            # These names are part of a table's fingerprint, which stored baselines hold.
            east, north = np.floor(np.nan_to_num([x, y]) / self.side).astype(np.int64) + 2**30
            return pa.array(east << 31 | north, mask=np.isnan(x + y))
        return batch[self.column] if self.column else None

    def keys(self, names: pa.Array | None, first_row: int, rows: int) -> np.ndarray:
        if names is None:
            return splitmix64(np.arange(first_row, first_row + rows) if self.independent else np.zeros(rows))
        return block_keys(names, self.column or "block")

    def _choose_side(self, table: Table) -> None:
        """Doubles the squares for as long as that leaves enough of them."""
        occupied = np.empty((2, 0))
        for batch in table.batches(self.coordinates):
            x, y = points_of(batch, self.coordinates)
            x, y = x[known := ~np.isnan(x + y)], y[known]
            if len(x) == 0:
                continue
            in_degrees = could_be_degrees(x, y)
            if named_as_degrees(self.coordinates) and not in_degrees:
                raise InputError(
                    f"{table.name}: {' and '.join(self.coordinates)} are not degrees, or are swapped. "
                    "Name projected coordinates x and y."
                )
            if not named_as_degrees(self.coordinates) and in_degrees and not self.side:
                break  # Such a small x and y could be anything.
            self.side = self.side or (_SMALLEST_M / METRES_A_DEGREE if in_degrees else _SMALLEST_M)
            occupied = _one_a_square(np.hstack([occupied, [x, y]]), self.side)
            while (larger := _one_a_square(occupied, 2 * self.side)).shape[1] >= WANTED_BLOCKS:
                occupied, self.side = larger, 2 * self.side
        if not self.side:
            self.coordinates = ()


def _one_a_square(points: np.ndarray, side: float) -> np.ndarray:
    x, y = points
    _, first = np.unique(square_numbers(0, y // side, x // side), return_index=True)
    return points[:, first]


def points_of(batch: pa.RecordBatch, columns: tuple[str, ...]) -> np.ndarray:
    """Returns (2, rows). A fill is no number of degrees, but -9999 is an easting unless the northing is the same."""
    x, y = points = np.stack([batch[name].to_numpy(zero_copy_only=False) for name in columns])
    unknown = is_fill(points).any(axis=0)
    if not named_as_degrees(columns):
        unknown &= (x == y) | (np.abs(points).max(axis=0) > _AROUND_THE_EARTH_M)
    return np.where(unknown, np.nan, points)
