"""From candidates to labels: each in the first scene that has data for it, and no chip twice."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from canopy_bench.core.digests import row_hashes, splitmix64
from canopy_bench.core.errors import InputError
from canopy_bench.core.records import ARRAYS
from canopy_bench.core.sorting import Sorter
from canopy_bench.io.imagery.scene import Window
from canopy_bench.tasks.label_shards import read_parquet
from canopy_bench.tasks.patches import codes_of, corners_of, runs_of
from canopy_bench.tasks.preparing.decoding import DecodedPatches
from canopy_bench.tasks.preparing.placement import IN_SEVERAL, MOSAIC_ADVICE, NUMBER, CandidateFile, Placement
from canopy_bench.tasks.preparing.prepared_scenes import PreparedScenes
from canopy_bench.tasks.preparing.steps import Step, Workspace, key_of

_PIXEL = ["scene", "row", "col"]
_CHECKSUMS = ["Leading input", "Other inputs"]


@dataclass(frozen=True)
class _Lookup:
    """What the mask, the DEM and the imagery hold at the pixels of some candidates."""

    in_mask: np.ndarray
    slope: np.ndarray
    """NaN without a DEM."""
    checksums: np.ndarray
    """(rows in several scenes, 2): of the first input's values and of the others'."""


class _Status(IntEnum):
    """Of a label's candidates, the one with the lowest is taken."""

    USED = 0
    OUTSIDE_MASK = 1
    NODATA = 2
    PASSED_OVER = 3
    DUPLICATE = 4


class Choice:
    """The candidates stay in their files, and memory holds one byte for each."""

    def __init__(
        self, workspace: Workspace, placement: Placement, scenes: PreparedScenes, decoded: DecodedPatches
    ) -> None:
        self._workspace, self._files, self._scenes = workspace, placement.files, scenes
        self._statuses = np.zeros(placement.rows, np.uint8)
        self._lookups: dict[Path, Path] = {}
        for file in self._files:
            pixels = _read(file, _PIXEL)
            self._statuses[pixels.index[~decoded.has_data(pixels)]] = _Status.NODATA
        if placement.has_overlaps or scenes.catalogue.table.terrain.any():
            self._take_first_scenes(self._look_up(placement.has_overlaps))
        if not self._count(_Status.USED) + self._count(_Status.OUTSIDE_MASK):
            raise InputError(
                f"Every label of {workspace.path} lies on nodata in its first raster. Check that raster's nodata."
            )
        if not self._count(_Status.USED):
            raise InputError(
                f"Every label of {workspace.path} lies outside its mask, "
                "which is inside where it is neither 0 nor nodata."
            )
        self._drop_copied_chips()
        reasons = (_Status.NODATA, _Status.OUTSIDE_MASK, _Status.DUPLICATE)
        self.dropped = placement.findings.dropped + Counter({each.name.lower(): self._count(each) for each in reasons})
        self.count = self._count(_Status.USED)

    def parts(self, columns: Sequence[str] | None = None) -> Iterator[pd.DataFrame]:
        """Yields the labels in the task's order, and in whole patches."""
        for file in self._files:
            labels = _read(file, columns)
            if columns is None or "slope" in columns:
                labels["slope"] = self._slopes(file)
            used = labels[self._statuses[labels.index] == _Status.USED]
            if len(used):
                yield used.drop(columns=[NUMBER, IN_SEVERAL], errors="ignore")

    def _slopes(self, file: CandidateFile) -> np.ndarray | float:
        if not self._lookups:
            return np.nan
        with np.load(self._lookups[file.path] / ARRAYS) as lookup:
            return np.asarray(lookup["slope"], np.float64)

    def _count(self, status: _Status) -> int:
        return int(np.count_nonzero(self._statuses == status))

    def _look_up(self, has_overlaps: bool) -> Sorter:
        """Marks the candidates outside the mask, and collects those whose label has others."""
        workspace, alternatives = self._workspace, Sorter(NUMBER, self._workspace.scratch)
        steps = [_lookup_step(workspace, self._scenes, file, has_overlaps) for file in self._files]
        lookups = workspace.run("Slope, mask and overlaps", _Lookup, partial(_lookup_of, self._scenes), steps)
        for file, step, lookup in zip(self._files, steps, lookups, strict=True):
            self._lookups[file.path] = workspace.folder / step.name
            candidates = _read(file, [NUMBER, "scene", IN_SEVERAL])
            has_data = self._statuses[candidates.index] != _Status.NODATA
            self._statuses[candidates.index[has_data & ~lookup.in_mask]] = _Status.OUTSIDE_MASK
            several = candidates.loc[candidates[IN_SEVERAL], [NUMBER, "scene"]]
            alternatives.add(several.assign(**dict(zip(_CHECKSUMS, lookup.checksums.T, strict=True))))
        return alternatives

    def _take_first_scenes(self, alternatives: Sorter) -> None:
        """Passes over all candidates of a label but its best. Unless they are a mosaic, their pixels must agree."""
        compared = []
        for candidates in alternatives.parts():
            statuses = self._statuses[candidates.index]
            compared.append(_compare_scenes(candidates[statuses == _Status.USED]))
            best_first = candidates.iloc[np.lexsort([candidates["scene"], statuses])]
            self._statuses[best_first.index[best_first[NUMBER].duplicated()]] = _Status.PASSED_OVER
        if compared and not self._workspace.file.mosaic:
            _refuse_disagreement(pd.concat(compared), self._scenes, self._workspace.path)

    def _drop_copied_chips(self) -> None:
        """A copy has the pixels and labels of an earlier chip. Without a CRS, nothing else shows it."""
        scenes, table = self._scenes, self._scenes.catalogue.table
        if all(table.crs_texts):
            return
        contents, is_labelled = np.zeros(len(scenes), np.uint64), np.zeros(len(scenes), bool)
        for labels in self.parts([*_PIXEL, "label"]):
            scene, row, col = labels[_PIXEL].to_numpy().T
            pixels, values = scenes.digests_of(codes_of(labels, scenes.side)), labels["label"].to_numpy()
            np.add.at(contents, scene, row_hashes(pixels, row, col, values.view(np.uint64)))
            is_labelled[scene] = True
        unlocated = np.array([text is None for text in table.crs_texts])[table.crs] & is_labelled
        is_copy = np.zeros(len(scenes), bool)
        is_copy[unlocated] = pd.Series(contents[unlocated]).duplicated()
        for labels in self.parts(["scene"]):
            self._statuses[labels.index[is_copy[labels["scene"]]]] = _Status.DUPLICATE


def _read(file: CandidateFile, columns: Sequence[str] | None) -> pd.DataFrame:
    candidates = read_parquet(file.path, columns)
    candidates.index += file.first_row
    return candidates


def _lookup_step(workspace: Workspace, scenes: PreparedScenes, file: CandidateFile, has_overlaps: bool) -> Step:
    catalogue, numbers = scenes.catalogue, np.unique(corners_of(file.codes, scenes.side)[:, 0])
    imagery = scenes.digests_of(file.codes) if has_overlaps else None
    key = key_of(file.digest, scenes.side, catalogue.table.terrain[numbers], imagery)
    reads = workspace.files.only(path for number in numbers.tolist() for path in catalogue.paths(number))
    return Step(f"lookups/{key}", reads, (file.path,))


def _lookup_of(scenes: PreparedScenes, _: Path, candidates: Path) -> _Lookup:
    labels, side = read_parquet(candidates, [*_PIXEL, IN_SEVERAL]), scenes.side
    codes, several = codes_of(labels, side), labels[IN_SEVERAL].to_numpy()
    in_mask, slope, checksums = np.ones(len(labels), bool), np.full(len(labels), np.nan, np.float32), [np.empty((0, 2))]
    scene, row, col = labels[_PIXEL].to_numpy().T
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
    return _Lookup(in_mask, slope, np.concatenate(checksums))


def _checksums(values: np.ndarray) -> np.ndarray:
    """`values` is (bands, dates, pixels). Uneven weights tell exchanged bands and dates apart."""
    bands, dates, pixels = values.shape
    weights = 1 + splitmix64(np.arange(bands * dates)) / 2**64
    return np.asarray(np.nansum(weights[:, None] * values.reshape(bands * dates, pixels), axis=0))


def _compare_scenes(candidates: pd.DataFrame) -> pd.DataFrame:
    """Counts the labels that each pair of scenes shares, and those at which the `leading` and `other` inputs differ."""
    columns = ["scene", *_CHECKSUMS]
    is_later = candidates[NUMBER].duplicated()
    first, later = candidates.groupby(NUMBER)[columns].transform("first")[is_later], candidates[is_later]
    leading, other = ~np.isclose(later[_CHECKSUMS], first[_CHECKSUMS], rtol=1e-6, atol=0).T
    pairs = pd.DataFrame({"first": first["scene"], "later": later["scene"], "leading": leading, "other": other})
    return pairs.assign(shared=1).groupby(["first", "later"]).sum()


def _refuse_disagreement(compared: pd.DataFrame, scenes: PreparedScenes, path: Path) -> None:
    """Inputs after the first may have been resampled, so that at a tile's edge a few pixels differ anyway."""
    pairs = compared.groupby(["first", "later"]).sum()
    clashes = pairs[(pairs["leading"] > 0) | (pairs["other"] > pairs["shared"] / 2)]
    if clashes.empty:
        return
    one, other = (scenes[number] for number in clashes.index[0])
    remedy = "If they are dates of one year, make them one `series`."
    if one.year is None or other.year is None:
        remedy = "If they show different years, give each its `year` under [[imagery]], and each label meets its own."
    raise InputError(
        f"{path}: the scenes '{one.name}' and '{other.name}' both hold {clashes['shared'].iloc[0]:,} labels, with "
        f"different pixels, and nothing says which a label should meet. {remedy} {MOSAIC_ADVICE}"
    )
