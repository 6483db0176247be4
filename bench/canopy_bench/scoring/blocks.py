"""The blocks that a table's labels are resampled by: named in a column, or formed from coordinates."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from canopy_bench.core.digests import scramble
from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import METRES_A_DEGREE
from canopy_bench.io.tables import Table
from canopy_bench.scoring.cells import distinct_texts, measured

MAX_BLOCKS = 1_000_000
WANTED_BLOCKS = 100
NO_BLOCK = np.uint64(0)

_DEGREES = [("lon", "lat"), ("longitude", "latitude"), ("lon_lowestmode", "lat_lowestmode")]
_PLANAR = [("x", "y"), ("easting", "northing")]
# Blocks are never smaller than this, however few that leaves: shots any closer are not independent.
_SMALLEST_M = 160.0
_HALF_RANGE = 2**30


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
        pair = next((pair for pair in _DEGREES + _PLANAR if set(pair) <= set(table.columns) - {label}), None)
        if pair is None:
            return cls()
        source = cls(coordinates=pair)
        source._choose_side(table)
        return source

    @property
    def method(self) -> str:
        if self.coordinates:
            return f"squares of {self.side:.4g} in {' and '.join(self.coordinates)}"
        return "column" if self.column else "independent" if self.independent else "none"

    def names(self, batch: pa.RecordBatch) -> pa.Array | None:
        if self.coordinates:
            x, y = (measured(batch[name]) for name in self.coordinates)
            return pa.array(_squares(x, y, self.side), mask=np.isnan(x + y))
        return batch[self.column] if self.column else None

    def keys(self, names: pa.Array | None, first_row: int, rows: int) -> np.ndarray:
        """A uint64 for each row's block that does not depend on the order of rows or the type of the column."""
        if names is None:
            return scramble(np.arange(first_row, first_row + rows) if self.independent else np.zeros(rows))
        texts, position = distinct_texts(names, self.column or "block")
        return np.array([*map(_key, texts), NO_BLOCK], np.uint64)[position]

    def _choose_side(self, table: Table) -> None:
        """Double the squares for as long as that leaves enough of them."""
        squares = np.empty(0, np.int64)
        for batch in table.batches(self.coordinates):
            x, y = (measured(batch[name]) for name in self.coordinates)
            x, y = x[known := ~np.isnan(x + y)], y[known]
            if len(x) == 0:
                continue
            in_degrees = np.abs(x).max() <= 360 and np.abs(y).max() <= 90
            if self.coordinates in _DEGREES and not in_degrees:
                raise InputError(
                    f"{table.name}: {' and '.join(self.coordinates)} are not degrees, or are swapped. "
                    "Name projected coordinates x and y."
                )
            if self.coordinates in _PLANAR and in_degrees and not self.side:
                break  # Such a small x and y could be anything.
            self.side = self.side or (_SMALLEST_M / METRES_A_DEGREE if in_degrees else _SMALLEST_M)
            squares = np.union1d(squares, pc.unique(pa.array(_squares(x, y, self.side))).to_numpy())
            while len(larger := np.unique(_doubled(squares))) >= WANTED_BLOCKS:
                squares, self.side = larger, 2 * self.side
        if not self.side:
            self.coordinates = ()


def _squares(x: np.ndarray, y: np.ndarray, side: float) -> np.ndarray:
    east, north = (np.clip(np.floor(np.nan_to_num(v) / side), -_HALF_RANGE, _HALF_RANGE - 1) for v in (x, y))
    return _packed(east.astype(np.int64), north.astype(np.int64))


def _packed(east: np.ndarray, north: np.ndarray) -> np.ndarray:
    return np.asarray((east + _HALF_RANGE) << 31 | (north + _HALF_RANGE))


def _doubled(squares: np.ndarray) -> np.ndarray:
    east, north = divmod(squares, 2**31)
    return _packed((east - _HALF_RANGE) >> 1, (north - _HALF_RANGE) >> 1)


@lru_cache(maxsize=2**16)
def _key(name: str) -> int:
    if name.strip().lower() in ("", "nan", "#n/a") or name == "NA":
        return int(NO_BLOCK)
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest())
