"""A table's rows as the pixels of a scene, and a raster's pixels as rows.

So a table is trained on, stored and predicted as imagery is. Rows that are neighbours in such a scene are strangers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from canopy_bench.core.errors import InputError, did_you_mean
from canopy_bench.core.text import first_few, printable
from canopy_bench.io.imagery.features import Feature, bands_of
from canopy_bench.io.imagery.held import HeldScene
from canopy_bench.io.imagery.scene import Grid, Layout, Scene, Window, crop

SIDE = 32
"""Row number n is the pixel `divmod(n, SIDE)`, so the patches lie one under the other."""


def layout_of(features: Sequence[Feature]) -> Layout:
    bands = tuple(band for feature in features for band in feature.bands)
    return Layout(bands, 1, len(bands), tuple(features))


def packed(features: Sequence[Feature], rows: pa.Table | pa.RecordBatch) -> HeldScene:
    """Gives a scene of whole patches, in which the pixels after the last row are nodata."""
    bands = bands_of(features, rows)
    bands = np.pad(bands, [(0, 0), (0, -len(rows) % SIDE**2)], constant_values=np.nan)
    image = bands.reshape(len(bands), 1, -1, SIDE)
    grid = Grid(image.shape[2], SIDE)
    return HeldScene(image, grid.whole, grid, layout_of(features), name="the table")


@dataclass
class PackedFile(Scene):
    """This is a packed table that stays on disk, as float32 (rows, bands)."""

    name: str
    grid: Grid
    layout: Layout
    path: Path
    year: int | None = None

    def read(self, window: Window) -> np.ndarray:
        shape = (self.grid.height, SIDE, 1, len(self.layout.bands))
        return crop(np.memmap(self.path, np.float32, "r", shape=shape).transpose(3, 2, 0, 1), window)


class NamedBands(Scene):
    """This gives a model of a table the bands of a scene that have its predictors' names."""

    def __init__(self, source: Scene, features: Sequence[Feature]) -> None:
        self._source, self.layout = source, layout_of(features)
        self.name, self.grid, self.year = source.name, source.grid, source.year
        if source.layout.dates > 1:
            raise InputError("A model of a table takes one date. List the predictors under `rasters`, not `series`.")
        self._bands = {feature.name: _band_of(feature, source) for feature in features}

    def columns(self, window: Window) -> dict[str, pa.Array]:
        image = self._source.read(window)
        return {name: pa.array(image[band].ravel()) for name, band in self._bands.items()}

    def read(self, window: Window) -> np.ndarray:
        columns, features = self.columns(window), self.layout.features
        bands = bands_of(features, columns)
        gaps, never_missing = np.isnan(bands), [not each.has_gaps for each in features for _ in each.bands]
        # A gap that training never had is a cloud or the imagery's edge, as is a gap in every predictor.
        bands[:, gaps[never_missing].any(axis=0) | (gaps.sum(axis=0) == len(features))] = np.nan
        return bands.reshape(-1, 1, window.height, window.width)

    def slope(self, window: Window) -> np.ndarray | None:
        return self._source.slope(window)

    def mask(self, window: Window) -> np.ndarray | None:
        return self._source.mask(window)


def _band_of(feature: Feature, scene: Scene) -> int:
    names, name = [band.strip().lower() for band in scene.layout.bands], printable(feature.name)
    if feature.categories:
        raise InputError(
            f"The predictor '{name}' is text, which no raster holds. Train on a column of 0 and 1 for each of its "
            "categories, or predict a table."
        )
    if (count := names.count(feature.name)) != 1:
        raise InputError(
            f"The imagery has {count or 'no'} bands named '{name}', and the model needs one."
            f"{'' if count else did_you_mean(feature.name, names)} Its bands are: {printable(first_few(names, 30))}. "
            "Name them with `rio edit-info --description`."
        )
    return names.index(feature.name)
