"""The shots of a place, out of GEDI's granules on a server."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import h5py
import numpy as np
import pandas as pd

from canopy_bench.core.errors import InputError
from canopy_bench.io.catalogues.remote_file import RemoteFile
from canopy_bench.io.catalogues.remote_hdf5 import read_hdf5
from canopy_bench.io.catalogues.web import Web
from canopy_bench.io.labels.columns import GEDI_FIELDS

REACH_DEGREES = 51.8  # The orbit's 51.6, and what the beams are pointed beyond it.
LON, LAT = "lon_lowestmode", "lat_lowestmode"
_EPOCH = pd.Timestamp("2018-01-01")
_OF_EVERY_PRODUCT = ("shot_number", "delta_time", "degrade_flag", "sensitivity", "solar_elevation")
_SPARE_ROWS = 3000  # 180 km of track. The beams fire together, so they pass a place at nearly the same row.
_JITTER_DEGREES = 0.1  # Far more than terrain, cloud or poor pointing moves a shot along its track.


@dataclass(frozen=True)
class Product:
    name: str
    collections: Mapping[int, str]
    """CMR's collection for each version."""
    fields: tuple[str, ...]


L2A = Product("l2a", {2: "C2142771958-LPCLOUD", 3: "C3974616071-LPCLOUD"}, ("quality_flag", "rh"))
L4A = Product(
    "l4a",
    {2: "C2237824918-ORNL_CLOUD", 3: "C4212593885-ORNL_CLOUD"},
    ("l4_quality_flag", "quality_flag", "agbd", "agbd_se"),
)


def read_shots(
    web: Web, files: Sequence[RemoteFile], product: Product, bounds: tuple[float, ...], year: int
) -> list[pd.DataFrame]:
    """Returns a table for each beam that crosses the bounds. Bad shots stay, flagged, for the task's filter."""
    surveys = web.together(
        (partial(read_hdf5, file, partial(_beams_and_likely_rows, bounds)) for file in files), f"GEDI {year}, granules"
    )
    reads = [
        partial(_beam_shots, file, beam, rows, product, bounds)
        for file, (beams, rows) in zip(files, surveys, strict=True)
        for beam in beams
    ]
    tables = [table for table in web.together(reads, f"GEDI {year}, beams") if table is not None]
    dated = [table[_years(table) == year] for table in tables]
    return [table for table in dated if len(table)]


def _beams_and_likely_rows(bounds: tuple[float, ...], granule: h5py.File) -> tuple[list[str], slice]:
    """The first beam's longitudes are read whole, and tell where to look in the others."""
    beams = sorted(name for name in granule if name.startswith("BEAM"))
    lon = granule[beams[0]][LON][:] if beams and LON in granule[beams[0]] else np.empty(0)
    near = np.flatnonzero((lon >= bounds[0] - _JITTER_DEGREES) & (lon <= bounds[2] + _JITTER_DEGREES))
    if not len(near):
        return beams, slice(0, None)
    return beams, slice(max(near[0] - _SPARE_ROWS, 0), near[-1] + _SPARE_ROWS)


def _beam_shots(
    file: RemoteFile, beam: str, likely_rows: slice, product: Product, bounds: tuple[float, ...]
) -> pd.DataFrame | None:
    west, south, east, north = bounds
    near = read_hdf5(file, partial(_rows_between, beam, west, east, likely_rows))
    if not len(near):
        return None
    lat = read_hdf5(file, partial(_columns, file.address, beam, LAT, near))[LAT]
    inside = near[(lat >= south) & (lat <= north)]
    if not len(inside):
        return None
    columns: dict[str, np.ndarray] = {}
    for field in (LON, LAT, *_OF_EVERY_PRODUCT, *product.fields):
        columns |= read_hdf5(file, partial(_columns, file.address, beam, field, inside))
    return pd.DataFrame(columns)


def _rows_between(beam: str, west: float, east: float, likely_rows: slice, granule: h5py.File) -> np.ndarray:
    """The orbit always runs eastwards, so rows that begin west of a place and end east of it hold all its shots."""
    if LON not in granule[beam]:
        return np.empty(0, int)
    longitudes = granule[beam][LON]
    first, lon = likely_rows.start, longitudes[likely_rows]
    spans_the_place = len(lon) and -180 <= lon[0] < west - _JITTER_DEGREES and east + _JITTER_DEGREES < lon[-1] <= 180
    if not spans_the_place:
        first, lon = 0, longitudes[:]
    return np.asarray(first + np.flatnonzero((lon >= west) & (lon <= east)))


def _columns(address: str, beam: str, field: str, rows: np.ndarray, granule: h5py.File) -> dict[str, np.ndarray]:
    """Reads a field under the name that this version gives it. One slice is one range of a contiguous dataset."""
    group = granule[beam]
    name = next((name for name in GEDI_FIELDS.get(field, (field,)) if name in group), None)
    if name is None:
        raise InputError(f"{address} has no {field} in {beam}. Download GEDI yourself, and give --labels.")
    values = group[name][rows[0] : rows[-1] + 1][rows - rows[0]]
    values = values.astype(values.dtype.newbyteorder("="))
    if values.ndim == 1:
        return {name: values}
    return {f"{name}{percent}": column for percent, column in enumerate(values.T)}


def _years(shots: pd.DataFrame) -> pd.Series:
    return (_EPOCH + pd.to_timedelta(shots["delta_time"], unit="s")).dt.year
