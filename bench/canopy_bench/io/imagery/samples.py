"""A few pixels from all over a raster, at a cost that does not grow with the file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from canopy_bench.io.imagery.scene import Window
from canopy_bench.io.rasters.source import Raster, Source

_READ_WHOLE_UP_TO = 2**21  # values
_PIECES, _PIECE_SIDE = 5, 32  # a larger file is read in 5 x 5 windows, which reach its edges
_FEW_VALUES = 32


@dataclass
class Sample:
    raster: Raster
    stored: np.ndarray
    """(bands, rows, columns), with NaN for what is known to be no value."""

    @classmethod
    def of(cls, raster: Raster, side: int) -> "Sample":
        grids = [source.grid for source in raster]
        is_large = any(len(each.bands) * each.grid.height * each.grid.width > _READ_WHOLE_UP_TO for each in raster)
        rows = min(side, *(grid.height for grid in grids))
        cols = min(side, *(grid.width for grid in grids))
        return cls(raster, np.concatenate([_lattice(source, rows, cols, is_large) for source in raster]))

    @property
    def source(self) -> Source:
        return self.raster[0]

    def physical(self) -> np.ndarray:
        """Returns (bands, pixels), after scale and offset."""
        parts = np.split(self.stored, np.cumsum([len(source.bands) for source in self.raster])[:-1])
        values = np.concatenate([source.scaled(part) for source, part in zip(self.raster, parts, strict=True)])
        return values.reshape(len(values), -1)


Sampler = Callable[[Sequence[Raster], int], list[Sample]]


def samples_of(rasters: Sequence[Raster], side: int) -> list[Sample]:
    return [Sample.of(raster, side) for raster in rasters]


def is_measured(values: np.ndarray) -> bool:
    """Returns whether the values are measurements, rather than a mask or classes."""
    return len(np.unique(values[np.isfinite(values)])) > _FEW_VALUES


def _lattice(source: Source, rows: int, cols: int, is_large: bool) -> np.ndarray:
    def piece(down: np.ndarray, across: np.ndarray) -> np.ndarray:
        window = Window(down[0], across[0], np.ptp(down) + 1, np.ptp(across) + 1)
        return source.read_declared(window, np.ix_(down - down[0], across - across[0]))

    all_across = _runs(source.grid.width, cols, is_large)
    all_down = _runs(source.grid.height, rows, is_large)
    if is_large and source.block[0] < _PIECE_SIDE // 4:
        # Strips: the rows between those of the lattice need no decoding.
        all_down, all_across = list(np.concatenate(all_down)[:, None]), [np.concatenate(all_across)]
    return np.block([[piece(down, across) for across in all_across] for down in all_down])


def _runs(length: int, count: int, is_large: bool) -> list[np.ndarray]:
    """Returns about `count` pixels along an axis, in runs that are each read at once."""
    if not is_large or count < _PIECES:
        return [np.linspace(0, length - 1, count).astype(int)]
    span = min(_PIECE_SIDE, length // _PIECES)
    steps = np.linspace(0, span - 1, count // _PIECES).astype(int)
    return [start + steps for start in np.linspace(0, length - span, _PIECES).astype(int)]
