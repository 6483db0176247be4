"""A netCDF file as a raster with north at the top, placed by its coordinates alone.

GDAL takes the last two dimensions for rows and columns, and some versions believe a GeoTransform attribute that
cropping has made stale. This reader has the part of rasterio's interface that the others use.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import pyproj
from rasterio.crs import CRS
from rasterio.errors import RasterioIOError
from rasterio.transform import Affine
from rasterio.windows import Window
from scipy.io import netcdf_file

from canopy_bench.core.errors import InputError
from canopy_bench.io.crs import LON_LAT

# What marks an axis: its name, or its attribute axis, standard_name or units.
_LONGITUDE = {"lon", "long", "longitude", "degrees_east", "degree_east", "degrees_e", "degree_e"}
_X = {"x", "easting", "projection_x_coordinate", *_LONGITUDE}
_Y = {"y", "northing", "projection_y_coordinate", "lat", "latitude", "degrees_north", "degree_north"}
_CRS_TEXTS = ("crs_wkt", "spatial_ref", "proj4", "esri_pe_string")
_KILOMETRES = ("km", "kilometre", "kilometres", "kilometer", "kilometers")
_UNCHUNKED_BLOCK = 256
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
_CHUNK_CACHE_BYTES = 16 * 2**20  # as in the netCDF library


@dataclass
class _Variable:
    dimensions: tuple[str, ...]
    """Each is also the name of the variable that holds its coordinates, if there is one."""
    attributes: dict[str, Any]
    data: Any
    """Read when it is sliced."""

    @property
    def dtype(self) -> np.dtype:
        """Returns the type that is meant, since classic files have only signed integers."""
        dtype = np.dtype(self.data.dtype.name)
        is_unsigned = dtype.kind == "i" and str(self.attributes.get("_Unsigned")).lower() == "true"
        return np.dtype(f"u{dtype.name}") if is_unsigned else dtype

    @property
    def fills(self) -> list[float]:
        return [*self._numbers("_FillValue").tolist(), *self._numbers("missing_value").tolist()]

    @property
    def valid_range(self) -> list[float]:
        """A range in fractions beside packed integers is in another unit than they are, and is left aside."""
        limits = self._numbers("valid_range")
        return limits.tolist() if len(limits) == 2 and limits.dtype == self.dtype else []

    @property
    def nodata(self) -> float | None:
        if self.fills or not self.valid_range:
            return next(iter(self.fills), None)
        if self.dtype.kind == "f":
            return np.nan
        ends = np.iinfo(self.dtype)
        return next((end for end in (ends.min, ends.max) if end not in self.valid_range), None)

    def _numbers(self, key: str) -> np.ndarray:
        """Returns an attribute, as the variable would store it."""
        numbers = np.ravel(self.attributes.get(key, ()))
        return numbers.astype(self.dtype if self.dtype.kind == "f" or numbers.dtype.kind in "iu" else float)


class _Axis(NamedTuple):
    dimension: str
    length: int
    lowest_edge: float
    step: float
    rises: bool


class NetCdfRaster(ExitStack):
    """Each variable on the grid gives a band for each step of its other dimensions.

    A file with several grids has no band but `subdatasets`, each of which can be opened as a `variable`.
    """

    driver = "netCDF"
    colorinterp = ()

    def __init__(self, path: Path, variable: str | None = None) -> None:
        super().__init__()
        self.name = str(path)
        try:
            self._variables = _open_variables(path, self)
            self._describe(variable)
        except BaseException:
            self.close()
            raise

    def tags(self) -> dict[str, str]:
        return {}

    def read(self, bands: Sequence[int], window: Window) -> np.ndarray:
        rows, cols = window.toslices()
        if self._y.rises:
            rows = slice(self.height - rows.stop, self.height - rows.start)
        if not self._x.rises:
            cols = slice(self.width - cols.stop, self.width - cols.start)
        try:
            stored = np.stack([self._stored(band, rows, cols) for band in bands])
        except OSError as error:
            raise RasterioIOError(str(error)) from error
        return stored[:, :: -1 if self._y.rises else 1, :: 1 if self._x.rises else -1]

    @cached_property
    def transform(self) -> Affine:
        x, y, unit = self._x, self._y, 1.0
        if self.crs and self.crs.is_projected and self._variables[x.dimension].attributes.get("units") in _KILOMETRES:
            unit = 1000 / self.crs.linear_units_factor[1]
        north = y.lowest_edge + y.step * y.length
        return Affine(unit * x.step, 0, unit * x.lowest_edge, 0, -unit * y.step, unit * north)

    def _describe(self, wanted: str | None) -> None:
        chosen = {name: variable for name, variable in self._variables.items() if wanted in (None, name)}
        grids = {name: grid for name, variable in chosen.items() if (grid := self._grid_of(variable))}
        if not grids:
            raise InputError(
                f"{self.name} has no variable on a grid with x and y, or longitude and latitude, as its coordinates. "
                "Export it as a GeoTIFF."
            )
        self.subdatasets = list(grids) if len(set(grids.values())) > 1 else []
        self._x, self._y = map(self._axis, next(iter(grids.values())))
        self.height, self.width = self._y.length, self._x.length
        self._bands: list[tuple[_Variable, tuple[int, ...]]] = []  # with the steps along other dimensions, such as time
        self.descriptions: list[str | None] = []
        for name in () if self.subdatasets else grids:
            sizes = dict(zip(chosen[name].dimensions, chosen[name].data.shape, strict=True))
            indexes = list(np.ndindex(*(size for dimension, size in sizes.items() if dimension not in grids[name])))
            self._bands += [(chosen[name], index) for index in indexes]
            names = [name] if len(indexes) == 1 else [f"{name} {number + 1}" for number in range(len(indexes))]
            self.descriptions += names if wanted or len(grids) > 1 else [None] * len(names)
        variables = [variable for variable, _ in self._bands]
        self.count, self.indexes = len(variables), range(1, len(variables) + 1)
        self.crs = self._crs_of(chosen[next(iter(grids))])
        self.scales = [float(variable.attributes.get("scale_factor", 1)) for variable in variables]
        self.offsets = [float(variable.attributes.get("add_offset", 0)) for variable in variables]
        self.units = [str(variable.attributes.get("units", "")) for variable in variables]
        self.dtypes = [variable.dtype.name for variable in variables]
        self.nodatavals = [variable.nodata for variable in variables]
        self.block_shapes = [self._block(variable) for variable in variables]
        self.mask_flag_enums = [()] * self.count

    def _marks(self, dimension: str) -> set[str]:
        if dimension not in self._variables or self._variables[dimension].dimensions != (dimension,):
            return set()
        given = [self._variables[dimension].attributes.get(key) for key in ("axis", "standard_name", "units")]
        return {str(text).lower() for text in (dimension.rpartition("/")[2], *given)}

    def _grid_of(self, variable: _Variable) -> tuple[str, str] | None:
        """Returns its x and y dimensions."""
        x, y = ([each for each in variable.dimensions if self._marks(each) & marks] for marks in (_X, _Y))
        is_coordinate = variable.attributes.get("standard_name") in ("longitude", "latitude")
        is_numeric = variable.data.dtype.kind in "iuf"
        return (x[0], y[0]) if len(x) == len(y) == 1 and x != y and is_numeric and not is_coordinate else None

    def _axis(self, dimension: str) -> _Axis:
        stored, attributes = np.array(self._variables[dimension].data), self._variables[dimension].attributes
        centres = stored.astype(float) * attributes.get("scale_factor", 1) + attributes.get("add_offset", 0)
        if len(centres) > 1:
            if self._marks(dimension) & _LONGITUDE:
                centres = np.unwrap(centres, period=360)
            even, step = np.linspace(centres[0], centres[-1], len(centres), retstep=True)
            rounding = 2 * np.spacing(np.abs(stored).max()) if stored.dtype.kind == "f" else 0
            if step and np.abs(centres - even).max() <= 0.01 * abs(step) + rounding:
                return _Axis(dimension, len(centres), float(even.min() - abs(step) / 2), float(abs(step)), step > 0)
        raise InputError(
            f"{self.name}: the {len(centres):,} values of '{dimension}' do not rise or fall in even steps, so they "
            "are no grid of pixels. Sort or resample it."
        )

    def _crs_of(self, gridded: _Variable) -> CRS | None:
        """Arithmetic in xarray drops the attribute that names the grid mapping, but keeps the mapping."""
        named = str(gridded.attributes.get("grid_mapping", "")).partition(":")[0]
        mappings = [
            variable.attributes
            for key, variable in self._variables.items()
            if not variable.attributes.keys().isdisjoint((*_CRS_TEXTS, "grid_mapping_name"))
            and named in ("", key.rpartition("/")[2])
        ]
        if len(mappings) != 1:
            return CRS.from_string(LON_LAT) if self._marks(self._x.dimension) & _LONGITUDE else None
        text = next(filter(None, map(mappings[0].get, _CRS_TEXTS)), None)
        try:
            return CRS.from_wkt((pyproj.CRS(str(text)) if text else pyproj.CRS.from_cf(mappings[0])).to_wkt())
        except (pyproj.exceptions.CRSError, KeyError):
            return None

    def _block(self, variable: _Variable) -> tuple[int, int]:
        chunks = getattr(variable.data, "chunks", None) or [_UNCHUNKED_BLOCK] * len(variable.dimensions)
        sides = dict(zip(variable.dimensions, chunks, strict=True))
        return min(sides[self._y.dimension], self.height), min(sides[self._x.dimension], self.width)

    def _stored(self, band: int, rows: slice, cols: slice) -> np.ndarray:
        """Returns (rows, columns) in the file's directions, with one nodata value for all that it calls missing."""
        (variable, steps), nodata = self._bands[band - 1], self.nodatavals[band - 1]
        dimensions, others = variable.dimensions, iter(steps)
        window = {self._y.dimension: rows, self._x.dimension: cols}
        key = tuple(window[dimension] if dimension in window else next(others) for dimension in dimensions)
        stored: np.ndarray = variable.data[key].astype(variable.dtype)
        is_missing = np.isin(stored, variable.fills[1:])
        if limits := variable.valid_range:
            is_missing |= (stored < limits[0]) | (stored > limits[1])
        if nodata is not None and is_missing.any():
            stored[is_missing] = nodata
        return stored.T if dimensions.index(self._x.dimension) < dimensions.index(self._y.dimension) else stored


def _open_variables(path: Path, closing: ExitStack) -> dict[str, _Variable]:
    with path.open("rb") as file:
        signature = file.read(4)
    if signature == b"CDF\5":
        raise InputError(f"{path} is in the CDF-5 format. Convert it with `nccopy -k nc4`.")
    if signature.startswith(b"CDF"):
        classic = closing.enter_context(netcdf_file(path, mmap=True))
        variables = {}
        for name, stored in classic.variables.items():
            variables[name] = _Variable(stored.dimensions, _decoded(vars(stored)), stored.data)
            # The file is mapped into memory, and cannot be closed while an array refers to it.
            closing.callback(delattr, variables[name], "data")
        return variables
    hdf5 = closing.enter_context(h5py.File(path, rdcc_nbytes=_CHUNK_CACHE_BYTES, locking=False))
    return _in_group(hdf5["/"])  # In older h5py the file itself lists by name, and not in the order of writing.


def _in_group(group: h5py.Group) -> dict[str, _Variable]:
    variables: dict[str, _Variable] = {}
    for item in group.values():
        if isinstance(item, h5py.Group):
            variables |= _in_group(item)
        elif isinstance(item, h5py.Dataset) and _BARE_DIMENSION not in str(item.attrs.get("NAME")):
            scales = [dimension[0] if len(dimension) else item for dimension in item.dims]
            dimensions = tuple(scale.name.lstrip("/") for scale in scales)
            variables[item.name.lstrip("/")] = _Variable(dimensions, _decoded(item.attrs), item)
    return variables


def _decoded(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Returns text as str, and numbers as one number or an array."""
    found = {}
    for name, stored in attributes.items():
        if name == "data" or not isinstance(stored, bytes | str | np.generic | np.ndarray):
            continue
        value = np.ravel(stored)[0] if np.size(stored) == 1 else stored
        found[name] = value.decode(errors="replace") if isinstance(value, bytes) else value
    return found
