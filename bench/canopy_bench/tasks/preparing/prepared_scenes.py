"""Scenes that are read from their decoded patches where those were kept, and else from their files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.parts import image_of
from canopy_bench.io.imagery.raster_scene import reopen_scene
from canopy_bench.io.imagery.scene import Grid, Layout, Scene, Window
from canopy_bench.io.imagery.spec import SceneSpec
from canopy_bench.io.rasters.files import bounded_cache
from canopy_bench.tasks.label_shards import read_parquet
from canopy_bench.tasks.patches import codes_of, patch_codes
from canopy_bench.tasks.preparing.catalogue import Catalogue
from canopy_bench.tasks.preparing.decoding import layer_digests
from canopy_bench.tasks.preparing.pixel_shards import Shard, read_patch

PIXEL_TABLE = "pixels.parquet"


class PreparedScenes(Sequence[Scene]):
    """Each scene is made when it is asked for, as there may be a million."""

    def __init__(
        self, catalogue: Catalogue, folder: Path, side: int, shards: list[Shard], codes: np.ndarray, digests: np.ndarray
    ) -> None:
        self.catalogue, self.side, self.codes, self.digests = catalogue, side, codes, digests
        self.folder, self._shards = folder, shards
        table = read_parquet(folder / PIXEL_TABLE)
        self._kept_codes, self._places = codes_of(table, side), table[["shard", "position", "checksum"]].to_numpy()

    def __len__(self) -> int:
        return len(self.catalogue)

    def __getitem__(self, number: int) -> Scene:  # type: ignore[override]
        chosen = range(len(self))[number]
        catalogue, table = self.catalogue, self.catalogue.table
        return PreparedScene(
            table.names[chosen], catalogue.grid(chosen), catalogue.layout, table.years[chosen], chosen, self
        )

    def unmoved(self, number: int) -> Scene:
        """Gives a chip with no CRS as it is without `shift_m`, since its pixels are all that it is known by."""
        scene, catalogue = self[number], self.catalogue
        if scene.grid.crs or catalogue.npz_folder:
            return scene
        if (spec := _without_shifts(catalogue.specs[number])) == catalogue.specs[number]:
            return scene
        return reopen_scene(spec, catalogue.verdicts(number), scene.layout)

    def streamed(self, corners: np.ndarray) -> tuple[int, float]:
        """Counts those of these patches that are not kept, and the bytes that keeping all would take."""
        scene, row, col = corners.T
        are_kept = np.isin(patch_codes(scene, row, col, self.side), self._kept_codes)
        return int((~are_kept).sum()), float(self.catalogue.patch_bytes(scene, self.side).sum())

    def digests_of(self, codes: np.ndarray) -> np.ndarray:
        return np.asarray(self.digests[self.codes.searchsorted(codes)])

    def fill(self, image: np.ndarray, code: int, rows: slice, cols: slice) -> bool:
        """Copies these rows and columns of a kept patch, and tells whether all of it was there, undamaged."""
        first, last = self._kept_codes.searchsorted([code, code + 1])
        for shard, position, checksum in self._places[first:last].tolist():
            if (part := read_patch(self.folder, self._shards[shard], position, checksum)) is None:
                return False
            slot, stored = part
            slot.fill(image, stored[..., rows, cols])
        return bool(last > first)


@dataclass
class PreparedScene:
    name: str
    grid: Grid
    layout: Layout
    year: int | None
    number: int
    scenes: PreparedScenes

    def read(self, window: Window) -> np.ndarray:
        side, image = self.scenes.side, image_of(self.layout, window, ())
        tops = range(max(window.row, 0) // side * side, min(window.bottom, self.grid.height), side)
        lefts = range(max(window.col, 0) // side * side, min(window.right, self.grid.width), side)
        for top, left in product(tops, lefts):
            patch, code = Window(top, left, side, side), patch_codes(self.number, top, left, side)
            if (shared := window.overlap(patch)) is None:
                continue
            rows, cols = shared.relative_to(window).slices
            if not self.scenes.fill(image[..., rows, cols], code, *shared.relative_to(patch).slices):
                if window == patch:
                    return self._checked(window, code)
                return self.scenes.catalogue.opened(self.number).read(window)
        return image

    def slope(self, window: Window) -> np.ndarray | None:
        return self.scenes.catalogue.opened(self.number).slope(window) if self._has_terrain else None

    def terrain(self, window: Window) -> np.ndarray | None:
        return self.scenes.catalogue.opened(self.number).terrain(window) if self._has_terrain else None

    def mask(self, window: Window) -> np.ndarray | None:
        return self.scenes.catalogue.opened(self.number).mask(window) if self._has_terrain else None

    @property
    def _has_terrain(self) -> bool:
        return bool(self.scenes.catalogue.table.terrain[self.number])

    def _checked(self, window: Window, code: int) -> np.ndarray:
        """Reads a patch from the files, which must still hold the pixels that were prepared."""
        with bounded_cache():
            parts = [(part.slot, part.stored(window)) for part in self.scenes.catalogue.opened(self.number).parts]
        digest = sum(int(layer_digests(np.ascontiguousarray(stored)[None], slot)[0]) for slot, stored in parts) % 2**64
        prepared = self.scenes.digests[slice(*self.scenes.codes.searchsorted([code, code + 1]))].tolist()
        if prepared and prepared != [digest]:
            raise InputError(
                f"The imagery of '{self.name}' changed while it was in use, so two versions of it would be mixed. "
                "Run the command again once its files are final."
            )
        return image_of(self.layout, window, parts)


def _without_shifts(spec: SceneSpec) -> SceneSpec:
    series = tuple(tuple(date and replace(date, shift_m=None) for date in dates) for dates in spec.series)
    return replace(spec, series=series, rasters=tuple(replace(raster, shift_m=None) for raster in spec.rasters))
