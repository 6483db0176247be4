"""Reads a table's labels, blocks and predictions as typed rows."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from canopy_bench.core.errors import InputError
from canopy_bench.io.spellings import DEGREES, PLANAR, pairs_among
from canopy_bench.io.tables import Table
from canopy_bench.io.values import Encoding, Settings, Tags, Target, ValueReader
from canopy_bench.scoring.blocks import TASK_COORDINATES
from canopy_bench.scoring.cells import measured
from canopy_bench.scoring.prediction_table import Metadata, PredictionTable
from canopy_bench.scoring.survey import Batch, Source, surveyed
from canopy_bench.scoring.user_tables.blocks import BlockSource, points_of
from canopy_bench.scoring.user_tables.columns import PredictionColumns, label_column, prediction_columns
from canopy_bench.scoring.user_tables.meanings import refuse_unused_uncertainty
from canopy_bench.scoring.user_tables.repeats import with_unique_ids
from canopy_bench.scoring.user_tables.values import Encodings, PredictionReader
from canopy_evaluators.scheme import Scheme

_AS_STORED = Encoding(nodata=(np.nan,))


@dataclass(frozen=True)
class TableOptions:
    label: str | None = None
    block: str | None = None
    independent: bool = False
    family: str | None = None
    scheme: dict[str, Any] = field(default_factory=dict)
    """Fields of `Scheme` that replace the table's own, or the defaults."""
    task_name: str | None = None
    columns: Mapping[str, str | float] = field(default_factory=dict)
    """What columns mean, as `--column` says it."""
    encodings: Encodings = field(default_factory=Encodings)


def read_table(table: Table, options: TableOptions) -> PredictionTable:
    """Reads a user's table, and refuses doubtful columns, values and ids."""
    metadata = Metadata.of(table)
    if metadata.labels_digest and options.encodings.labels == Encoding():
        # A result's labels hold no fills, so a 9999 among them is real, unless they have been changed since.
        as_stored = replace(options, encodings=replace(options.encodings, labels=_AS_STORED))
        with suppress(InputError):
            stored = _Reader(table, as_stored, metadata, None).prediction_table()
            if stored.metadata.labels_digest == metadata.labels_digest:
                return stored
    return _Reader(table, options, metadata, None).prediction_table()


def read_checked(
    table: Table, options: TableOptions, metadata: Metadata, predictions: PredictionColumns
) -> PredictionTable:
    """Reads labels and predictions that were checked before, so no column is guessed and no number is a fill."""
    options = replace(options, encodings=Encodings(_AS_STORED, _AS_STORED, _AS_STORED))
    return _Reader(table, options, metadata, predictions).prediction_table()


class _Reader:
    def __init__(
        self, table: Table, options: TableOptions, metadata: Metadata, checked: PredictionColumns | None
    ) -> None:
        self._table, self._options, self._is_checked = table, options, checked is not None
        self._scheme = scheme = scheme_of(metadata, options)
        self._label = label = label_column(table, options.label)
        independent = options.independent or (metadata.independent and not options.block)
        self._metadata = replace(metadata, independent=independent)
        self._blocks = blocks = BlockSource(table, options.block, independent, label)
        for column in scheme.columns:
            table.find(column, "--by")
        attributes = [label, blocks.column or "", *scheme.columns]
        self._predictions = checked or prediction_columns(table, scheme.levels, options.family, attributes)
        if label in (*self._predictions.names, blocks.column):
            raise InputError(f"'{label}' cannot be both the label and a prediction or the block.")
        if not checked:
            refuse_unused_uncertainty(table, self._predictions, attributes, options.family)
        source = f"{table.name}: column '{label}'"
        self._labels = ValueReader(source, Target.of(scheme), options.encodings.labels, Settings(), Tags(name=label))
        categories = [name for name, edges in scheme.columns.items() if not edges]
        spare = set(table.columns) - {label, blocks.column, *self._predictions.names, *categories}
        pairs = [] if independent else pairs_among(spare, [TASK_COORDINATES, *DEGREES, *PLANAR])
        self._coordinates: tuple[str, ...] = pairs[0] if pairs else ()

    def prediction_table(self) -> PredictionTable:
        name, levels, columns = self._table.name, self._predictions.levels, self._table.columns
        coordinates, blocks_from = self._coordinates, self._blocks.method
        source = Source(name, self._scheme, levels, self._metadata, columns, coordinates, blocks_from, self._read)
        table = surveyed(source)
        # The labels of a result were judged when it was made.
        if not self._is_checked and self._metadata.labels_digest != table.metadata.labels_digest:
            self._labels.judge()
        dropped, outside = Counter(table.metadata.dropped), self._labels.dropped["out_of_range"]
        dropped.update(missing_label=-outside, out_of_range=outside)
        if table.count == 0:
            raise InputError(f"{name} has no row with a label and a block. Dropped: {dict(+dropped)}.")
        metadata = replace(table.metadata, dropped=dict(+dropped))
        table = replace(table, metadata=metadata, family=self._predictions.family)
        return table.with_task(name=self._options.task_name) if self._options.task_name else table

    def _read(self, numbers: list[str], cells: list[str], with_quantiles: bool) -> Iterator[Batch]:
        """The pass without quantiles checks the ids, and the first with them ends by judging the predictions."""
        table, blocks, judging, first = self._table, self._blocks, with_quantiles and not self._is_checked, 0
        reader = PredictionReader(
            table.name, self._predictions, Target.of(self._scheme), self._options.encodings, judging
        )
        checks_ids = "label_id" in table.columns and not (with_quantiles or self._is_checked)
        as_numbers = [self._label, *numbers, *blocks.coordinates, *(self._predictions.names if with_quantiles else ())]
        others = [*cells, blocks.column, "label_id" if checks_ids else None]
        as_stored = [name for name in dict.fromkeys(others) if name and name not in as_numbers]
        batches = table.batches(list(dict.fromkeys(as_numbers)), as_stored)
        for batch in with_unique_ids(table, batches) if checks_ids else batches:
            stored = batch[self._label].to_numpy(zero_copy_only=False)
            label, names = self._labels.read(stored, remember=not with_quantiles), blocks.names(batch)
            yield Batch(
                label=label,
                block_names=names,
                block_keys=blocks.keys(names, first, len(batch)),
                numbers={name: self._numbers(batch, name) for name in numbers},
                cells={name: batch[name] for name in cells},
                quantiles=reader.quantiles(batch, label) if with_quantiles else None,
            )
            first += len(batch)
        if judging:
            reader.judge()
            self._is_checked = True

    def _numbers(self, batch: pa.RecordBatch, name: str) -> np.ndarray:
        if name in self._coordinates:
            return np.asarray(points_of(batch, self._coordinates)[self._coordinates.index(name)])
        if name in ("x", "y"):  # Any number is a coordinate.
            return np.asarray(batch[name].to_numpy(zero_copy_only=False))
        return measured(batch[name]) * self._options.encodings.scale_of(name)


def scheme_of(metadata: Metadata, options: TableOptions) -> Scheme:
    known, given = Scheme(**metadata.task.get("scheme", {})).to_json(), options.scheme
    if unknown := sorted(given.keys() - known.keys()):
        raise InputError(f"A scheme has no '{unknown[0]}'. Its keys are: {', '.join(known)}.")
    fields = {**known, **given}
    if fields["unit"] != known["unit"] and "edges" not in given:
        raise InputError(f"The default bins are in {known['unit']}. Give --bins in {fields['unit']}, as in 50,100,200.")
    if any(fields[key] != known[key] for key in ("target", "unit")) and "suspect" not in given:
        fields["suspect"] = None
    columns = {name.lower(): edges for name, edges in fields["columns"].items()}
    fields["slope_edges"] = columns.pop("slope", None) or fields["slope_edges"]
    columns.pop("border", None)
    for name in columns:
        if Scheme.reserves(name):
            raise InputError(f"'{name}' cannot be a bin column. Use --bins for labels and predictions, or rename it.")
    return Scheme(**{**fields, "columns": columns})
