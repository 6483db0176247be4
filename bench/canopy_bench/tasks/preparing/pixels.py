"""What the imagery, the DEM and the mask say at each candidate's pixel."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from canopy_bench.core.bundles import as_bytes, from_bytes
from canopy_bench.core.crew import Job
from canopy_bench.core.digests import scramble
from canopy_bench.core.row_file import RowFile
from canopy_bench.io.imagery.scene import Window
from canopy_bench.tasks.patches import corners_of, runs_of
from canopy_bench.tasks.preparing.context import Context, key_of
from canopy_bench.tasks.preparing.decoding import Decoded, DecodingJob
from canopy_bench.tasks.preparing.kept import KeptScenes
from canopy_bench.tasks.preparing.overlaps import CHECKSUMS
from canopy_bench.tasks.preparing.placement import IN_SEVERAL, Placement, codes_of

HAS_DATA, IN_MASK = "Has data", "Is in the mask"
_MAP_BYTES_AT_ONCE = 2**24


@dataclass(frozen=True)
class _Ground:
    in_mask: np.ndarray
    slope: np.ndarray
    """NaN without a DEM."""
    checksums: np.ndarray
    """(rows in several scenes, 2): of the first input's values and of the others'."""


def ground_jobs(context: Context, placement: Placement, scenes: KeptScenes) -> list[Job]:
    """One a shard, or none if there is nothing to look up."""
    catalogue, index, jobs = scenes.catalogue, scenes.patches, []
    if not placement.in_several and not catalogue.table.terrain.any():
        return []
    for shard, codes in enumerate(np.split(placement.codes, placement.first_patch[1:-1])):
        numbers = np.unique(corners_of(codes, index.side)[:, 0])
        imagery = index.digests[index.codes.searchsorted(codes)] if placement.in_several else None
        key = key_of("ground", placement.shards[shard], index.side, catalogue.table.terrain[numbers], imagery)
        paths = [path for number in numbers.tolist() for path in catalogue.paths(number)]
        jobs.append(context.reading(paths, key, partial(_ground, context, placement, scenes, shard)))
    return jobs


def _ground(context: Context, placement: Placement, scenes: KeptScenes, shard: int) -> bytes:
    labels, side = placement.candidates(context, shard), scenes.patches.side
    codes, several = codes_of(labels, side), labels[IN_SEVERAL].to_numpy()
    in_mask, slope, checksums = np.ones(len(labels), bool), np.full(len(labels), np.nan, np.float32), [np.empty((0, 2))]
    scene, row, col = labels[["scene", "row", "col"]].to_numpy().T
    for rows in runs_of(codes):
        source, down, across = scenes[int(scene[rows[0]])], row[rows] % side, col[rows] % side
        window = Window(int(row[rows[0]] - down[0]), int(col[rows[0]] - across[0]), side, side)
        if (mask := source.mask(window)) is not None:
            in_mask[rows] = mask[down, across]
        if (slopes := source.slope(window)) is not None:
            slope[rows] = slopes[down, across]
        if (shared := several[rows]).any():
            inputs = np.split(source.read(window)[..., down[shared], across[shared]], [source.layout.leading_bands])
            checksums.append(np.column_stack([_checksums(values) for values in inputs]))
    return as_bytes(_Ground(in_mask, slope, np.concatenate(checksums)))


def _checksums(values: np.ndarray) -> np.ndarray:
    """Of (bands, dates, pixels). Uneven weights tell exchanged bands and dates apart."""
    bands, dates, pixels = values.shape
    weights = 1 + scramble(np.arange(bands * dates)) / 2**64
    return np.asarray(np.nansum(weights[:, None] * values.reshape(bands * dates, pixels), axis=0))


class PatchTotals:
    """The sums over all parts of each patch: its moments, and which of its pixels have data."""

    def __init__(self, scenes: KeptScenes, jobs: Sequence[DecodingJob], results: Iterable[bytes]) -> None:
        self._index = scenes.patches
        count, self._map_bytes = len(self._index.codes), math.ceil(self._index.side**2 / 8)
        self._rows, self._is_full = RowFile(count), np.zeros(count, bool)
        for job, stored in zip(jobs, results, strict=True):
            decoded = from_bytes(Decoded, stored)
            patches = job.patches[decoded.rows]
            self._is_full[patches[decoded.is_full]] = True
            self._combine("moments", np.add, patches, decoded.moments)
            partly = patches[decoded.partial_rows]
            lacking = ~self._is_full[partly]
            self._combine("maps", np.bitwise_or, partly[lacking], decoded.partial_maps[lacking])

    def moments(self, codes: np.ndarray) -> np.ndarray:
        return self._rows.read("moments", self._index.codes.searchsorted(codes))["values"]

    def has_data(self, labels: pd.DataFrame) -> np.ndarray:
        """For labels in the task's order."""
        side = self._index.side
        patch = self._index.codes.searchsorted(codes_of(labels, side))
        found, pixel = self._is_full[patch], labels["row"].to_numpy() % side * side + labels["col"].to_numpy() % side
        doubtful = np.unique(patch[~found]) if "maps" in self._rows else patch[:0]
        for patches in np.array_split(doubtful, len(doubtful) * self._map_bytes // _MAP_BYTES_AT_ONCE + 1):
            if len(rows := np.flatnonzero(np.isin(patch, patches))):
                maps = self._rows.read("maps", patches)["values"]
                found[rows] = maps[patches.searchsorted(patch[rows]), pixel[rows] // 8] >> (7 - pixel[rows] % 8) & 1
        return np.asarray(found)

    def _combine(self, table: str, operation: np.ufunc, patches: np.ndarray, values: np.ndarray) -> None:
        if not len(patches):
            return
        order = np.argsort(patches, kind="stable")
        numbers, starts = np.unique(patches[order], return_index=True)
        combined = operation.reduceat(values[order], starts)
        if table in self._rows:
            combined = operation(combined, self._rows.read(table, numbers)["values"])
        self._rows.write(table, numbers, {"values": combined})


def examined(
    context: Context, placement: Placement, totals: PatchTotals, ground: Sequence[Job]
) -> Iterator[pd.DataFrame]:
    """Each shard of candidates, with `HAS_DATA`, `IN_MASK`, `slope` and `CHECKSUMS`."""
    results = context.crew.results("Slope, mask and overlaps", ground)
    for shard in range(len(placement.shards)):
        labels = placement.candidates(context, shard)
        labels[HAS_DATA], checksums = totals.has_data(labels), np.zeros((len(labels), 2))
        if ground:
            found = from_bytes(_Ground, next(results))
            checksums[labels[IN_SEVERAL].to_numpy()] = found.checksums
            labels = labels.assign(slope=found.slope.astype(np.float64), **{IN_MASK: found.in_mask})
        else:
            labels = labels.assign(slope=np.nan, **{IN_MASK: True})
        yield labels.assign(**dict(zip(CHECKSUMS, checksums.T, strict=True)))
