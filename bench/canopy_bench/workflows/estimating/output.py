"""Joins estimates to their polygons, and writes them as a CSV file or a GeoPackage."""

import filecmp
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from canopy_bench.core.errors import InputError
from canopy_bench.core.storage import flush
from canopy_bench.io.tables.writing import as_csv
from canopy_bench.io.vectors.areas import Areas

LAYER = "estimates"
_GIVEN = "_input"
_ALWAYS_THERE = "nodata_share"


def joined(areas: Areas, estimates: Mapping[str, np.ndarray | list[str]]) -> pa.Table:
    """Puts the attributes first. One that is named like a column of ours, in any letter case, gets a suffix."""
    names: list[str] = []
    for name in areas.attributes.column_names:
        others = set(areas.attributes.column_names) - {name}
        clashes = name.lower() in map(str.lower, [*estimates, *names])
        names.append(_unused(name, [*estimates, *names, *others]) if clashes else name)
    ours = [pa.array(column, from_pandas=True) for column in estimates.values()]
    return pa.table([*areas.attributes.columns, *ours], names=[*names, *estimates])


def as_frame(table: pa.Table) -> pd.DataFrame:
    """Whole numbers stay whole where some are missing: a float would change a long id."""
    frame = table.to_pandas()
    for field, column in zip(table.schema, table.columns, strict=True):
        if pa.types.is_integer(field.type) and column.null_count:
            frame[field.name] = pd.array(column.to_pylist(), "Int64")
    return frame


def refuse_to_write(out: Path, areas: Path, overwrite: bool) -> None:
    """Refuses an `out` that is plainly wrong, before any work is done."""
    if out.suffix.lower() not in (".csv", ".gpkg") or out.is_dir():
        raise InputError(f"--out must be the name of a .csv or .gpkg file, not {out}.")
    if out.exists() and areas.exists() and out.samefile(areas):
        raise InputError(f"--out would replace the polygons in {areas}. Choose another.")
    if out.exists() and not overwrite and not _holds_estimates(out):
        raise InputError(f"{out} exists and holds no estimates. Choose another --out, or pass --overwrite.")


def write(table: pa.Table, areas: Areas, out: Path, overwrite: bool) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    is_csv = out.suffix.lower() == ".csv"
    # A folder, since GDAL goes by a file's suffix, and keeps a journal beside it.
    with TemporaryDirectory(prefix=".estimates-", dir=out.parent) as folder:
        draft = Path(folder, f"draft{out.suffix.lower()}")
        if is_csv:
            draft.write_bytes(as_csv(as_frame(table)))
        else:
            _write_geopackage(table, areas, draft)
        if out.exists() and not overwrite:
            if filecmp.cmp(draft, out, shallow=False) if is_csv else _features(draft) == _features(out):
                return
            raise InputError(f"{out} holds other estimates. Choose another --out, or pass --overwrite.")
        flush(draft)
        draft.replace(out)


def _write_geopackage(table: pa.Table, areas: Areas, path: Path) -> None:
    key, geometry = (_unused(name, table.column_names, "_") for name in ("fid", "geom"))
    shapes = shapely.from_wkb(areas.stored, on_invalid="ignore")
    kinds = {shape.geom_type for shape in shapes if shape is not None}
    if kinds == {"Polygon", "MultiPolygon"}:
        shapes = [shapely.MultiPolygon([shape]) if isinstance(shape, shapely.Polygon) else shape for shape in shapes]
        kinds = {"MultiPolygon"}
    try:
        pyogrio.write_arrow(
            table.append_column(geometry, pa.array(shapely.to_wkb(shapes), pa.binary())),
            path,
            layer=LAYER,
            driver="GPKG",
            geometry_name=geometry,
            geometry_type=kinds.pop() if len(kinds) == 1 else "Unknown",
            crs=areas.crs,
            layer_options={"FID": key, "GEOMETRY_NAME": geometry},
        )
        if pyogrio.read_info(path)["features"] != len(table):
            raise DataLayerError("it lacks rows")
    except (DataSourceError, DataLayerError) as error:
        raise InputError(
            f"The GeoPackage could not be written ({error}). Free some disk space, or write CSV."
        ) from error


def _holds_estimates(path: Path) -> bool:
    if path.suffix.lower() == ".gpkg":
        return _features(path) is not None
    with path.open("rb") as file:
        return _ALWAYS_THERE.encode() in file.readline(2**20)


def _features(path: Path) -> pa.Table | None:
    """Reads a GeoPackage that has our layer and no other."""
    with suppress(DataSourceError, DataLayerError):
        if [name for name, _ in pyogrio.list_layers(path)] == [LAYER]:
            return pyogrio.read_arrow(path)[1]
    return None


def _unused(name: str, taken: Collection[str], suffix: str = _GIVEN) -> str:
    while name.lower() in map(str.lower, taken):
        name += suffix
    return name
