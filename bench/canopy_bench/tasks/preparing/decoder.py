"""One decoding job: it reads some patches from their files, measures them, and writes those that are kept."""

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from canopy_bench.io.imagery.parts import FileScene, Part, Slot
from canopy_bench.io.imagery.raster_scene import RasterPart
from canopy_bench.io.imagery.scene import Layout, Window
from canopy_bench.io.rasters import file_pool
from canopy_bench.io.rasters.files import GDAL_CACHE_BYTES, bounded_cache
from canopy_bench.tasks.preparing.copies import read_from_copy
from canopy_bench.tasks.preparing.pixel_shards import Shard, ShardWriter

_RUN_VALUES = 2**18  # so that the arrays of a pass stay in the processor's cache
_MOST_GDAL_BYTES = 2**30


@dataclass(frozen=True)
class Decoded:
    """What a job found. Each array has a row for each patch of each part."""

    rows: np.ndarray
    """The patch's place among those that the job was given."""
    digests: np.ndarray
    moments: np.ndarray
    """(rows, 3, bands of the task)."""
    is_full: np.ndarray
    """Whether the part gives every pixel data, as only one of the first input can."""
    is_partial: np.ndarray
    partial_maps: np.ndarray
    """Packed bits, for only those rows that give some of the pixels data."""
    places: np.ndarray
    """(rows, 3): shard, position and checksum, or -1 for a patch that is not kept."""
    shards: list[Shard]


class Region(NamedTuple):
    source: Part | Callable[[], FileScene]
    """One part of a large scene, or what opens a small one."""
    corners: np.ndarray
    """(patches, 2): first row and column."""
    kept: np.ndarray


@dataclass(frozen=True)
class Decoder:
    layout: Layout
    side: int
    copies: Path

    def __call__(self, folder: Path, regions: Sequence[Region]) -> Decoded:
        # Once glibc has freed a block this large, it reuses smaller ones and does not fault their pages in again.
        np.empty(31 * 2**20, np.uint8)
        found, writer, first = [], ShardWriter(), 0
        for region in regions:
            with bounded_cache():
                parts = region.source().parts if callable(region.source) else [region.source]
            for part in parts:
                with bounded_cache(self._gdal_cache_bytes(part, region), threads=1):
                    if isinstance(part, RasterPart):
                        read_from_copy(part.raster.source, self.copies)
                    for run in self._runs(part, region):
                        found.append({"rows": first + run} | self._decode(part, region, run, writer))
                file_pool.close_all()
            first += len(region.corners)
        writer.write(folder)
        return Decoded(
            **{name: np.concatenate([run[name] for run in found]) for name in found[0]}, shards=writer.shards
        )

    def _gdal_cache_bytes(self, part: Part, region: Region) -> int:
        """GDAL's cache must hold the two rows of blocks that a row of patches may lie in."""
        rows, cols = part.block
        width = np.ptp(region.corners[:, 1]) + self.side + 2 * cols
        needed = (2 * rows + self.side) * width * part.layers * part.dtype.itemsize
        return int(np.clip(2 * needed, GDAL_CACHE_BYTES, _MOST_GDAL_BYTES))

    def _runs(self, part: Part, region: Region) -> Iterator[np.ndarray]:
        """Patches that lie side by side are read as one window."""
        longest = max(_RUN_VALUES // (part.layers * self.side**2), 1)
        are_apart = (np.diff(region.corners, axis=0) != (0, self.side)).any(axis=1)
        for run in np.split(np.arange(len(region.corners)), np.flatnonzero(are_apart) + 1):
            yield from np.split(run, range(longest, len(run), longest))

    def _decode(self, part: Part, region: Region, run: np.ndarray, writer: ShardWriter) -> dict[str, np.ndarray]:
        side, count = self.side, len(run)
        row, col = region.corners[run[0]].tolist()
        strip = part.stored(Window(row, col, side, count * side))
        stored = np.ascontiguousarray(np.moveaxis(strip.reshape(*strip.shape[:3], count, side), 3, 0))
        moments = np.zeros((count, 3, len(self.layout.bands)))
        moments[..., part.slot.bands], gaps = _moments(stored, part.slot)
        is_full: np.ndarray = np.full(count, part.slot.bands.start < self.layout.leading_bands)
        is_partial, maps = np.zeros(count, bool), np.empty((0, math.ceil(side**2 / 8)), np.uint8)
        if is_full[0] and gaps is not None:
            has_data = np.asarray(~gaps.reshape(count, -1, side**2).all(axis=1))
            is_full = np.asarray(has_data.all(axis=1))
            is_partial = has_data.any(axis=1) & ~is_full
            maps = np.packbits(has_data[is_partial], axis=1)
        places = np.full((count, 3), -1)
        if kept := int(region.kept[run].sum()):  # Those that are kept come first.
            places[:kept] = writer.add(stored[:kept], part.slot, part.dtype, has_gaps=gaps is not None)
        return {
            "digests": layer_digests(stored, part.slot),
            "moments": moments,
            "is_full": is_full,
            "is_partial": is_partial,
            "partial_maps": maps,
            "places": places,
        }


def layer_digests(stored: np.ndarray, slot: Slot) -> np.ndarray:
    """The digests of a patch's parts add up to its own, however its bands are spread over files.

    `stored` is (patches, bands, stored dates, rows, columns), and contiguous.
    """
    patches, bands, dates = stored.shape[:3]
    seeds = [
        xxhash.xxh3_64_intdigest(struct.pack("<2H2d", band, slot.dates.start + date, scale, offset))
        for band, (scale, offset) in enumerate(zip(slot.scales, slot.offsets, strict=True), slot.bands.start)
        for date in range(dates)
    ]
    layers: Any = stored.reshape(patches * bands * dates, -1)
    hashes = np.array(list(map(xxhash.xxh3_64_intdigest, layers, seeds * patches)), np.uint64)
    return np.asarray(hashes.reshape(patches, -1).sum(axis=1))


def _moments(stored: np.ndarray, slot: Slot) -> tuple[np.ndarray, np.ndarray | None]:
    """Gives the (patches, 3, bands) count, sum and sum of squares of the physical values, and any gaps."""
    patches, bands, dates = stored.shape[:3]
    values, gaps = stored.reshape(patches, bands, -1).astype(np.float64), None
    total, count = values.sum(axis=2), np.full((patches, bands), float(values.shape[2]))
    if np.isnan(total).any():
        gaps = np.isnan(stored)
        np.copyto(values, 0, where=gaps.reshape(values.shape))
        total, count = values.sum(axis=2), count - np.count_nonzero(gaps.reshape(values.shape), axis=2)
    squares, scale, offset = np.einsum("pbv,pbv->pb", values, values), slot.scales, slot.offsets
    physical = [
        count,
        scale * total + offset * count,
        scale**2 * squares + 2 * scale * offset * total + offset**2 * count,
    ]
    repeats = (slot.dates.stop - slot.dates.start) // dates
    return repeats * np.stack(physical, axis=1), gaps
