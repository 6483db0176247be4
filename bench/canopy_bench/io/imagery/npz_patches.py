"""The paper's data layout: metadata.csv, and one samples/TILE/TILE_ID.npz a sample."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy
from numpy.lib.npyio import NpzFile

from canopy_bench.core.errors import InputError
from canopy_bench.io.files import Stamp, reporting
from canopy_bench.io.imagery.parts import Slot, image_of
from canopy_bench.io.imagery.scene import Grid, Layout, Scene, Window, crop
from canopy_bench.io.tables import open_table
from canopy_bench.io.values.fills import IMAGERY_FILLS, drop_fills, is_fill

_OPTICAL, _RADAR, _LABELS = "sentinel2_data", "sentinel1_data", "gedi_data"
_MONTHS, _OPTICAL_BANDS, _RADAR_BANDS = 12, 12, 4
_OPTICAL_CEILINGS = (1000, *[1800] * 4, 4000, *[6000] * 4, 4000, 4000)
_RADAR_FLOOR_DB, _RADAR_SPAN_DB = -50, 51
_MISSING_RADAR_DB = 0  # as the authors feed it

# The files do not name their bands, so these are the names that rasters without descriptions get.
LAYOUT = Layout(
    bands=tuple(f"band {index + 1}" for index in range(_OPTICAL_BANDS + _RADAR_BANDS)),
    dates=_MONTHS,
    leading_bands=_OPTICAL_BANDS,
)


class NpzSample(NamedTuple):
    folder: Path
    tile: str
    sample_id: str
    year: int

    @property
    def place(self) -> str:
        return f"{self.tile}_{self.sample_id}"

    @property
    def name(self) -> str:
        return f"{self.place}_{self.year}"

    @property
    def path(self) -> Path:
        return self.folder / "samples" / self.tile / f"{self.place}.npz"

    def scene(self, side: int, whole_numbers: bool) -> "PatchScene":
        return PatchScene(self.name, self.path, Grid(side, side), self.year, Stamp.of(self.path), whole_numbers)


class _NpzPart:
    """A part is one optical band, or all the radar if `band` is None.

    It is scaled as the authors scale it, so that their checkpoints meet the input they were trained on.
    """

    def __init__(self, scene: "PatchScene", band: int | None) -> None:
        self._scene, self._band = scene, band
        if band is None:
            bands, scales, self.layers = slice(_OPTICAL_BANDS, len(LAYOUT.bands)), np.ones(_RADAR_BANDS), _RADAR_BANDS
        else:
            bands, scales, self.layers = slice(band, band + 1), np.array([1 / _OPTICAL_CEILINGS[band]]), _MONTHS
        self.slot = Slot(bands, slice(0, _MONTHS), scales, np.zeros(len(scales)))
        self.paths: tuple[Path, ...] = (scene.path,)
        self.recipe = f"npz {band}"
        self.dtype: np.dtype = np.dtype(np.uint16 if band is not None and scene.whole_numbers else np.float32)
        self.block: tuple[float, float] = scene.grid.height, scene.grid.width

    def stored(self, window: Window) -> np.ndarray:
        optical, radar = _imagery(self._scene)
        self._scene.stamp.check()
        if self._band is None:
            return ((crop(radar, window) - _RADAR_FLOOR_DB) / _RADAR_SPAN_DB)[:, None]
        values = crop(optical[None, :, self._band], window)
        drop_fills(values, IMAGERY_FILLS)
        return np.asarray(np.clip(values, 0, _OPTICAL_CEILINGS[self._band], out=values))


@dataclass(eq=False)
class PatchScene(Scene):
    name: str
    path: Path
    grid: Grid
    year: int | None
    stamp: Stamp
    whole_numbers: bool
    """Whether the optical bands are stored as integers."""
    layout: Layout = LAYOUT

    @property
    def parts(self) -> tuple[_NpzPart, ...]:
        return tuple(_NpzPart(self, band) for band in (*range(_OPTICAL_BANDS), None))

    def read(self, window: Window) -> np.ndarray:
        return image_of(LAYOUT, window, ((part.slot, part.stored(window)) for part in self.parts))


def open_sample(sample: NpzSample) -> PatchScene:
    with _opened(sample.path) as archive:
        return sample.scene(_checked_side(sample.path, archive), _header(sample.path, archive, _OPTICAL)[1].kind != "f")


def sample_labels(sample: NpzSample, scene: int) -> pa.Table:
    with _opened(sample.path) as archive:
        heights = archive[_LABELS]
    layers, rows, cols = np.nonzero(np.isfinite(heights) & (heights != 0))
    return pa.table(
        {
            "scene": np.full(len(rows), scene),
            "row": rows,
            "col": cols,
            "label": heights[layers, rows, cols].astype(float),
            "track": pa.array([f"{sample.name}/{layer}" for layer in range(len(heights))], pa.string()).take(layers),
            "tile": pa.repeat(sample.tile, len(rows)),
            "year": np.full(len(rows), sample.year),
        }
    )


def read_metadata(folder: Path) -> list[NpzSample]:
    path = folder / "metadata.csv"
    table = open_table(path)
    tile, sample_id, year = (table.find(name, f"'{name}' in the header") for name in ("tile", "sample_id", "year"))
    samples: dict[str, NpzSample] = {}
    for batch in table.batches([year], [tile, sample_id]):
        for row in batch.to_pylist():
            if row[tile] in (None, "") or row[sample_id] in (None, "") or not (row[year] or 0.5).is_integer():
                raise InputError(f"{path} has a row without a tile, a sample_id or a whole year: {row}. Fill it in.")
            # pandas writes whole numbers as 7.0 once their column has had a blank.
            sample = NpzSample(folder, str(row[tile]), str(row[sample_id]).removesuffix(".0"), int(row[year]))
            # A file's name holds no year, so a second row for it would count each of its labels twice.
            if sample.place in samples:
                raise InputError(f"{path} lists {sample.place} twice. Remove one of the rows.")
            samples[sample.place] = sample
    if not samples:
        raise InputError(f"{path} lists no sample, so there is no label. Add a row for each.")
    return list(samples.values())


@contextmanager
def _opened(path: Path) -> Iterator[NpzFile]:
    problem = f"{path} is truncated or is not an npz file. Copy it again."
    with reporting(problem, OSError, ValueError, EOFError, BadZipFile, zlib.error):
        if not path.exists():
            raise InputError(f"{path} does not exist. Restore it, or remove its row from metadata.csv.")
        with path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
            yield archive


def _checked_side(path: Path, archive: NpzFile) -> int:
    optical, radar, labels = (_header(path, archive, name)[0] for name in (_OPTICAL, _RADAR, _LABELS))
    side = optical[-1] if optical else 0
    expected = ((_MONTHS, _OPTICAL_BANDS, side, side), (_RADAR_BANDS, side, side), (side, side))
    if (optical, radar, labels[1:]) != expected:
        raise InputError(
            f"{path} has {_OPTICAL} {optical}, {_RADAR} {radar} and {_LABELS} {labels}. "
            "Save them as (12 months, 12 bands, N, N), (4, N, N) and (tracks, N, N)."
        )
    return side


def _header(path: Path, archive: NpzFile, name: str) -> tuple[tuple[int, ...], np.dtype]:
    """Returns an array's shape and type, so that checking a sample does not unpack its imagery."""
    if name not in archive.files:
        raise InputError(f"{path} has no {name}, only: {', '.join(archive.files)}. Save it under that name.")
    assert archive.zip is not None
    with archive.zip.open(f"{name}.npy") as member:
        read_header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(member)
    if dtype.kind not in "fiu":
        raise InputError(f"{path}: {name} holds {dtype}, and no pickle is loaded. Save it as plain numbers.")
    return shape, dtype


@lru_cache(maxsize=2)
def _imagery(scene: PatchScene) -> tuple[np.ndarray, np.ndarray]:
    """An npz array unpacks only as a whole, and the windows of one sample tend to follow each other."""
    with _opened(scene.path) as archive:
        optical, radar = archive[_OPTICAL], archive[_RADAR]
    return optical, np.where(np.isnan(radar) | is_fill(radar, IMAGERY_FILLS), _MISSING_RADAR_DB, radar)
