"""The placemarks of KML documents, as one layer.

GDAL makes a layer of each folder and parses the file anew for each, reads a typed '12,5' as 12, and loses a KMZ's
typed fields. Here every value stays text, for the reader of numbers to judge.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np
import pyarrow as pa
import shapely

from canopy_bench.core.errors import InputError
from canopy_bench.io.crs import LON_LAT
from canopy_bench.io.vectors.layer import Features, reporting_damage

_PATHS = {"name": "name", "description": "description", "timestamp": "TimeStamp/when"}


class _Placemark(NamedTuple):
    folders: tuple[str, ...]
    """From the outermost to its own."""
    element: Element


@dataclass(frozen=True)
class KmlLayer:
    file: str
    name: str
    folders: tuple[str, ...]
    features: Features
    kind = "Unknown"
    key = "id"

    @property
    def fields(self) -> list[str]:
        return list(self.features.columns)

    def declared_crs(self, given: str | None) -> str:
        return LON_LAT

    def batches(self, fields: Sequence[str]) -> Iterator[Features]:
        yield self.features._replace(columns={field: self.features.columns[field] for field in fields})


def kml_layer(documents: Sequence[Path], file: str, wanted: str | None) -> KmlLayer:
    """Returns all placemarks, or those in the folder `wanted` if there is one."""
    with reporting_damage(file):
        marks = [mark for document in documents for mark in _placemarks(_parsed(document), ())]
    if not marks:
        raise InputError(f"{file} holds no placemark. If it links to other files, give those.")
    folders = tuple(dict.fromkeys(name for mark in marks for name in mark.folders))
    if wanted in folders:
        marks = [mark for mark in marks if wanted in mark.folders]
    rows = [_values(mark.element) for mark in marks]
    if len({mark.folders for mark in marks}) > 1:
        rows = [{"folder": "/".join(mark.folders)} | row for mark, row in zip(marks, rows, strict=True)]
    fields = dict.fromkeys(field for row in rows for field in row)
    columns = {field: pa.array([row.get(field) or None for row in rows], pa.string()) for field in fields}
    geometries = pa.array(shapely.to_wkb([_geometry(mark.element) for mark in marks]), pa.binary())
    name = wanted if wanted and wanted in folders else Path(file).stem
    return KmlLayer(file, name, folders, Features(np.arange(len(marks)), geometries, columns))


def _parsed(document: Path) -> Element:
    """Parses without namespaces, which differ by version and which ArcGIS leaves undeclared."""
    tree, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler = lambda tag, attributes: tree.start(tag.rpartition(":")[2], attributes)
    parser.EndElementHandler = lambda tag: tree.end(tag.rpartition(":")[2])
    parser.CharacterDataHandler = tree.data
    parser.Parse(document.read_bytes().lstrip(), True)
    return tree.close()


def _placemarks(parent: Element, folders: tuple[str, ...]) -> Iterator[_Placemark]:
    for child in parent:
        if child.tag == "Placemark":
            yield _Placemark(folders, child)
        elif child.tag == "Folder":
            yield from _placemarks(child, (*folders, child.findtext("name", "").strip()))
        elif child.tag == "Document":
            yield from _placemarks(child, folders)


def _values(mark: Element) -> dict[str, str]:
    own = {field: text for field, path in _PATHS.items() if (text := mark.findtext(path, "").strip())}
    data = {item.get("name", ""): item.findtext("value", "").strip() for item in mark.iter("Data")}
    data |= {item.get("name", ""): (item.text or "").strip() for item in mark.iter("SimpleData")}
    # Column names are matched in any letter case, and the user's own come first.
    return {field: text for field, text in own.items() if field not in map(str.lower, data)} | data


def _geometry(mark: Element) -> shapely.Geometry | None:
    """Returns its polygons if it has any, as a pin beside them only shows their name. None for what cannot be read."""
    try:
        polygons = [
            shapely.Polygon(_points(polygon.find("outerBoundaryIs")), _holes(polygon))
            for polygon in mark.iter("Polygon")
        ]
        lines = [shapely.LineString(_points(line)) for tag in ("LineString", "LinearRing") for line in mark.iter(tag)]
        parts = polygons or lines or [shapely.Point(_points(point)) for point in mark.iter("Point")]
    except (ValueError, shapely.errors.GEOSException):
        return None
    if len(parts) == 1:
        return parts[0]
    return shapely.MultiPolygon(parts) if polygons else shapely.GeometryCollection(parts)


def _holes(polygon: Element) -> list[np.ndarray]:
    return [_points(ring) for ring in polygon.iterfind("innerBoundaryIs/LinearRing")]


def _points(element: Element | None) -> np.ndarray:
    """Returns longitudes and latitudes, without altitudes."""
    text = "" if element is None else element.findtext(".//coordinates", "")
    tuples = re.sub(r"\s*,\s*", ",", text).split()
    return np.array([each.split(",")[:2] for each in tuples], float).reshape(len(tuples), 2)
