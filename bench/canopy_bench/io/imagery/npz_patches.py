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
import pandas as pd
from numpy.lib import format as npy
from numpy.lib.npyio import NpzFile

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Grid, Layout, Scene, Window, crop
from canopy_bench.io.rasters.stamps import Stamp
from canopy_bench.io.tables import open_table
from canopy_bench.io.values.fills import IMAGERY_FILLS, is_fill

_OPTICAL, _RADAR, _LABELS = "sentinel2_data", "sentinel1_data", "gedi_data"
_MONTHS, _OPTICAL_BANDS, _RADAR_BANDS = 12, 12, 4
_OPTICAL_CEILINGS = np.array([1000, *[1800] * 4, 4000, *[6000] * 4, 4000, 4000], np.float32)
_RADAR_FLOOR_DB, _RADAR_SPAN_DB = -50, 51
_MISSING_RADAR_DB = 0  # as the authors feed it

# The files do not name their bands, so these are the names that rasters without descriptions get.
LAYOUT = Layout(
    bands=tuple(f"band {index + 1}" for index in range(_OPTICAL_BANDS + _RADAR_BANDS)),
    dates=_MONTHS,
    leading_bands=_OPTICAL_BANDS,
)


class _Sample(NamedTuple):
    tile: str
    sample_id: str
    year: int

    @property
    def place(self) -> str:
        return f"{self.tile}_{self.sample_id}"


@dataclass(eq=False)
class PatchScene:
    name: str
    path: Path
    grid: Grid
    year: int | None
    stamp: Stamp
    layout: Layout = LAYOUT

    def read(self, window: Window) -> np.ndarray:
        """Scaled as the authors scale it, so that their checkpoints meet the input they were trained on."""
        optical, radar = (crop(array, window) for array in _imagery(self))
        self.stamp.check()
        ceilings = _OPTICAL_CEILINGS[:, None, None, None]
        image = np.empty((len(LAYOUT.bands), _MONTHS, window.height, window.width), np.float32)
        image[:_OPTICAL_BANDS] = np.clip(optical.swapaxes(0, 1), 0, ceilings) / ceilings
        image[_OPTICAL_BANDS:] = ((radar - _RADAR_FLOOR_DB) / _RADAR_SPAN_DB)[:, None]
        return image

    def slope(self, window: Window) -> np.ndarray | None:
        return None

    def mask(self, window: Window) -> np.ndarray | None:
        return None


def open_patches(folder: Path) -> tuple[list[Scene], pd.DataFrame]:
    """One scene a row of metadata.csv, and their labels: scene, row, col, label, track, tile, year."""
    scenes: list[Scene] = []
    labels = []
    for index, sample in enumerate(_read_metadata(folder / "metadata.csv")):
        path = folder / "samples" / sample.tile / f"{sample.place}.npz"
        stamp = Stamp.of(path)
        with _opened(path) as archive:
            side = _checked_side(path, archive)
            heights = archive[_LABELS]
        name = f"{sample.place}_{sample.year}"
        scenes.append(PatchScene(name, path, Grid(side, side), sample.year, stamp))
        layers, rows, cols = np.nonzero(np.isfinite(heights) & (heights != 0))
        tracks = np.array([f"{name}/{layer}" for layer in range(len(heights))], dtype=object)
        columns = {"scene": index, "row": rows, "col": cols, "label": heights[layers, rows, cols].astype(float)}
        about = {"track": tracks[layers], "tile": sample.tile, "year": sample.year}
        if len(rows):
            labels.append(pd.DataFrame(columns | about))
    if not labels:
        raise InputError(f"{folder} has no label: metadata.csv lists no sample whose {_LABELS} is not all 0.")
    return scenes, pd.concat(labels, ignore_index=True)


def _read_metadata(path: Path) -> list[_Sample]:
    table = open_table(path)
    tile, sample_id, year = (table.find(name, f"'{name}' in the header") for name in _Sample._fields)
    samples: dict[str, _Sample] = {}
    for batch in table.batches([year], [tile, sample_id]):
        for row in batch.to_pylist():
            if row[tile] in (None, "") or row[sample_id] in (None, "") or not (row[year] or 0.5).is_integer():
                raise InputError(f"{path} has a row without a tile, a sample_id or a whole year: {row}. Fill it in.")
            # pandas writes whole numbers as 7.0 once their column has had a blank.
            sample = _Sample(str(row[tile]), str(row[sample_id]).removesuffix(".0"), int(row[year]))
            # A file's name holds no year, so a second row for it would count each of its labels twice.
            if sample.place in samples:
                raise InputError(f"{path} lists {sample.place} twice. Remove one of the rows.")
            samples[sample.place] = sample
    return list(samples.values())


@contextmanager
def _opened(path: Path) -> Iterator[NpzFile]:
    try:
        with path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
            yield archive
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist. Restore it, or remove its row from metadata.csv.") from error
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is truncated or is not an npz file. Copy it again. ({error})") from error


def _checked_side(path: Path, archive: NpzFile) -> int:
    optical, radar, labels = (_shape(path, archive, name) for name in (_OPTICAL, _RADAR, _LABELS))
    side = optical[-1] if optical else 0
    expected = ((_MONTHS, _OPTICAL_BANDS, side, side), (_RADAR_BANDS, side, side), (side, side))
    if (optical, radar, labels[1:]) != expected:
        raise InputError(
            f"{path} has {_OPTICAL} {optical}, {_RADAR} {radar} and {_LABELS} {labels}. "
            "Save them as (12 months, 12 bands, N, N), (4, N, N) and (tracks, N, N)."
        )
    return side


def _shape(path: Path, archive: NpzFile, name: str) -> tuple[int, ...]:
    """From the array's header, so that checking a sample does not unpack its imagery."""
    if name not in archive.files:
        raise InputError(f"{path} has no {name}, only: {', '.join(archive.files)}. Save it under that name.")
    assert archive.zip is not None
    with archive.zip.open(f"{name}.npy") as member:
        read_header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(member)
    if dtype.kind not in "fiu":
        raise InputError(f"{path}: {name} holds {dtype}, and no pickle is loaded. Save it as plain numbers.")
    return shape


@lru_cache(maxsize=2)
def _imagery(scene: PatchScene) -> tuple[np.ndarray, np.ndarray]:
    """An npz array unpacks only as a whole, and the windows of one sample tend to follow each other."""
    with _opened(scene.path) as archive:
        optical, radar = archive[_OPTICAL], archive[_RADAR]
    if (unusable := is_fill(optical, IMAGERY_FILLS)).any():
        optical = np.where(unusable, np.float32(np.nan), optical)
    return optical, np.where(np.isnan(radar) | is_fill(radar, IMAGERY_FILLS), _MISSING_RADAR_DB, radar)
