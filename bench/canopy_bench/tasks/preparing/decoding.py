"""Decoding the labelled patches: one file at a time, in rectangles of its own blocks, so each block is decoded once."""

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xxhash

from canopy_bench.core.cache import DECODED_SHARE
from canopy_bench.core.row_file import RowFile
from canopy_bench.io.imagery.parts import FileScene, Part, Slot
from canopy_bench.io.imagery.raster_scene import RasterPart
from canopy_bench.io.imagery.scene import Layout, Window
from canopy_bench.io.rasters import file_pool
from canopy_bench.io.rasters.files import GDAL_CACHE_BYTES, bounded_cache
from canopy_bench.tasks.patches import codes_of, corners_of, patch_codes, runs_of
from canopy_bench.tasks.preparing.catalogue import Catalogue
from canopy_bench.tasks.preparing.copies import read_from_copy
from canopy_bench.tasks.preparing.pixel_shards import Shard, ShardWriter
from canopy_bench.tasks.preparing.steps import Step, Workspace, key_of, stable_groups

_RUN_VALUES = 2**18  # so that the arrays of a pass stay in the processor's cache
_MOST_GDAL_BYTES = 2**30
JOB_BYTES = 2**24
_MOST_SCENES_A_JOB = 128
_LONGEST_ALIGNED = 2048
_BLOCKS_ACROSS_IF_UNALIGNED = 4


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
    """One job: it reads some patches from their files, measures them, and writes those that are kept."""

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


class DecodedPatches:
    """The constructor runs the jobs, and adds up what they found over the files that give each patch its layers."""

    def __init__(self, workspace: Workspace, catalogue: Catalogue, labelled: np.ndarray, side: int) -> None:
        self._workspace, self._catalogue, self._side = workspace, catalogue, side
        # The forest looks beyond a label's patch, so the neighbours are kept too if there is room for all.
        self.codes = _with_neighbours(labelled, catalogue.table.shapes, side)
        if not self._fit(self.codes).all():
            self.codes = labelled
        self._corners, self._kept = corners_of(self.codes, side), self._fit(self.codes)
        self.digests = np.zeros(len(self.codes), np.uint64)
        self.shards: list[Shard] = []
        self._sums, self._is_full = RowFile(len(self.codes)), np.zeros(len(self.codes), bool)
        self._places: list[np.ndarray] = []
        steps, given = zip(*self._steps(), strict=True)
        found = workspace.run("Decoding patches", Decoded, Decoder(catalogue.layout, side, workspace.scratch), steps)
        for step, patches, decoded in zip(steps, given, found, strict=True):
            self._add(step.name, patches[decoded.rows], decoded)

    def pixel_table(self) -> pd.DataFrame:
        """Gives a row for each part of each kept patch, in the order of the patches."""
        places = np.concatenate(self._places)
        patch, shard, position, checksum = places[np.argsort(places[:, 0], kind="stable")].T
        corners = pd.DataFrame(self._corners[patch], columns=["scene", "row", "col"])
        return corners.assign(shard=shard, position=position, checksum=checksum)

    def moments(self, codes: np.ndarray) -> np.ndarray:
        return self._sums.read("moments", self.codes.searchsorted(codes))["values"]

    def has_data(self, labels: pd.DataFrame) -> np.ndarray:
        """Tells which labels' pixels have data in the first input. The labels are in the order of their patches."""
        side, patch = self._side, self.codes.searchsorted(codes_of(labels, self._side))
        found, pixel = self._is_full[patch], labels["row"].to_numpy() % side * side + labels["col"].to_numpy() % side
        for rows in runs_of(patch) if "maps" in self._sums else ():
            if not found[rows[0]]:
                found[rows] = np.unpackbits(self._sums.read("maps", patch[rows[:1]])["values"])[pixel[rows]]
        return np.asarray(found)

    def _add(self, folder: str, patches: np.ndarray, decoded: Decoded) -> None:
        """`patches` gives each row of `decoded` its place in `codes`."""
        np.add.at(self.digests, patches, decoded.digests)
        self._is_full[patches[decoded.is_full]] = True
        self._combine("moments", np.add, patches, decoded.moments)
        partly = patches[decoded.is_partial]
        lacking = ~self._is_full[partly]
        self._combine("maps", np.bitwise_or, partly[lacking], decoded.partial_maps[lacking])
        shard, position, checksum = decoded.places.T
        self._places.append(np.column_stack([patches, len(self.shards) + shard, position, checksum])[shard >= 0])
        self.shards += [entry | {"file": f"{folder}/{entry['file']}"} for entry in decoded.shards]

    def _combine(self, table: str, operation: np.ufunc, patches: np.ndarray, values: np.ndarray) -> None:
        if not len(patches):
            return
        order = np.argsort(patches, kind="stable")
        numbers, starts = np.unique(patches[order], return_index=True)
        combined = operation.reduceat(values[order], starts)
        if table in self._sums:
            combined = operation(combined, self._sums.read(table, numbers)["values"])
        self._sums.write(table, numbers, {"values": combined})

    def _fit(self, codes: np.ndarray) -> np.ndarray:
        """Tells which of these patches the cache has room for, taking them in order."""
        sizes = self._catalogue.patch_bytes(corners_of(codes, self._side)[:, 0], self._side)
        return np.asarray(np.cumsum(sizes) <= DECODED_SHARE * self._workspace.cache_limit)

    def _steps(self) -> Iterator[tuple[Step, np.ndarray]]:
        """Yields each job, with the places of its patches in `codes`. Small scenes share jobs."""
        catalogue, table, small = self._catalogue, self._catalogue.table, []
        sizes = table.shapes.prod(axis=1) * table.pixel_bytes
        for patches in runs_of(self._corners[:, 0]):
            scene = int(self._corners[patches[0], 0])
            if sizes[scene] <= JOB_BYTES or catalogue.npz_folder:
                small.append((scene, patches))
            else:
                yield from self._of_large_scene(scene, patches)
        usual = int(np.clip(JOB_BYTES // sizes[[scene for scene, _ in small]].max(initial=1), 1, _MOST_SCENES_A_JOB))
        for group in stable_groups(small, lambda each: table.names[each[0]], usual):
            identity = [table.imagery[[scene for scene, _ in group]], [len(patches) for _, patches in group]]
            paths = [path for scene, _ in group for path in catalogue.paths(scene)]
            yield self._step(identity, paths, [(catalogue.opener(scene), patches) for scene, patches in group])

    def _of_large_scene(self, scene: int, patches: np.ndarray) -> Iterator[tuple[Step, np.ndarray]]:
        opened = self._catalogue.opened(scene)
        _, rows, cols = self._corners[patches].T
        for part in opened.parts:
            height, width = _rectangle(part, self._side, opened.grid.width)
            rectangle = rows // height * opened.grid.width + cols // width
            order = np.argsort(rectangle, kind="stable")
            identity = [part.recipe, self._workspace.files.version(part.paths)]
            for inside in np.split(patches[order], np.flatnonzero(np.diff(rectangle[order])) + 1):
                yield self._step(identity, list(part.paths), [(part, inside)])

    def _step(
        self, identity: Sequence[object], paths: list[Path], sources: Sequence[tuple[Any, np.ndarray]]
    ) -> tuple[Step, np.ndarray]:
        patches = np.concatenate([patches for _, patches in sources])
        layout = repr(self._catalogue.layout)
        key = key_of(*identity, layout, self._side, self._corners[patches, 1:], self._kept[patches])
        regions = [Region(source, self._corners[each, 1:], self._kept[each]) for source, each in sources]
        return Step(f"pixels/{key}", self._workspace.files.only(paths), (regions,)), patches


def _rectangle(part: Part, side: int, scene_width: int) -> tuple[int, int]:
    """Gives a job's rows and columns: whole patches, and whole blocks or else so many that few are shared."""

    def least(block: float) -> int:
        if float(block).is_integer() and math.lcm(side, int(block)) <= _LONGEST_ALIGNED:
            return math.lcm(side, int(block))
        return side * math.ceil(_BLOCKS_ACROSS_IF_UNALIGNED * block / side)

    height, width = map(least, part.block)
    pixels = JOB_BYTES // (part.layers * part.dtype.itemsize)
    width *= max(math.isqrt(pixels) // width, 1)
    return height * max(pixels // (height * min(width, scene_width)), 1), width


def _with_neighbours(codes: np.ndarray, shapes: np.ndarray, side: int) -> np.ndarray:
    scene, row, col = corners_of(codes, side).T
    found = codes
    for down in (row - side, row, row + side):
        for across in (col - side, col, col + side):
            inside = (down >= 0) & (down < shapes[scene, 0]) & (across >= 0) & (across < shapes[scene, 1])
            found = np.union1d(found, patch_codes(scene, down, across, side)[inside])
    return found
