"""GeoPackage, GeoJSON and shapefile layers, as tables with a column of points."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from canopy_bench.core.errors import InputError
from canopy_bench.io.labels.options import LabelOptions, option
from canopy_bench.io.labels.source import Source
from canopy_bench.io.tables.table import BATCH_ROWS, StoredBatch, Table

GEOMETRY = "(geometry)"  # no field of a layer is likely to share this name


def vector_source(path: Path, name: str, options: LabelOptions) -> Source:
    with reporting_damage(name):
        if path.suffix.lower() == ".shp":
            check_shapefile_length(path, name)
        layer = _choose_layer(path, name, options.layer)
        info = pyogrio.read_info(path, layer=layer)
    table = _LayerTable(path, name, layer, list(info["fields"]), info["features"])
    crs = info["crs"]
    if crs and "undefined" in crs[:40].lower():
        crs = None
    # GDAL reports longitude and latitude for any GeoJSON that names no CRS, whatever its numbers are.
    if info["driver"].startswith("GeoJSON") and crs in ("EPSG:4326", "EPSG:4979"):
        crs = options.crs or crs
    return Source(table, GEOMETRY if info["geometry_type"] else None, crs)


@contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (DataSourceError, DataLayerError, OSError, ValueError) as error:
        raise InputError(
            f"{name} is truncated, or is not a complete GeoPackage, GeoJSON or shapefile. "
            f"Copy or export it again. ({error})"
        ) from error


def check_shapefile_length(path: Path, name: str) -> None:
    """GDAL would give the features past the cut no geometry, and no error."""
    with path.open("rb") as file:
        stated = 2 * int.from_bytes(file.read(28)[24:], "big")
    if path.stat().st_size < stated:
        raise InputError(f"{name} is truncated or is not a shapefile. Copy or export it again.")


def _choose_layer(path: Path, name: str, wanted: str | None) -> str:
    layers = dict(pyogrio.list_layers(path))
    if wanted in layers:
        return str(wanted)
    spatial = [layer for layer, geometry in layers.items() if geometry] or list(layers)
    if wanted is None and len(spatial) == 1:
        return str(spatial[0])
    problem = f"has no layer '{wanted}'" if wanted else f"has {len(spatial)} layers"
    raise InputError(f"{name} {problem}. Name one of {', '.join(spatial)} with {option('layer')}.")


class _LayerTable(Table):
    place = "feature"

    def __init__(self, path: Path, name: str, layer: str, fields: list[str], features: int) -> None:
        self._path, self._layer, self._features = path, layer, features
        self._fields = [*fields, GEOMETRY]
        super().__init__(name, self._fields)

    def _stored_batches(self, positions: list[int]) -> Iterator[StoredBatch]:
        names = [self._fields[position] for position in positions]
        fields = [name for name in names if name != GEOMETRY]
        rows = 0
        options = {"layer": self._layer, "columns": fields, "batch_size": BATCH_ROWS, "use_pyarrow": True}
        with reporting_damage(self.name), pyogrio.open_arrow(self._path, **options) as (meta, batches):
            geometry = meta["geometry_name"] or "wkb_geometry"
            for batch in batches:
                arrays = [batch[geometry if name == GEOMETRY else name] for name in names]
                yield StoredBatch(arrays, range(rows + 1, rows + len(batch) + 1))
                rows += len(batch)
        if rows < self._features:
            raise InputError(
                f"{self.name} gives {rows:,} of its {self._features:,} features: it is truncated, "
                "or holds deleted ones. Export it again."
            )
