"""Scenes that are read from their decoded patches where those were kept, and else from their files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, overload

import numpy as np

from canopy_bench.core.bundles import from_bytes
from canopy_bench.core.cache import Cache
from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.parts import Slot, image_of
from canopy_bench.io.imagery.scene import Grid, Layout, Scene, Window
from canopy_bench.io.rasters.files import bounded_cache
from canopy_bench.tasks.patches import patch_codes
from canopy_bench.tasks.preparing.catalogue import Catalogue
from canopy_bench.tasks.preparing.decoding import Decoded, DecodingJob, kept_bytes, pixels_key
from canopy_bench.tasks.preparing.records import from_record, layer_digests

_Parts = list[tuple[Slot, np.ndarray]]


@dataclass(frozen=True)
class PatchIndex:
    side: int
    codes: np.ndarray
    digests: np.ndarray
    first_record: np.ndarray
    """Of each patch, and then the number of records."""
    records: np.ndarray
    """(records, 3): entry, start and stop."""
    entries: list[str]

    @classmethod
    def of(cls, side: int, codes: np.ndarray, jobs: Sequence[DecodingJob], results: Iterable[bytes]) -> "PatchIndex":
        digests, lacking = np.zeros(len(codes), np.uint64), np.zeros(len(codes), bool)
        records, entries = [np.empty((0, 4), np.int64)], list[str]()
        for job, stored in zip(jobs, results, strict=True):
            decoded = from_bytes(Decoded, stored)
            patches, sizes = job.patches[decoded.rows], decoded.record_bytes
            np.add.at(digests, patches, decoded.digests)
            lacking[patches[sizes == 0]] = True
            if sizes.any():
                stops = np.cumsum(sizes)
                records.append(np.column_stack([patches, np.full(len(sizes), len(entries)), stops - sizes, stops]))
                entries.append(pixels_key(job.job.key))
        table = np.concatenate(records)
        table = table[~lacking[table[:, 0]]]
        table = table[np.argsort(table[:, 0], kind="stable")]
        return cls(side, codes, digests, table[:, 0].searchsorted(np.arange(len(codes) + 1)), table[:, 1:], entries)

    def place(self, code: int) -> int | None:
        place = int(self.codes.searchsorted(code))
        return place if place < len(self.codes) and self.codes[place] == code else None


@dataclass(frozen=True)
class KeptScenes(Sequence[Scene]):
    """Each is made when it is asked for, as there may be a million."""

    catalogue: Catalogue
    patches: PatchIndex
    cache: Cache

    def __len__(self) -> int:
        return len(self.catalogue)

    @overload
    def __getitem__(self, number: int) -> Scene: ...
    @overload
    def __getitem__(self, number: slice) -> Sequence[Scene]: ...
    def __getitem__(self, number: Any) -> Any:
        if isinstance(chosen := range(len(self))[number], range):
            return [self[each] for each in chosen]
        catalogue, table = self.catalogue, self.catalogue.table
        return KeptScene(
            table.names[chosen], catalogue.grid(chosen), catalogue.layout, table.years[chosen], chosen, self
        )

    def streamed(self, corners: np.ndarray) -> tuple[int, float]:
        """How many of these patches are not kept, and the bytes that keeping all would take."""
        index, (scene, row, col) = self.patches, corners.T
        records = np.diff(index.first_record)[index.codes.searchsorted(patch_codes(scene, row, col, index.side))]
        return int((records == 0).sum()), float(kept_bytes(self.catalogue, scene, index.side).sum())

    def kept(self, place: int | None) -> _Parts | None:
        """None unless all of the patch is in the cache, undamaged."""
        if place is None:
            return None
        index, parts = self.patches, []
        for entry, start, stop in index.records[index.first_record[place] : index.first_record[place + 1]].tolist():
            if (record := self.cache.record(index.entries[entry], start, stop)) is None:
                return None
            parts.append(from_record(record, index.side))
        return parts or None


@dataclass
class KeptScene:
    name: str
    grid: Grid
    layout: Layout
    year: int | None
    number: int
    scenes: KeptScenes

    def read(self, window: Window) -> np.ndarray:
        side = self.scenes.patches.side
        if window[2:] == (side, side) and window.row % side == window.col % side == 0 and min(window) >= 0:
            place = self._place(window.row, window.col)
            return image_of(self.layout, window, self.scenes.kept(place) or self._checked(window, place))
        image = image_of(self.layout, window, ())
        for top, left in self._corners(window):
            if (parts := self.scenes.kept(self._place(top, left))) is None:
                return self.scenes.catalogue.opened(self.number).read(window)
            rows, in_rows = _shared(window.row, window.height, top, side)
            cols, in_cols = _shared(window.col, window.width, left, side)
            for slot, stored in parts:
                slot.fill(image[..., rows, cols], stored[..., in_rows, in_cols])
        return image

    def slope(self, window: Window) -> np.ndarray | None:
        return self.scenes.catalogue.opened(self.number).slope(window) if self._has_terrain else None

    def mask(self, window: Window) -> np.ndarray | None:
        return self.scenes.catalogue.opened(self.number).mask(window) if self._has_terrain else None

    @property
    def _has_terrain(self) -> bool:
        return bool(self.scenes.catalogue.table.terrain[self.number])

    def _place(self, row: int, col: int) -> int | None:
        return self.scenes.patches.place(patch_codes(self.number, row, col, self.scenes.patches.side))

    def _corners(self, window: Window) -> Iterator[tuple[int, int]]:
        side = self.scenes.patches.side
        tops = range(max(window.row, 0) // side * side, min(window.row + window.height, self.grid.height), side)
        lefts = range(max(window.col, 0) // side * side, min(window.col + window.width, self.grid.width), side)
        return product(tops, lefts) if min(window.row + window.height, window.col + window.width) > 0 else iter(())

    def _checked(self, window: Window, place: int | None) -> _Parts:
        """From the files, which must still hold the pixels that were prepared."""
        with bounded_cache():
            parts = [(part.slot, part.stored(window)) for part in self.scenes.catalogue.opened(self.number).parts]
        digest = sum(int(layer_digests(np.ascontiguousarray(stored)[None], slot)[0]) for slot, stored in parts) % 2**64
        if place is not None and digest != self.scenes.patches.digests[place]:
            raise InputError(
                f"The imagery of '{self.name}' changed while it was in use, so two versions of it would be mixed. "
                "Run the command again once its files are final."
            )
        return parts


def _shared(start: int, length: int, corner: int, side: int) -> tuple[slice, slice]:
    """What a window and a patch share along one axis, as counted in each."""
    first, last = max(start, corner), min(start + length, corner + side)
    return slice(first - start, last - start), slice(first - corner, last - corner)
