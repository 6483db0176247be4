"""Decoded patches in `.npy` files of shape (patches, bands, dates, rows, columns), in their source's own type."""

import math
from functools import lru_cache
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import xxhash

from canopy_bench.io.imagery.parts import Slot


class Shard(TypedDict):
    """A shard's entry in the manifest. Its numbers times `scales`, plus `offsets`, are physical values."""

    file: str
    bands: list[int]
    dates: list[int]
    """These two give the first of the task's, and one past the last."""
    scales: list[float]
    offsets: list[float]
    nodata: int | None
    """In a file of floats it is NaN."""


class ShardWriter:
    """The writer holds one job's patches, and puts those that are stored alike in one file."""

    def __init__(self) -> None:
        self.shards: list[Shard] = []
        self._numbers: dict[str, int] = {}
        self._runs: list[list[np.ndarray]] = []

    def add(self, stored: np.ndarray, slot: Slot, dtype: np.dtype, has_gaps: bool) -> np.ndarray:
        """Takes a run of patches, and gives each one's shard, its position there, and its checksum."""
        values, nodata = _narrowed(stored, dtype, has_gaps)
        bands, dates = [slot.bands.start, slot.bands.stop], [slot.dates.start, slot.dates.stop]
        scales, offsets = slot.scales.tolist(), slot.offsets.tolist()
        alike = repr((bands, dates, scales, offsets, nodata, values.dtype.char, values.shape[1:]))
        number = self._numbers.setdefault(alike, len(self._numbers))
        if number == len(self.shards):
            file = f"{number}.npy"
            self.shards.append(
                Shard(file=file, bands=bands, dates=dates, scales=scales, offsets=offsets, nodata=nodata)
            )
            self._runs.append([])
        first = sum(map(len, self._runs[number]))
        self._runs[number].append(values)
        return np.column_stack([np.full(len(values), number), first + np.arange(len(values)), _checksums(values)])

    def write(self, folder: Path) -> None:
        for shard, runs in zip(self.shards, self._runs, strict=True):
            shape = sum(map(len, runs)), *runs[0].shape[1:]
            header = {"descr": runs[0].dtype.str, "fortran_order": False, "shape": shape}
            with (folder / shard["file"]).open("wb") as file:
                np.lib.format.write_array_header_1_0(file, header)
                file.writelines(run.data for run in runs)


def read_patch(folder: Path, shard: Shard, position: int, checksum: int) -> tuple[Slot, np.ndarray] | None:
    """Gives None if the file is gone or the patch is damaged."""
    path = f"{folder}/{shard['file']}"
    try:
        dtype, shape, start = _header(path)
        # Each patch is mapped by itself, since the pages of a lasting map would count as this process's memory.
        stored = np.asarray(np.memmap(path, dtype, "r", start + position * math.prod(shape) * dtype.itemsize, shape))
    except Exception:  # NumPy raises many kinds for a damaged header.
        return None
    if _checksums(stored[None]) != [checksum]:
        return None
    if shard["nodata"] is not None:
        stored = np.where(stored == shard["nodata"], np.float32(np.nan), stored)
    slot = Slot(slice(*shard["bands"]), slice(*shard["dates"]), np.array(shard["scales"]), np.array(shard["offsets"]))
    return slot, stored


def _narrowed(stored: np.ndarray, dtype: np.dtype, has_gaps: bool) -> tuple[np.ndarray, int | None]:
    """Gaps take an end of an integer type's range. If both ends are in use, the values stay floats."""
    if dtype.kind == "f" or not has_gaps:
        return stored.astype(dtype, copy=False), None
    for nodata in (int(np.iinfo(dtype).max), int(np.iinfo(dtype).min)):
        if not (stored == nodata).any():
            return np.where(np.isnan(stored), nodata, stored).astype(dtype), nodata
    return stored, None


def _checksums(patches: Any) -> list[int]:
    """A checksum covers the patch's type too, and fits a signed integer."""
    seed = xxhash.xxh3_64_intdigest(patches.dtype.str.encode())
    return [xxhash.xxh3_64_intdigest(patch, seed) >> 1 for patch in patches]


@lru_cache(maxsize=2**14)
def _header(path: str) -> tuple[np.dtype, tuple[int, ...], int]:
    whole = np.load(path, mmap_mode="r")
    return whole.dtype, whole.shape[1:], whole.offset
