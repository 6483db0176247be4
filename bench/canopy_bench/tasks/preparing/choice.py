"""From candidates to labels: each in the first scene that has data for it, and no chip twice."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd

from canopy_bench.core.digests import scramble
from canopy_bench.core.errors import InputError
from canopy_bench.core.spill import Spill, bucket_of
from canopy_bench.tasks.preparing.context import Context
from canopy_bench.tasks.preparing.kept import KeptScenes
from canopy_bench.tasks.preparing.overlaps import CHECKSUMS, Disagreements
from canopy_bench.tasks.preparing.pixels import HAS_DATA, IN_MASK
from canopy_bench.tasks.preparing.placement import IN_SEVERAL, NUMBER, Placement, codes_of

_SHARD, _ROW = "Shard", "Row in the shard"


class Choice:
    def __init__(
        self, context: Context, placement: Placement, scenes: KeptScenes, examined: Callable[[], Iterator[pd.DataFrame]]
    ) -> None:
        self._scenes, self._chosen = scenes, Spill()
        self._contents, self._sizes = np.zeros(len(scenes), np.uint64), np.zeros(len(scenes), np.int64)
        passed_over = _passed_over(context, placement, scenes, examined()) if placement.in_several else Spill()
        counts = Counter[str]()
        for shard, labels in enumerate(examined()):
            if shard in passed_over:
                labels = labels.drop(passed_over.bucket(shard)[_ROW])
            has_data, usable = labels[HAS_DATA], labels[HAS_DATA] & labels[IN_MASK]
            counts.update(labels=len(labels), with_data=int(has_data.sum()), usable=int(usable.sum()))
            self._add(labels[usable].drop(columns=[NUMBER, IN_SEVERAL, HAS_DATA, IN_MASK, *CHECKSUMS]))
        if not counts["with_data"]:
            raise InputError(
                f"Every label of {context.path} lies on nodata in its first raster. Check that raster's nodata."
            )
        if not counts["usable"]:
            raise InputError(
                f"Every label of {context.path} lies outside its mask, "
                "which is inside where it is neither 0 nor nodata."
            )
        self._is_copy = self._copied_chips()
        self.dropped = Counter(
            nodata=counts["labels"] - counts["with_data"],
            outside_mask=counts["with_data"] - counts["usable"],
            duplicate=int(self._sizes[self._is_copy].sum()),
        )

    def parts(self, columns: Sequence[str] | None = None) -> Iterator[pd.DataFrame]:
        """In the task's order, and in whole patches."""
        for labels in self._chosen.buckets(columns and [*columns, "scene"]):
            if len(kept := labels[~self._is_copy[labels["scene"].to_numpy()]]):
                yield kept

    def _add(self, labels: pd.DataFrame) -> None:
        self._chosen.append(labels)
        index, scene = self._scenes.patches, labels["scene"].to_numpy()
        content = index.digests[index.codes.searchsorted(codes_of(labels, index.side))]
        for values in (labels["row"], labels["col"], labels["label"].to_numpy().view(np.uint64)):
            content = scramble(content ^ np.asarray(values, np.uint64))
        np.add.at(self._contents, scene, content)
        np.add.at(self._sizes, scene, 1)

    def _copied_chips(self) -> np.ndarray:
        """Those with the pixels and labels of an earlier one. Without a CRS, nothing else shows it."""
        table = self._scenes.catalogue.table
        unlocated = np.array([text is None for text in table.crs_texts])[table.crs] & (self._sizes > 0)
        copies = np.zeros(len(unlocated), bool)
        copies[unlocated] = pd.Series(self._contents[unlocated]).duplicated()
        return copies


def _passed_over(context: Context, placement: Placement, scenes: KeptScenes, shards: Iterator[pd.DataFrame]) -> Spill:
    """By shard, all candidates of each label but its best, once it is known that another would do no differently."""
    by_label, passed_over, disagreements = Spill(), Spill(), Disagreements()
    for shard, labels in enumerate(shards):
        several = labels.loc[labels[IN_SEVERAL], [NUMBER, "scene", HAS_DATA, IN_MASK, *CHECKSUMS]]
        several = several.assign(**{_SHARD: shard, _ROW: several.index}).set_index(NUMBER)
        by_label.add(several, bucket_of(several.index.to_numpy(), placement.in_several))
    for candidates in by_label.buckets():
        usable = candidates[HAS_DATA] & candidates[IN_MASK]
        disagreements.add(candidates[usable])
        best_first = candidates.iloc[np.lexsort([candidates["scene"], ~candidates[HAS_DATA], ~usable])]
        others = best_first.loc[best_first.index.duplicated(), [_SHARD, _ROW]]
        passed_over.add(others, others[_SHARD].to_numpy())
    if not context.file.mosaic:
        disagreements.refuse(scenes, context.path)
    return passed_over
