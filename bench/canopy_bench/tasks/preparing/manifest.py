"""The last stage: each label gets its patch, block and id, and is written to the shard that runs read it from."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from canopy_bench.core.bundles import as_bytes, from_bytes
from canopy_bench.core.digests import digest
from canopy_bench.core.shelves import insist
from canopy_bench.tasks.blocks import POSITION, Site
from canopy_bench.tasks.label_ids import LabelIds
from canopy_bench.tasks.label_shards import LabelIndex, Shelved, write_shards
from canopy_bench.tasks.preparing.choice import Choice
from canopy_bench.tasks.preparing.context import Context
from canopy_bench.tasks.preparing.kept import KeptScenes
from canopy_bench.tasks.preparing.pixels import PatchTotals
from canopy_bench.tasks.preparing.placement import Placement, codes_of
from canopy_bench.tasks.settings import SplitSettings


@dataclass(frozen=True)
class Manifest(LabelIndex):
    codes: np.ndarray
    """Of the patches that hold labels."""
    block_pixels: int
    block_m: float
    dropped: dict[str, int]
    notes: list[str]
    reduction: str | None


@dataclass(frozen=True)
class _Moments:
    values: np.ndarray


@dataclass(frozen=True)
class ShelvedMoments:
    manifest: Manifest
    shelved: Shelved

    def __iter__(self) -> Iterator[np.ndarray]:
        for shard in range(len(self.manifest.first_patch) - 1):
            yield from_bytes(_Moments, self.shelved.get(digest(self.manifest.key, "moments", shard))).values


def write_manifest(
    context: Context,
    key: str,
    split: SplitSettings,
    placement: Placement,
    scenes: KeptScenes,
    totals: PatchTotals,
    choice: Choice,
) -> Manifest:
    catalogue, side, columns = scenes.catalogue, scenes.patches.side, _Columns(choice, scenes)
    site = Site(catalogue.grids, catalogue.same_chip, lambda: choice.parts(POSITION))
    squares, codes = site.squares(split), list[np.ndarray]()

    def shards() -> Iterator[pd.DataFrame]:
        first_label = first_patch = 0
        for labels in choice.parts():
            labelled, patch = np.unique(codes_of(labels, side), return_inverse=True)
            places, moments = site.places(labels), _Moments(totals.moments(labelled))
            insist(context.shelf.put(digest(key, "moments", len(codes)), as_bytes(moments)))
            codes.append(labelled)
            labels = labels.assign(patch=first_patch + patch, block=squares.numbers(labels))
            yield columns.finished(labels.assign(east_m=places.east_apart(), north_m=places.north), first_label)
            first_label, first_patch = first_label + len(labels), first_patch + len(labelled)

    index = write_shards(shards(), context.shelf, key)
    return Manifest(
        **vars(index),
        codes=np.concatenate(codes),
        block_pixels=squares.pixels,
        block_m=squares.metres,
        dropped=dict(Counter(placement.dropped) + choice.dropped),
        notes=placement.notes,
        reduction=placement.reduction,
    )


class _Columns:
    """What must be known of all labels before any is finished."""

    def __init__(self, choice: Choice, scenes: KeptScenes) -> None:
        self._ids = LabelIds(choice.parts(), scenes)
        self._are_named, self._empty = True, {"slope", "lon", "lat"}
        tracks = []
        for labels in choice.parts(["shot_number", "track", *self._empty]):
            self._are_named &= "shot_number" in labels and bool(labels["shot_number"].all())
            self._empty = {name for name in self._empty if name in labels and labels[name].isna().all()}
            tracks.append(_encoded(labels["track"].dropna().unique()))
        self._tracks = np.unique(np.concatenate(tracks))

    def finished(self, labels: pd.DataFrame, first: int) -> pd.DataFrame:
        within, names = pd.factorize(labels["track"])
        track = np.append(self._tracks.searchsorted(_encoded(names)), -1)[within]
        unused = [*self._empty, *([] if self._are_named else ["shot_number"])]
        return labels.assign(track=track, label_id=self._ids.of(labels, first)).drop(columns=unused, errors="ignore")


def _encoded(names: pd.Index) -> np.ndarray:
    return np.array([name.encode() for name in names], np.bytes_)
