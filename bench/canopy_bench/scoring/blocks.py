"""The blocks that a table's intervals take as units: their numbers, and where they lie."""

import hashlib
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from canopy_bench.core.errors import InputError
from canopy_bench.core.geodesy import Plane
from canopy_bench.io.spellings import named_as_degrees
from canopy_bench.scoring.cells import distinct_texts

MAX_BLOCKS = 1_000_000
MAPPED_BLOCKS = 5000
"""Blocks are numbered in the order of their hashes, so the first are a fair sample for a figure."""
NO_BLOCK = np.uint64(0)
TASK_COORDINATES = ("east_m", "north_m")


def block_keys(names: pa.Array, column: str = "block") -> np.ndarray:
    """Gives each row's block a uint64 that depends on neither the order of rows nor the type of the column."""
    texts, position = distinct_texts(names, column)
    return np.array([*map(_key, texts), NO_BLOCK], np.uint64)[position]


@lru_cache(maxsize=2**16)
def _key(name: str) -> int:
    if name.strip().lower() in ("", "nan", "#n/a") or name == "NA":
        return int(NO_BLOCK)
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest())


def block_numbers(keys: np.ndarray, sorted_keys: np.ndarray) -> np.ndarray:
    distinct, position = _distinct(keys)
    return np.asarray(np.searchsorted(sorted_keys, distinct)[position])


def _distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Arrow hashes where `np.unique` would sort."""
    encoded = pc.dictionary_encode(pa.array(keys))
    return encoded.dictionary.to_numpy(), encoded.indices.to_numpy()


def could_be_degrees(x: np.ndarray, y: np.ndarray) -> bool:
    return bool(np.abs(x).max() <= 360 and np.abs(y).max() <= 90)


class BlockSurvey:
    """Finds the blocks, and the middle of each one's bounding box, which unlike a mean ignores the order of rows."""

    def __init__(self, table: str, coordinates: tuple[str, ...]) -> None:
        self._table, self._coordinates = table, coordinates
        self._slots: dict[int, int] = {}
        self._low, self._high = np.full((2, len(coordinates), MAX_BLOCKS), np.nan)

    def add(self, keys: np.ndarray, points: list[np.ndarray]) -> None:
        distinct, position = _distinct(keys)
        slots = np.array([self._slots.setdefault(key, len(self._slots)) for key in distinct.tolist()], np.intp)
        if len(self._slots) > MAX_BLOCKS:
            raise InputError(
                f"{self._table} has more than the limit of {MAX_BLOCKS:,} blocks. Use larger blocks or, "
                "if each label is its own, --independent."
            )
        for low, high, values in zip(self._low, self._high, points, strict=True):
            values = np.where(np.isfinite(points).all(axis=0), values, np.nan)
            np.fmin.at(low, slots[position], values)
            np.fmax.at(high, slots[position], values)

    def sorted_keys(self) -> np.ndarray:
        return np.array(sorted(self._slots), np.uint64)

    def places(self) -> np.ndarray | None:
        """Returns (2, mapped blocks): east and north in metres, or NaN. It is None if no block has a position."""
        slots = [self._slots[key] for key in sorted(self._slots)]
        low, high = self._low[:, slots], self._high[:, slots]
        middles: np.ndarray = (low + high) / 2
        known = np.isfinite(middles).any(axis=0)
        if not known.any():
            return None
        if self._coordinates == TASK_COORDINATES or not could_be_degrees(*middles[:, known]):
            return middles[:, :MAPPED_BLOCKS]
        if not named_as_degrees(self._coordinates):
            return None  # Such a small x and y could be anything.
        across_the_antimeridian = high[0] - low[0] > 180
        middles[0, across_the_antimeridian] = high[0, across_the_antimeridian]
        plane, mapped = Plane.around(*middles[:, known]), np.flatnonzero(known[:MAPPED_BLOCKS])
        if len(mapped):
            middles[:, mapped] = plane.metres(*middles[:, mapped])
        return middles[:, :MAPPED_BLOCKS]
