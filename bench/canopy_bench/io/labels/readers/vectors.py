"""The layers of vector files, as tables with a column of geometries."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from pathlib import Path

from canopy_bench.io.labels.options import LabelOptions, option
from canopy_bench.io.labels.source import Source
from canopy_bench.io.tables.table import StoredBatch, Table
from canopy_bench.io.vectors.opening import Layer, only_layer, open_layers

GEOMETRY = "(geometry)"  # no field of a layer is likely to share this name


def vector_sources(path: Path, options: LabelOptions) -> Iterator[Source]:
    """Yields one layer of the file, or of each file in an archive."""
    with open_layers(path, options.layer, option("layer")) as layers:
        for file, of_file in groupby(layers, lambda layer: layer.file):
            layer = only_layer(file, list(of_file), option("layer"))
            table = Table(layer.file, [*layer.fields, GEOMETRY], partial(_batches, layer), place="feature")
            yield Source(table, GEOMETRY if layer.kind else None, layer.declared_crs(options.crs))


def _batches(layer: Layer, positions: list[int]) -> Iterator[StoredBatch]:
    header = [*layer.fields, GEOMETRY]
    names = [header[position] for position in positions]
    for _, geometries, columns in layer.batches([name for name in names if name != GEOMETRY]):
        yield StoredBatch([geometries if name == GEOMETRY else columns[name] for name in names])
