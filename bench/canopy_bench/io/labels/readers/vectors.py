"""The layers of vector files, as tables with a column of geometries."""

from collections.abc import Iterator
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
            yield Source(_LayerTable(layer), GEOMETRY if layer.kind else None, layer.declared_crs(options.crs))


class _LayerTable(Table):
    place = "feature"

    def __init__(self, layer: Layer) -> None:
        self._layer, self._fields = layer, [*layer.fields, GEOMETRY]
        super().__init__(layer.file, self._fields)

    def _stored_batches(self, positions: list[int]) -> Iterator[StoredBatch]:
        names, rows = [self._fields[position] for position in positions], 0
        for ids, geometries, columns in self._layer.batches([name for name in names if name != GEOMETRY]):
            arrays = [geometries if name == GEOMETRY else columns[name] for name in names]
            yield StoredBatch(arrays, range(rows + 1, rows + len(ids) + 1))
            rows += len(ids)
