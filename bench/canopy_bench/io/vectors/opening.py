"""Finding the layers of a vector file or of an archive, and choosing among them."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyogrio

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import first_few, printable
from canopy_bench.io.files import members_of, unpacked
from canopy_bench.io.vectors.formats import FORMATS, SHAPEFILE_PARTS, vector_members
from canopy_bench.io.vectors.kml import KmlLayer, kml_layer
from canopy_bench.io.vectors.layer import GdalLayer, reporting_damage

Layer = GdalLayer | KmlLayer
_LISTED = 30


@contextmanager
def open_layers(path: Path, wanted: str | None, setting: str) -> Iterator[list[Layer]]:
    """Yields the layers that have geometries, or those called `wanted`, which may also be a file in an archive."""
    with ExitStack() as copies:
        layers = _layers(path, str(path), wanted, copies)
        spatial = [layer for layer in layers if layer.kind] or layers
        if wanted is None:
            yield spatial
        elif named := [layer for layer in layers if layer.name == wanted or layer.file == f"{path}/{wanted}"]:
            yield named
        else:
            folders = [name for layer in spatial if isinstance(layer, KmlLayer) for name in layer.folders]
            names = folders or [layer.name for layer in spatial]
            raise InputError(f"{path} has no layer '{printable(wanted)}'. Name one of {_listed(names)} with {setting}.")


def only_layer(path: object, layers: Sequence[Layer], setting: str) -> Layer:
    if len(layers) == 1:
        return layers[0]
    names = [layer.name for layer in layers]
    if len(set(names)) < len(names):
        names = [layer.file.removeprefix(f"{path}/") for layer in layers]
    raise InputError(f"{path} has {len(layers)} layers. Name one of {_listed(names)} with {setting}.")


def _listed(names: list[str]) -> str:
    return printable(first_few(names, _LISTED))


def _layers(path: Path, file: str, wanted: str | None, copies: ExitStack) -> list[Layer]:
    suffix = path.suffix.lower()
    if suffix == ".zip":
        return _zipped_layers(path, file, wanted, copies)
    if suffix == ".kmz":
        with unpacked(path, [member for member in members_of(path) if member.lower().endswith(".kml")]) as documents:
            return [kml_layer(list(documents.values()), file, wanted)]
    if suffix == ".kml":
        return [kml_layer([path], file, wanted)]
    # pyogrio warns that it drops measures, which nothing here uses.
    with reporting_damage(file), warnings.catch_warnings(action="ignore"):
        return [GdalLayer(path, file, name, kind) for name, kind in pyogrio.list_layers(path)]


def _zipped_layers(path: Path, file: str, wanted: str | None, copies: ExitStack) -> list[Layer]:
    members = members_of(path)
    vectors = vector_members(members)
    if not vectors:
        raise InputError(f"{file} does not hold {FORMATS}. Unzip it first.")
    layers = []
    for vector in vectors:
        beside = {vector.lower().removesuffix(".shp") + suffix for suffix in SHAPEFILE_PARTS}
        parts = [name for name in members if name == vector or name.lower() in beside or name.startswith(f"{vector}/")]
        copy_of = copies.enter_context(unpacked(path, parts))
        # A geodatabase is a folder.
        copy = copy_of.get(vector) or copy_of[parts[0]].parent
        layers += _layers(copy, f"{file}/{vector}", wanted, copies)
    return layers
