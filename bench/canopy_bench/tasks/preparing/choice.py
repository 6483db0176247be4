"""From candidates to labels: each in the first scene that has data for it, and no chip twice."""

from collections import Counter
from collections.abc import Iterator, Sequence
from enum import IntEnum
from pathlib import Path

import numpy as np
import pandas as pd

from canopy_bench.core.digests import scramble
from canopy_bench.core.errors import InputError
from canopy_bench.core.records import ARRAYS
from canopy_bench.core.sorting import Sorter
from canopy_bench.tasks.label_shards import read_parquet
from canopy_bench.tasks.patches import codes_of
from canopy_bench.tasks.preparing.decoded_patches import DecodedPatches
from canopy_bench.tasks.preparing.lookups import look_up
from canopy_bench.tasks.preparing.overlaps import CHECKSUMS, Disagreements
from canopy_bench.tasks.preparing.placement import IN_SEVERAL, NUMBER, Placement
from canopy_bench.tasks.preparing.prepared_scenes import PreparedScenes
from canopy_bench.tasks.preparing.steps import Workspace

_PIXEL = ["scene", "row", "col"]


class _Fate(IntEnum):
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
        self._workspace, self._placement, self._scenes = workspace, placement, scenes
        self._fates = np.zeros(placement.first_row[-1], np.uint8)
        self._lookups: list[Path] = []
        self._take_first_scenes(self._examine(decoded))
        if not self._count(_Fate.USED) + self._count(_Fate.OUTSIDE_MASK):
            raise InputError(
                f"Every label of {workspace.path} lies on nodata in its first raster. Check that raster's nodata."
            )
        if not self._count(_Fate.USED):
            raise InputError(
                f"Every label of {workspace.path} lies outside its mask, "
                "which is inside where it is neither 0 nor nodata."
            )
        self._drop_copied_chips()
        reasons = (_Fate.NODATA, _Fate.OUTSIDE_MASK, _Fate.DUPLICATE)
        self.dropped = Counter({fate.name.lower(): self._count(fate) for fate in reasons})

    def parts(self, columns: Sequence[str] | None = None) -> Iterator[pd.DataFrame]:
        """Yields the labels in the task's order, and in whole patches."""
        for shard, labels in enumerate(self._candidates(columns and list({*columns, "scene"}))):
            if columns is None or "slope" in columns:
                labels["slope"] = self._slopes(shard)
            used = labels[self._fates[labels.index] == _Fate.USED]
            if len(used):
                yield used.drop(columns=[NUMBER, IN_SEVERAL], errors="ignore")

    def _candidates(self, columns: Sequence[str] | None) -> Iterator[pd.DataFrame]:
        for shard, first in enumerate(self._placement.first_row[:-1].tolist()):
            candidates = read_parquet(self._placement.file(self._workspace, shard), columns)
            candidates.index += first
            yield candidates

    def _slopes(self, shard: int) -> np.ndarray | float:
        if not self._lookups:
            return np.nan
        with np.load(self._lookups[shard] / ARRAYS) as lookup:
            return np.asarray(lookup["slope"], np.float64)

    def _count(self, fate: _Fate) -> int:
        return int(np.count_nonzero(self._fates == fate))

    def _examine(self, decoded: DecodedPatches) -> Sorter:
        """Gives each candidate its fate, and collects those whose label has others."""
        rivals = Sorter(NUMBER, self._workspace.scratch)
        lookups = look_up(self._workspace, self._placement, self._scenes)
        for labels in self._candidates([*_PIXEL, NUMBER, IN_SEVERAL]):
            if found := next(lookups, None):
                folder, lookup = found
                self._lookups.append(folder)
                self._fates[labels.index[~lookup.in_mask]] = _Fate.OUTSIDE_MASK
                several = labels.loc[labels[IN_SEVERAL], [NUMBER, "scene"]]
                rivals.add(several.assign(**dict(zip(CHECKSUMS, lookup.checksums.T, strict=True))))
            self._fates[labels.index[~decoded.has_data(labels)]] = _Fate.NODATA
        next(lookups, None)  # The jobs' generator must end, or joblib takes them for cancelled.
        return rivals

    def _take_first_scenes(self, rivals: Sorter) -> None:
        """All candidates of a label but its best are passed over, if another would do no differently."""
        disagreements = Disagreements()
        for candidates in rivals.parts():
            fates = self._fates[candidates.index]
            disagreements.add(candidates[fates == _Fate.USED].set_index(NUMBER))
            best_first = candidates.iloc[np.lexsort([candidates["scene"], fates])]
            self._fates[best_first.index[best_first[NUMBER].duplicated()]] = _Fate.PASSED_OVER
        if not self._workspace.file.mosaic:
            disagreements.refuse(self._scenes, self._workspace.path)

    def _drop_copied_chips(self) -> None:
        """A copy has the pixels and labels of an earlier chip. Without a CRS, nothing else shows it."""
        scenes, table = self._scenes, self._scenes.catalogue.table
        if all(table.crs_texts):
            return
        contents, is_labelled = np.zeros(len(scenes), np.uint64), np.zeros(len(scenes), bool)
        for labels in self.parts([*_PIXEL, "label"]):
            content = scenes.digests[scenes.codes.searchsorted(codes_of(labels, scenes.side))]
            for values in (labels["row"], labels["col"], labels["label"].to_numpy().view(np.uint64)):
                content = scramble(content ^ np.asarray(values, np.uint64))
            np.add.at(contents, labels["scene"].to_numpy(), content)
            is_labelled[labels["scene"]] = True
        unlocated = np.array([text is None for text in table.crs_texts])[table.crs] & is_labelled
        is_copy = np.zeros(len(scenes), bool)
        is_copy[unlocated] = pd.Series(contents[unlocated]).duplicated()
        for labels in self.parts(["scene"]):
            self._fates[labels.index[is_copy[labels["scene"]]]] = _Fate.DUPLICATE
