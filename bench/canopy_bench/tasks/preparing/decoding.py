"""Decoding the labelled patches: one file at a time, in rectangles of its own blocks, so each block is decoded once."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from canopy_bench.core.bundles import as_bytes, from_bytes
from canopy_bench.core.cache import CHECKSUM_BYTES, DECODED_SHARE
from canopy_bench.core.crew import Job
from canopy_bench.core.digests import digest
from canopy_bench.io.imagery.parts import Part
from canopy_bench.io.imagery.raster_scene import RasterPart
from canopy_bench.io.imagery.scene import Window
from canopy_bench.io.rasters import file_pool
from canopy_bench.io.rasters.files import GDAL_CACHE_BYTES, bounded_cache
from canopy_bench.tasks.patches import corners_of, patch_codes, runs_of
from canopy_bench.tasks.preparing.catalogue import Catalogue
from canopy_bench.tasks.preparing.context import Context, key_of, stable_groups
from canopy_bench.tasks.preparing.copies import read_from_copy
from canopy_bench.tasks.preparing.records import as_records, measure

JOB_BYTES = 2**24
_MOST_SCENES_A_JOB = 128
_RUN_VALUES = 2**18  # so that the arrays of a pass stay in the processor's cache
_LONGEST_ALIGNED = 2048
_BLOCKS_ACROSS_IF_UNALIGNED = 4
_MOST_GDAL_BYTES = 2**30
_RECORD_OVERHEAD = 1.1


@dataclass(frozen=True)
class Decoded:
    """What a job found. There is a row for each patch of each part."""

    rows: np.ndarray
    """The patch's place among those that the job was given."""
    digests: np.ndarray
    moments: np.ndarray
    """(rows, 3, bands of the task)."""
    is_full: np.ndarray
    """Whether the part gives every pixel data, as only one of the first input can."""
    partial_rows: np.ndarray
    partial_maps: np.ndarray
    """Packed bits, for the rows that give some pixels data."""
    record_bytes: np.ndarray
    """0 for a patch that is not kept."""


@dataclass(frozen=True)
class DecodingJob:
    job: Job
    patches: np.ndarray
    """Places in `Decoding.codes`, rising."""


class Decoding:
    def __init__(self, context: Context, catalogue: Catalogue, labelled: np.ndarray, side: int) -> None:
        self._context, self._catalogue, self._side = context, catalogue, side
        # The forest looks beyond a label's patch, so the neighbours are kept too if there is room for all.
        self.codes = _with_neighbours(labelled, catalogue.table.shapes, side)
        if not self._fit(self.codes).all():
            self.codes = labelled
        self._corners, self._kept = corners_of(self.codes, side), self._fit(self.codes)

    def jobs(self) -> list[DecodingJob]:
        table, jobs, small = self._catalogue.table, list[DecodingJob](), []
        scenes, starts = np.unique(self._corners[:, 0], return_index=True)
        sizes = table.shapes.prod(axis=1) * table.pixel_bytes
        for scene, patches in zip(scenes.tolist(), np.split(np.arange(len(self.codes)), starts[1:]), strict=True):
            if sizes[scene] <= JOB_BYTES or self._catalogue.npz_folder:
                small.append((scene, patches))
            else:
                jobs += self._of_large_scene(scene, patches)
        usual = int(np.clip(JOB_BYTES // sizes[[scene for scene, _ in small]].max(initial=1), 1, _MOST_SCENES_A_JOB))
        for group in stable_groups(small, lambda each: table.names[each[0]], usual):
            numbers, patches = [scene for scene, _ in group], np.concatenate([patches for _, patches in group])
            paths = [path for scene in numbers for path in self._catalogue.paths(scene)]
            jobs.append(self._job([table.imagery[numbers], [len(each) for _, each in group]], paths, patches, None))
        return jobs

    def _fit(self, codes: np.ndarray) -> np.ndarray:
        """The same patches fit on every run, so none is evicted for another."""
        sizes = kept_bytes(self._catalogue, corners_of(codes, self._side)[:, 0], self._side)
        return np.asarray(np.cumsum(sizes) <= DECODED_SHARE * self._context.cache.limit)

    def _of_large_scene(self, scene: int, patches: np.ndarray) -> Iterator[DecodingJob]:
        opened = self._catalogue.opened(scene)
        for number, part in enumerate(opened.parts):
            height, width = _rectangle(part, self._side, opened.grid.width)
            _, rows, cols = self._corners[patches].T
            rectangle = rows // height * opened.grid.width + cols // width
            order = np.argsort(rectangle, kind="stable")
            identity = [part.recipe, self._context.files.version([part.path])]
            for inside in np.split(patches[order], np.flatnonzero(np.diff(rectangle[order])) + 1):
                yield self._job(identity, [part.path], inside, number)

    def _job(self, identity: Sequence[object], paths: list[Path], patches: np.ndarray, part: int | None) -> DecodingJob:
        layout, kept, cache = repr(self._catalogue.layout), self._kept[patches], self._context.cache
        key = key_of("decoded", *identity, layout, self._side, self._corners[patches, 1:], kept)
        job = self._context.reading(paths, key, partial(self._decode, key, paths, patches, part))

        def is_whole(stored: bytes) -> bool:
            return cache.holds(pixels_key(key)) or not from_bytes(Decoded, stored).record_bytes.any()

        return DecodingJob(replace(job, is_whole=is_whole), patches)

    def _decode(self, key: str, paths: list[Path], patches: np.ndarray, only: int | None) -> bytes:
        _keep_freed_memory()
        found, records, scenes = list[Decoded](), list[bytes](), self._corners[patches, 0]
        for rows in runs_of(scenes):
            with bounded_cache():
                parts = self._catalogue.opened(int(scenes[rows[0]])).parts
            for part in parts if only is None else [parts[only]]:
                with bounded_cache(self._blocks_at_hand(part, patches[rows]), threads=1):
                    if isinstance(part, RasterPart):
                        read_from_copy(self._context, part.raster.source)
                    found += [self._run(part, patches, run, records) for run in self._runs(part, patches, rows)]
                file_pool.close_all()
        self._context.files.refuse_if_changed(paths)
        columns = {name: np.concatenate([vars(run)[name] for run in found]) for name in vars(found[0])}
        firsts = np.cumsum([0, *(len(run.rows) for run in found)])
        columns["partial_rows"] += np.repeat(firsts[:-1], [len(run.partial_rows) for run in found])
        if records and not self._context.cache.put_records(pixels_key(key), records):
            columns["record_bytes"][:] = 0
        return as_bytes(Decoded(**columns))

    def _blocks_at_hand(self, part: Part, patches: np.ndarray) -> int:
        """Bytes for the two rows of blocks that a row of patches may lie in."""
        rows, cols = part.block
        width = np.ptp(self._corners[patches, 2]) + self._side + 2 * cols
        needed = (2 * rows + self._side) * width * part.layers * part.dtype.itemsize
        return int(np.clip(2 * needed, GDAL_CACHE_BYTES, _MOST_GDAL_BYTES))

    def _runs(self, part: Part, patches: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Of patches that lie side by side, and so are read as one window."""
        longest = max(_RUN_VALUES // (part.layers * self._side**2), 1)
        for run in np.split(rows, np.flatnonzero(np.diff(self.codes[patches[rows]]) != 1) + 1):
            yield from np.split(run, range(longest, len(run), longest))

    def _run(self, part: Part, patches: np.ndarray, run: np.ndarray, records: list[bytes]) -> Decoded:
        side, layout, count = self._side, self._catalogue.layout, len(run)
        _, top, left = self._corners[patches[run[0]]].tolist()
        strip = part.stored(Window(top, left, side, count * side))
        stored = np.ascontiguousarray(np.moveaxis(strip.reshape(*strip.shape[:3], count, side), 3, 0))
        measures = measure(stored, part.slot)
        moments = np.zeros((count, 3, len(layout.bands)))
        moments[..., part.slot.bands] = measures.moments
        is_full: np.ndarray = np.full(count, part.slot.bands.start < layout.leading_bands)
        partial_rows, maps = np.empty(0, np.int64), np.empty((0, math.ceil(side**2 / 8)), np.uint8)
        if is_full[0] and measures.gaps is not None:
            has_data = np.asarray(~measures.gaps.reshape(count, -1, side**2).all(axis=1))
            is_full = np.asarray(has_data.all(axis=1))
            partial_rows = np.flatnonzero(has_data.any(axis=1) & ~is_full)
            maps = np.packbits(has_data[partial_rows], axis=1)
        kept, sizes = int(self._kept[patches[run]].sum()), np.zeros(count, np.int64)
        if kept:
            records += as_records(stored[:kept], measures.gaps, part)
            sizes[:kept] = [len(record) + CHECKSUM_BYTES for record in records[-kept:]]
        return Decoded(run, measures.digests, moments, is_full, partial_rows, maps, sizes)


def kept_bytes(catalogue: Catalogue, scenes: np.ndarray, side: int) -> np.ndarray:
    """About what a patch of each of these scenes takes in the cache."""
    return np.asarray(catalogue.table.pixel_bytes[scenes] * side**2 * _RECORD_OVERHEAD)


def pixels_key(job_key: str) -> str:
    return digest(job_key, "pixels")


def _keep_freed_memory() -> None:
    """Once glibc has freed a block this large, it reuses smaller ones and does not fault their pages in again."""
    np.empty(31 * 2**20, np.uint8)


def _rectangle(part: Part, side: int, scene_width: int) -> tuple[int, int]:
    """Rows and columns: whole patches, and whole blocks or else so many that few are shared with another job."""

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
