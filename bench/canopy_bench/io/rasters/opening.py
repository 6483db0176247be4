"""From what a task file says of a raster to its sources, by reading their headers."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from rasterio.dtypes import in_dtype_range
from rasterio.io import DatasetReader

from canopy_bench.core.errors import InputError
from canopy_bench.io.files import Stamp
from canopy_bench.io.imagery.spec import CRS_KEY, Band, RasterSpec
from canopy_bench.io.rasters.files import alpha_band, fault_of, grid_of, open_dataset
from canopy_bench.io.rasters.source import Raster, Source, SourceBand, bands_of, joined


def open_sources(spec: RasterSpec) -> Raster:
    """Returns the sources of one raster of a task file. The caller decides whether they may lack a CRS."""
    if spec.band_files:
        names = [str(name) for name in spec.bands] or [""] * len(spec.band_files)
        raster = tuple(_band_file(spec, path, name) for path, name in zip(spec.band_files, names, strict=True))
    else:
        raster = _image_sources(spec, spec.path)
    raster = _with_nodata(spec, raster)
    return _chosen(spec, raster) if spec.bands and not spec.band_files else raster


def _band_file(spec: RasterSpec, path: Path, name: str) -> Source:
    raster = _image_sources(spec, path)
    band, *others = bands_of(raster)
    if others:
        raise InputError(
            f"{path} has {len(others) + 1} bands, but is given as one band. List it as a raster by itself."
        )
    return replace(raster[0], bands=(replace(band, name=name or band.name),))


def _image_sources(spec: RasterSpec, path: Path) -> Raster:
    """Returns the sources of a file and the other tiles of its image."""
    tiles = [_file_sources(spec, tile) for tile in spec.tiles_of(path)]
    if len(set(map(len, tiles))) > 1:
        raise InputError(f"{path} and the other files of its pattern hold different variables. List them one by one.")
    return tuple(joined(sources) for sources in zip(*tiles, strict=True))


def _file_sources(spec: RasterSpec, path: Path) -> Raster:
    stamp = Stamp.of(path)
    with open_dataset(path) as file:
        # The variables of a netCDF file may lie on several grids, and are then a source each.
        if file.driver != "netCDF" or not (variables := file.subdatasets):
            return (_source(spec, path, stamp, file, None),)
    sources = []
    for variable in variables:
        with open_dataset(path, variable) as file:
            sources.append(_source(spec, path, stamp, file, variable))
    return tuple(sources)


def _source(spec: RasterSpec, path: Path, stamp: Stamp, file: DatasetReader, variable: str | None) -> Source:
    if fault := fault_of(file):
        raise InputError(f"{path} {fault}")
    names, tags, scales, offsets = file.descriptions, file.nodatavals, file.scales, file.offsets
    alpha = alpha_band(file)
    if alpha in spec.bands and not spec.band_files:
        alpha = None
    bands = []
    for number in (number for number in file.indexes if number != alpha):
        index = number - 1
        scale, offset = tagged = scales[index], offsets[index]
        if spec.scale is not None or spec.offset is not None:
            scale, offset = spec.scale or 1.0, spec.offset or 0.0
        name = (names[index] or "").strip() or None
        nodata = () if tags[index] is None else (tags[index],)
        bands.append(SourceBand(number, name, nodata, scale, offset, tagged not in ((1, 0), (scale, offset))))
    behind = file.files[1:] if file.driver == "VRT" else []
    stamps = (stamp, *(Stamp.of(name) for name in behind))
    dtype = np.result_type(*file.dtypes).name
    unit, block = file.units[0] or "", file.block_shapes[0]
    return Source(
        spec, path, variable, stamps, grid_of(file, spec.crs, CRS_KEY), dtype, unit, tuple(bands), alpha, block
    )


def _with_nodata(spec: RasterSpec, raster: Raster) -> Raster:
    of_band = {_position(spec, raster, band): values for band, values in spec.band_nodata}
    given = (of_band.get(position, spec.nodata) for position in range(len(bands_of(raster))))
    sources = []
    for source in raster:
        bands = []
        for band in source.bands:
            values = next(given)
            if unfit := [value for value in values if not _can_hold(source.dtype, value)]:
                raise InputError(
                    f"{source.path} stores {source.dtype}, which cannot hold nodata = {unfit[0]:g}. "
                    "Give the stored number, before scale and offset."
                )
            bands.append(replace(band, nodata=values) if values else band)
        sources.append(replace(source, bands=tuple(bands)))
    return tuple(sources)


def _can_hold(dtype: str, value: float) -> bool:
    return (
        np.dtype(dtype).kind == "f" or np.isnan(value) or (float(value).is_integer() and in_dtype_range(value, dtype))
    )


def _chosen(spec: RasterSpec, raster: Raster) -> Raster:
    owners = [source for source in raster for _ in source.bands]
    bands = bands_of(raster)
    positions = [_position(spec, raster, band) for band in spec.bands]
    if len(raster) == 1:
        return (replace(raster[0], bands=tuple(bands[position] for position in positions)),)
    return tuple(replace(owners[position], bands=(bands[position],)) for position in positions)


def _position(spec: RasterSpec, raster: Raster, band: Band) -> int:
    names = [each.name or "" for each in bands_of(raster)]
    if isinstance(band, str) and band.lower() in (lowered := [name.lower() for name in names]):
        return lowered.index(band.lower())
    if str(band).isdecimal() and 1 <= int(band) <= len(names):
        return int(band) - 1
    named = f", or one of {', '.join(filter(None, names))}" if any(names) else ""
    raise InputError(f"{spec.path} has no band {band!r}. Give a number from 1 to {len(names)}{named}.")
