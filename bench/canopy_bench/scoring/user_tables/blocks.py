"""Finds the blocks of a user's table: named in a column, or formed from coordinates."""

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


class BlockSource:
    """With neither a column nor coordinates, each label is a block if `independent`, else all are one."""

    def __init__(self, table: Table, column: str | None, independent: bool, label: str) -> None:
        if column and independent:
            raise InputError("--block and --independent contradict each other. Give one.")
        self.independent, self.method = independent, "independent" if independent else "none"
        self.column: str | None = None
        self.coordinates: tuple[str, ...] = ()
        if independent:
            return
        if column or "block" in table.columns:
            self.column, self.method = table.find(column or "block", "--block"), "column"
        elif (pairs := pairs_among(set(table.columns) - {label})) and (side := _side_of_squares(table, pairs[0])):
            self.coordinates, self.side = pairs[0], side
            self.method = f"squares of {side:.4g} in {' and '.join(self.coordinates)}"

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


def _side_of_squares(table: Table, coordinates: tuple[str, ...]) -> float:
    """Doubles the side, in the coordinates' unit, for as long as that leaves enough squares. It is 0 for none."""
    occupied, side = np.empty((2, 0)), 0.0
    for batch in table.batches(coordinates):
        x, y = points_of(batch, coordinates)
        x, y = x[known := ~np.isnan(x + y)], y[known]
        if len(x) == 0:
            continue
        in_degrees = could_be_degrees(x, y)
        if named_as_degrees(coordinates) and not in_degrees:
            raise InputError(
                f"{table.name}: {' and '.join(coordinates)} are not degrees, or are swapped. "
                "Name projected coordinates x and y."
            )
        if not named_as_degrees(coordinates) and in_degrees and not side:
            break  # Such a small x and y could be anything.
        side = side or (_SMALLEST_M / METRES_A_DEGREE if in_degrees else _SMALLEST_M)
        occupied = _one_a_square(np.hstack([occupied, [x, y]]), side)
        while (larger := _one_a_square(occupied, 2 * side)).shape[1] >= WANTED_BLOCKS:
            occupied, side = larger, 2 * side
    return side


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
