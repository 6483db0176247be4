"""One layer of a vector file, read a batch of features at a time."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from xml.parsers.expat import ExpatError

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from canopy_bench.core.errors import InputError
from canopy_bench.io.crs import LON_LAT
from canopy_bench.io.files import reporting
from canopy_bench.io.tables.table import BATCH_ROWS

_LATIN_1 = "ISO-8859-1"
_DAMAGE = (DataSourceError, DataLayerError, ExpatError, OSError, RecursionError, ValueError)


class Features(NamedTuple):
    ids: np.ndarray
    geometries: pa.Array
    """As WKB."""
    columns: dict[str, pa.Array]


@dataclass(frozen=True)
class GdalLayer:
    path: Path
    """A temporary copy, for a file in an archive."""
    file: str
    """As the user knows it."""
    name: str
    kind: str | None
    """Of its geometries, such as `Point Z` or `Unknown`. None for a plain table."""

    @property
    def fields(self) -> list[str]:
        return [self._text(name.encode()) for name in self._info["fields"]]

    @property
    def key(self) -> str:
        """Returns the name of the features' ids."""
        return str(self._info["fid_column"] or "id")

    def declared_crs(self, given: str | None) -> str | None:
        crs: str | None = self._info["crs"]
        if crs and "undefined" in crs[:40].lower():
            return None
        # GDAL reports longitude and latitude for any GeoJSON that names no CRS, whatever its numbers are.
        is_assumed = self._info["driver"].startswith("GeoJSON") and crs in (LON_LAT, "EPSG:4979")
        return None if given and is_assumed else crs

    def batches(self, fields: Sequence[str]) -> Iterator[Features]:
        stored_names = dict(zip(self.fields, self._info["fields"], strict=True))
        options = {"layer": self.name, "encoding": self._encoding, "return_fids": True}
        is_streamed, rows = "Point" in (self.kind or ""), 0
        with reporting_damage(self.file):
            # Only this reader turns curves, such as plots drawn as circles, into lines.
            shapes = None if is_streamed else self._geometries()
            with pyogrio.open_arrow(
                self.path,
                columns=[stored_names[field] for field in fields],
                read_geometry=is_streamed,
                batch_size=BATCH_ROWS,
                use_pyarrow=True,
                **options,
            ) as (meta, batches):
                while (batch := _next_batch(batches)) is not None:
                    geometry = meta["geometry_name"] or "wkb_geometry"
                    geometries = batch[geometry] if shapes is None else shapes.slice(rows, len(batch))
                    named = batch.remove_column(0)  # The features' ids come first, and may have a field's name.
                    columns = {field: self._plain(named[stored_names[field]]) for field in fields}
                    yield Features(batch.column(0).to_numpy(), geometries, columns)
                    rows += len(batch)
        if rows < self._info["features"]:
            raise InputError(
                f"{self.file} gives {rows:,} of its {self._info['features']:,} features: it is truncated, "
                "or holds deleted ones. Export it again."
            )

    def _geometries(self) -> pa.Array:
        with _quiet():
            _, ids, shapes, _ = pyogrio.raw.read(
                self.path, layer=self.name, encoding=self._encoding, columns=[], force_2d=True, return_fids=True
            )
        return pa.nulls(len(ids), pa.binary()) if shapes is None else pa.array(shapes, pa.large_binary())

    @cached_property
    def _shapefile_encoding(self) -> str | None:
        if self.path.suffix.lower() != ".shp":
            return None
        with reporting_damage(self.file):
            _check_length(self.path, self.file)
            try:
                return str(pyogrio.read_info(self.path)["encoding"])
            except UnicodeDecodeError:
                return "UTF-8"  # A field's name is cut at ten bytes, which may be inside a character.

    @property
    def _encoding(self) -> str | None:
        """Latin-1 passes every byte on, so that `_text` can decode what GDAL would not."""
        return _LATIN_1 if self._shapefile_encoding == "UTF-8" else self._shapefile_encoding

    @cached_property
    def _info(self) -> dict[str, Any]:
        with reporting_damage(self.file), _quiet():
            return dict(pyogrio.read_info(self.path, layer=self.name, encoding=self._encoding))

    def _plain(self, column: pa.Array) -> pa.Array:
        # GDAL gives a field of mixed types as text, marked as JSON.
        column = column.storage if isinstance(column, pa.ExtensionArray) else column
        if not pa.types.is_string(column.type) or not pc.string_is_ascii(column).false_count:
            return column
        cells = column.cast(pa.binary()).to_pylist()
        return pa.array([None if cell is None else self._text(cell) for cell in cells], pa.string())

    def _text(self, stored: bytes) -> str:
        """A character that was cut in two becomes the replacement character."""
        text = stored.decode(errors="replace")
        if self._encoding != _LATIN_1:
            return text
        in_file = text.encode(_LATIN_1, errors="replace")
        try:
            return in_file.decode()  # Also where the .cpg file is lost: Latin-1 text is hardly ever valid UTF-8.
        except UnicodeDecodeError:
            return in_file.decode(errors="replace") if self._shapefile_encoding == "UTF-8" else text


def reporting_damage(name: str) -> AbstractContextManager[None]:
    return reporting(
        f"{name} is truncated, or is not a complete GeoPackage, GeoJSON, shapefile or KML file. "
        "Copy or export it again.",
        *_DAMAGE,
    )


def _quiet() -> warnings.catch_warnings:
    """GDAL's warnings are about single features, which callers name."""
    return warnings.catch_warnings(action="ignore")


def _next_batch(batches: pa.RecordBatchReader) -> pa.RecordBatch | None:
    with _quiet():
        return next(batches, None)


def _check_length(shapefile: Path, name: str) -> None:
    """Refuses a truncated shapefile, whose last features GDAL would silently give no geometry."""
    with shapefile.open("rb") as file:
        stated = 2 * int.from_bytes(file.read(28)[24:], "big")
    if shapefile.stat().st_size < stated:
        raise InputError(f"{name} is truncated or is not a shapefile. Copy or export it again.")
