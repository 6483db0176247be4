"""Decoding the labelled patches: one file at a time, in rectangles of its own blocks, so each block is decoded once."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from canopy_bench.core.cache import DECODED_SHARE
from canopy_bench.core.row_file import RowFile
from canopy_bench.io.imagery.parts import Part
from canopy_bench.tasks.patches import codes_of, corners_of, patch_codes, runs_of
from canopy_bench.tasks.preparing.catalogue import Catalogue
from canopy_bench.tasks.preparing.decoder import Decoded, Decoder, Region
from canopy_bench.tasks.preparing.pixel_shards import Shard
from canopy_bench.tasks.preparing.steps import Step, Workspace, key_of, stable_groups

JOB_BYTES = 2**24
_MOST_SCENES_A_JOB = 128
_LONGEST_ALIGNED = 2048
_BLOCKS_ACROSS_IF_UNALIGNED = 4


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
