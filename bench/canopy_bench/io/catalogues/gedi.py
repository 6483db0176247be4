"""The shots of a place, out of a GEDI granule on a server."""

from collections.abc import Callable
from dataclasses import dataclass

import h5py
import numpy as np
import pandas as pd

from canopy_bench.core.errors import InputError
from canopy_bench.io.catalogues.remote_file import RemoteFile, Span
from canopy_bench.io.catalogues.web import Web

REACH_DEGREES = 51.8  # The orbit's 51.6, and what the beams are pointed beyond it.
LEAST_BYTES = 64 * 2**10
LON, LAT = "lon_lowestmode", "lat_lowestmode"
_EPOCH = pd.Timestamp("2018-01-01")
_OF_EVERY_PRODUCT = ("shot_number", "delta_time", "degrade_flag", "sensitivity", "solar_elevation")


@dataclass(frozen=True)
class Product:
    name: str
    collection: str
    fields: tuple[str, ...]


L2A = Product("l2a", "C2142771958-LPCLOUD", ("quality_flag", "rh"))
L4A = Product("l4a", "C2237824918-ORNL_CLOUD", ("l4_quality_flag", "l2_quality_flag", "agbd", "agbd_se"))


def read_shots(
    web: Web, file: RemoteFile, product: Product, bounds: tuple[float, ...], year: int
) -> list[pd.DataFrame]:
    """A table for each beam that crosses the bounds. Bad shots stay, with their flags, for the task's filters."""
    with file.reading("an HDF5 file", OSError, KeyError, RuntimeError), h5py.File(file.open(), "r") as granule:
        beams = [granule[name] for name in sorted(granule) if name.startswith("BEAM")]
        beams = [beam for beam in beams if LON in beam]
        web.together(download for beam in beams for download in _downloads(file, beam[LON]))
        tables = [_of_beam(beam, product, bounds, file.address) for beam in beams]
    dated = [table[_years(table) == year] for table in tables if table is not None]
    return [table for table in dated if len(table)]


def _downloads(file: RemoteFile, dataset: h5py.Dataset) -> list[Callable[[], None]]:
    """Of all its chunks, which HDF5 would ask for one after another."""
    if not dataset.chunks:
        return []
    chunks = [dataset.id.get_chunk_info(index) for index in range(dataset.id.get_num_chunks())]
    return file.downloads(Span(chunk.byte_offset, chunk.byte_offset + chunk.size) for chunk in chunks)


def _of_beam(beam: h5py.Group, product: Product, bounds: tuple[float, ...], address: str) -> pd.DataFrame | None:
    """The orbit always runs eastwards, so longitudes alone narrow a beam to a short run of shots."""
    west, south, east, north = bounds
    lon = beam[LON][:]
    near = np.flatnonzero((lon >= west) & (lon <= east))
    if not len(near):
        return None
    lat = beam[LAT][near[0] : near[-1] + 1][near - near[0]]
    is_inside = (lat >= south) & (lat <= north)
    inside = near[is_inside]
    if not len(inside):
        return None
    columns = {LON: lon[inside], LAT: lat[is_inside]}
    for field in (*_OF_EVERY_PRODUCT, *product.fields):
        if field not in beam:
            raise InputError(f"{address} has no {field} in {beam.name[1:]}. Download GEDI yourself, and give --labels.")
        values = beam[field][inside[0] : inside[-1] + 1][inside - inside[0]]
        if values.ndim == 1:
            columns[field] = values
        else:
            columns |= {f"{field}{percent}": column for percent, column in enumerate(values.T)}
    return pd.DataFrame({name: values.astype(values.dtype.newbyteorder("=")) for name, values in columns.items()})


def _years(shots: pd.DataFrame) -> pd.Series:
    return (_EPOCH + pd.to_timedelta(shots["delta_time"], unit="s")).dt.year
