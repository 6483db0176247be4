"""What the DEM, the mask and overlapping scenes say at each candidate's pixel."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from canopy_bench.core.digests import scramble
from canopy_bench.io.imagery.scene import Window
from canopy_bench.tasks.label_shards import read_parquet
from canopy_bench.tasks.patches import codes_of, corners_of, runs_of
from canopy_bench.tasks.preparing.placement import IN_SEVERAL, Placement
from canopy_bench.tasks.preparing.prepared_scenes import PreparedScenes
from canopy_bench.tasks.preparing.steps import Step, Workspace, key_of


@dataclass(frozen=True)
class Lookup:
    in_mask: np.ndarray
    slope: np.ndarray
    """NaN without a DEM."""
    checksums: np.ndarray
    """(rows in several scenes, 2): of the first input's values and of the others'."""


def look_up(workspace: Workspace, placement: Placement, scenes: PreparedScenes) -> Iterator[tuple[Path, Lookup]]:
    """Yields a folder and its record for each shard of candidates, or nothing if there is nothing to look up."""
    catalogue, steps = scenes.catalogue, []
    if not placement.in_several and not catalogue.table.terrain.any():
        return
    for shard, codes in enumerate(np.split(placement.codes, placement.first_patch[1:-1])):
        numbers = np.unique(corners_of(codes, scenes.side)[:, 0])
        imagery = scenes.digests[scenes.codes.searchsorted(codes)] if placement.in_several else None
        key = key_of(placement.shards[shard], scenes.side, catalogue.table.terrain[numbers], imagery)
        reads = workspace.files.only(path for number in numbers.tolist() for path in catalogue.paths(number))
        steps.append(Step(f"lookups/{key}", reads, (placement.file(workspace, shard),)))
    found = workspace.run("Slope, mask and overlaps", Lookup, partial(_look_up, scenes), steps)
    yield from zip((workspace.folder / step.name for step in steps), found, strict=True)


def _look_up(scenes: PreparedScenes, _: Path, candidates: Path) -> Lookup:
    labels, side = read_parquet(candidates, ["scene", "row", "col", IN_SEVERAL]), scenes.side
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
    return Lookup(in_mask, slope, np.concatenate(checksums))


def _checksums(values: np.ndarray) -> np.ndarray:
    """`values` is (bands, dates, pixels). Uneven weights tell exchanged bands and dates apart."""
    bands, dates, pixels = values.shape
    weights = 1 + scramble(np.arange(bands * dates)) / 2**64
    return np.asarray(np.nansum(weights[:, None] * values.reshape(bands * dates, pixels), axis=0))
