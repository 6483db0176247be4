"""The list of label readers: which one opens a file, or a member of a zip archive.

Each reader is imported when it is used, so that a table needs none of the geospatial libraries.
"""

import json
import math
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from canopy_bench.core.errors import InputError
from canopy_bench.io.files import Stamp, members_of, unpacked
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.io.labels.options import LabelOptions
from canopy_bench.io.labels.source import Findings, Source
from canopy_bench.io.labels.years import file_year
from canopy_bench.io.tables import Table, open_table
from canopy_bench.io.tables.opening import TIFF_SIGNATURES, first_bytes
from canopy_bench.io.values import Target
from canopy_bench.io.vectors.formats import FORMATS, SHAPEFILE_PARTS, VECTOR_SUFFIXES, vector_members

GRANULE_SUFFIXES = (".h5", ".hdf5")
RASTER_SUFFIXES = (".tif", ".tiff", ".vrt", ".img", ".jp2", ".asc", ".nc", ".nc4", ".cdf")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")


def open_sources(
    paths: Sequence[Path],
    options: LabelOptions,
    target: Target | None,
    grids: Sequence[Grid],
    findings: Findings,
    extent: Grid | None = None,
    most_labels: float = math.inf,
) -> Iterator[Source]:
    """Each source is valid until the next one is asked for. Rasters come last, since tiles are read together."""
    rasters, stamps = [], [Stamp.of(path) for path in paths]
    for path in paths:
        if _is_empty_export(path):
            findings.notes.append(f"{path} holds no labels.")
        elif is_raster(path):
            rasters.append(path)
        elif extent:
            raise InputError(f"{path} holds points, but its imagery has no CRS to place them by. Give a label raster.")
        elif first_bytes(path).startswith(b"PK") and path.suffix.lower() == ".zip":
            yield from _zipped_sources(path, options)
        else:
            yield from _file_sources(path, str(path), options)
    if rasters:
        from canopy_bench.io.labels.readers.rasters import inspect_raster, pixel_sources
        from canopy_bench.io.labels.readers.reduction import Reduction, is_much_finer

        fine = defaultdict(list)
        for file in (inspect_raster(path, options, extent) for path in rasters):
            if not file.is_sparse and is_much_finer(file.grid, grids):
                fine[file_year(str(file.path), options)].append(file)
            else:
                yield from pixel_sources(file, options, findings, most_labels)
        for year, tiles in fine.items():
            yield from Reduction(tiles, options, target, findings).sources(grids, year, most_labels)
    for stamp in stamps:
        stamp.check()


def is_raster(path: Path) -> bool:
    # OPeNDAP serves a subset of a granule as NAME.h5.nc4.
    if _is_empty_export(path) or path.name.lower().endswith(".h5.nc4"):
        return False
    return first_bytes(path).startswith(TIFF_SIGNATURES) or path.suffix.lower() in RASTER_SUFFIXES


def _is_empty_export(path: Path) -> bool:
    """Earth Engine and pandas write no header for no rows. An empty file of another kind is a failed download."""
    if path.suffix.lower() not in TEXT_SUFFIXES:
        return False
    try:
        return path.stat().st_size < 512 and not path.read_bytes().removeprefix(BOM_UTF8).strip(b' \t\r\n",;')
    except OSError:
        return False  # Opening it names the cause.


def _file_sources(path: Path, name: str, options: LabelOptions) -> Iterator[Source]:
    """Chooses the reader of any file that is no raster. A new kind of file gets a branch here."""
    start, suffix = first_bytes(path), path.suffix.lower()
    if suffix in SHAPEFILE_PARTS:
        raise InputError(f"{name} is one part of a shapefile. Give the .shp file beside it.")
    if start.startswith(b"\x89HDF") or suffix in GRANULE_SUFFIXES:
        from canopy_bench.io.labels.readers.granules import granule_sources

        yield from granule_sources(path, name, options)
    elif start.startswith((b"SQLite format 3", b"{")) or suffix in VECTOR_SUFFIXES:
        from canopy_bench.io.labels.readers.vectors import vector_sources

        yield from vector_sources(path, options)
    else:
        yield _table_source(open_table(path))


def _table_source(table: Table) -> Source:
    if b"geo" not in table.metadata:
        return Source(table)
    try:
        geo = json.loads(table.metadata[b"geo"])
        column = geo["primary_column"]
        # In GeoParquet an absent CRS is longitude and latitude, and a null one is unknown.
        crs = geo["columns"][column].get("crs", "OGC:CRS84")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{table.name} has damaged GeoParquet metadata. Export it again.") from error
    if column.lower() not in table.columns:
        return Source(table)
    return Source(table, column.lower(), json.dumps(crs) if isinstance(crs, dict) else crs)


def _zipped_sources(path: Path, options: LabelOptions) -> Iterator[Source]:
    members = members_of(path)
    granules = [member for member in members if member.lower().endswith(GRANULE_SUFFIXES)]
    for granule in granules:  # One at a time, as each may take gigabytes.
        with unpacked(path, [granule]) as copies:
            yield from _file_sources(copies[granule], f"{path}/{granule}", options)
    if vector_members(members):
        from canopy_bench.io.labels.readers.vectors import vector_sources

        yield from vector_sources(path, options)
    elif not granules:
        raise InputError(f"{path} holds no granule, nor {FORMATS}. Unzip it first.")
