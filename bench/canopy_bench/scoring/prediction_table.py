"""A prediction table, streamed: one pass to survey its labels, then any number over its rows."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from canopy_bench.core.digests import digest, scramble
from canopy_bench.core.errors import InputError
from canopy_bench.io.tables import Table
from canopy_bench.io.values import Settings, Tags, Target, ValueReader
from canopy_bench.io.values.histogram import Histogram
from canopy_bench.results.record import FORMAT, newer_format
from canopy_bench.scoring.blocks import MAX_BLOCKS, NO_BLOCK, BlockSource
from canopy_bench.scoring.cells import coded, distinct_texts, measured, truth
from canopy_bench.scoring.columns import describes_noise, label_column, prediction_columns
from canopy_bench.scoring.meanings import refuse_unused_uncertainty
from canopy_bench.scoring.positions import PositionSurvey, points_of
from canopy_bench.scoring.repeats import SeenIds, each_id_once
from canopy_bench.scoring.table_values import Encodings, PredictionReader
from canopy_evaluators.bins import LABEL, PREDICTED, Binning
from canopy_evaluators.bootstrap import RESAMPLES, check_resamples
from canopy_evaluators.scheme import MAX_BINS, Scheme
from canopy_evaluators.statistics import SPREAD_COLUMNS, Predictions

METADATA_KEY = "canopy_bench"
FAMILIARITY = "familiarity"
FAMILIAR, UNFAMILIAR = "familiar", "unfamiliar"
IMAGERY_YEAR, IMAGERY_SIGNATURE = "imagery_year", "imagery_signature"
_FOR_ESTIMATES = ("track", IMAGERY_YEAR, IMAGERY_SIGNATURE)
"""They tell which labels share their noise, and on which imagery each was tested."""


@dataclass(frozen=True)
class TableOptions:
    label: str | None = None
    block: str | None = None
    independent: bool = False
    family: str | None = None
    resamples: int = RESAMPLES
    scheme: dict[str, Any] = field(default_factory=dict)
    """Fields of `Scheme` that replace the table's own, or the defaults."""
    task_name: str | None = None
    columns: Mapping[str, str | float] = field(default_factory=dict)
    """What columns mean, as `--column` says it."""
    encodings: Encodings = field(default_factory=Encodings)


@dataclass(frozen=True)
class Chunk:
    """Rows that have a label and a block. A row with no prediction, a gap, has NaN quantiles."""

    rows: Predictions
    block: np.ndarray
    """Numbered from 0, in an order that has nothing to do with position."""
    key: np.ndarray
    """A hash of the label and its block."""
    carried: dict[str, pa.Array]
    """Columns that go into `predictions.parquet` as they are."""

    def with_quantiles(self, levels: tuple[float, ...], quantiles: np.ndarray) -> "Chunk":
        return replace(self, rows=replace(self.rows, levels=levels, quantiles=quantiles))

    def where(self, keep: np.ndarray) -> "Chunk":
        if keep.all():
            return self
        rows = self.rows
        columns = {name: values[keep] for name, values in rows.columns.items()}
        kept = Predictions(rows.label[keep], rows.levels, rows.quantiles[:, keep], columns=columns)
        carried = {name: values.filter(keep) for name, values in self.carried.items()}
        return Chunk(kept, self.block[keep], self.key[keep], carried)


class _Batch(NamedTuple):
    cells: pa.RecordBatch
    stored_labels: np.ndarray
    block_names: pa.Array | None
    block_keys: np.ndarray
    first_row: int


class PredictionTable:
    def __init__(self, table: Table, options: TableOptions, foreign: bool = False) -> None:
        """A `foreign` table, one that a user gave, is refused for doubtful columns, values or ids."""
        check_resamples(options.resamples)
        self.table, self.options = table, options
        self.about = _metadata(table)
        self.scheme = scheme_of(table, options)
        self.label = label_column(table, options.label)
        independent = options.independent or (self.about.get("independent", False) and not options.block)
        self.blocks = BlockSource.find(table, options.block, independent, self.label)
        for column in self.scheme.columns:
            table.find(column, "--by")
        attributes = [self.label, self.blocks.column or "", *self.scheme.columns]
        self.predictions = prediction_columns(table, self.scheme.levels, options.family, attributes)
        if self.label in (*self.predictions.names, self.blocks.column):
            raise InputError(f"'{self.label}' cannot be both the label and a prediction or the block.")
        self._unjudged = foreign
        source, target = f"{table.name}: column '{self.label}'", Target.of(self.scheme)
        self._labels = ValueReader(source, target, options.encodings.labels, Settings(), Tags(name=self.label))
        if foreign:
            refuse_unused_uncertainty(table, self.predictions, attributes, options.family)
        with each_id_once(table) if foreign and "label_id" in table.columns else nullcontext() as ids:
            self._survey(ids)
        # The labels of a result were judged when it was made.
        if foreign and self.about.get("labels_digest") != self.labels_digest:
            self._labels.judge()
        if self.count == 0:
            raise InputError(f"{table.name} has no row with a label and a block. Dropped: {self.dropped}.")

    @property
    def binnings(self) -> list[Binning]:
        scheme, columns = self.scheme, self.table.columns
        return [
            Binning(PREDICTED, scheme.edges),
            Binning(LABEL, scheme.edges),
            *([Binning("slope", scheme.slope_edges)] if "slope" in columns else []),
            *([Binning("border", categories=("interior", "border"))] if "border" in columns else []),
            *([Binning(FAMILIARITY, categories=self.categories[FAMILIARITY])] if self._is_marked else []),
            *(Binning(name, edges, self.categories.get(name, ())) for name, edges in scheme.columns.items()),
        ]

    @property
    def _is_marked(self) -> bool:
        """Whether a run has said which of its labels are unlike those of training."""
        return bool(self.about) and FAMILIARITY in self.table.columns and FAMILIARITY not in self.scheme.columns

    @property
    def task(self) -> dict[str, Any]:
        """The task that the table names, if it still holds exactly that task's labels; else one of its own."""
        named = self.about.get("task")
        intact = self.about.get("labels_digest", self.labels_digest) == self.labels_digest
        if named and intact and Scheme(**named["scheme"]) == self.scheme:
            return {**named, "name": self.options.task_name or named["name"]}
        fingerprint = digest(self.labels_digest, self.scheme.to_json())
        return {
            "name": self.options.task_name or f"labels-{fingerprint[:8]}",
            "fingerprint": fingerprint,
            "data": named["data"] if named else "given",
            "credit": named["credit"] if named else None,
            "reduction": (named or self.about).get("reduction"),
            "scheme": self.scheme.to_json(),
        }

    def chunks(self) -> Iterator[Chunk]:
        """The first pass over a foreign table ends by judging its predictions."""
        present, encodings = self.table.columns, self.options.encodings
        scales = {"clean_label": encodings.labels.scale, **dict.fromkeys(SPREAD_COLUMNS, encodings.sd_scale)}
        coordinates = self.positions.columns if self.positions else ()
        scales |= dict.fromkeys(filter(describes_noise, present), encodings.labels.scale)
        optional = ["slope", *scales, "lon", "lat", *coordinates, *(["fold"] if self.about.get("climatology") else [])]
        numbers = [name for name in optional if name in present and name not in self.categories]
        numbers += [name for name, edges in self.scheme.columns.items() if edges]
        others = [*(name for name in ("label_id", "border") if name in present), *self.categories]
        if self.about.get("task"):
            others += [name for name in _FOR_ESTIMATES if name in present]
        reader = PredictionReader(self.table.name, self.predictions, Target.of(self.scheme), encodings, self._unjudged)
        for read in self._batches([*self.predictions.names, *numbers], others):
            batch, label, keys = read.cells, self._labels.read(read.stored_labels, remember=False), read.block_keys
            columns = {name: _numbers(batch, name, scales.get(name)) for name in numbers if name not in coordinates}
            if coordinates:
                columns.update(zip(coordinates, points_of(batch, coordinates), strict=True))
            carried = {"label_id": pa.array(np.arange(len(batch)) + read.first_row)}
            carried |= {name: batch[name] for name in others}
            carried |= {name: pa.array(values) for name, values in columns.items()}
            if read.block_names is not None:
                carried["block"] = read.block_names
            if "border" in present:
                columns["border"] = coded(batch["border"], "border", truth)
            for name, categories in self.categories.items():
                columns[name] = coded(batch[name], name, categories.index)
            rows = Predictions(label, self.predictions.levels, reader.quantiles(batch, label), columns=columns)
            chunk = Chunk(rows, self._block_numbers(keys, read.first_row), _row_keys(label, keys), carried)
            yield chunk.where(~np.isnan(label) & (keys != NO_BLOCK))
        if self._unjudged:
            reader.judge()
            self._unjudged = False

    def _batches(self, numbers: list[str], others: list[str]) -> Iterator[_Batch]:
        numbers = list(dict.fromkeys([self.label, *numbers, *self.blocks.coordinates]))
        others = [name for name in dict.fromkeys([*others, self.blocks.column or ""]) if name and name not in numbers]
        first = 0
        for batch in self.table.batches(numbers, others):
            names, stored = self.blocks.names(batch), batch[self.label].to_numpy(zero_copy_only=False)
            yield _Batch(batch, stored, names, self.blocks.keys(names, first, len(batch)), first)
            first += len(batch)

    def _block_numbers(self, keys: np.ndarray, first: int) -> np.ndarray:
        if self.blocks.independent:
            return np.arange(first, first + len(keys))
        encoded = pc.dictionary_encode(pa.array(keys))
        return np.searchsorted(self._block_keys, encoded.dictionary.to_numpy())[encoded.indices.to_numpy()]

    def _survey(self, ids: SeenIds | None) -> None:
        found: dict[str, set[str]] = {name: set() for name, edges in self.scheme.columns.items() if not edges}
        if self._is_marked:
            found[FAMILIARITY] = {FAMILIAR, UNFAMILIAR}
        dropped, blocks = Counter(self.about.get("dropped", {})), set[int]()
        self.count, self.least, self.greatest, total = 0, np.inf, -np.inf, 0
        self.histogram = Histogram()
        spare = set(self.table.columns) - {self.label, self.blocks.column, *self.predictions.names, *found}
        places = PositionSurvey(() if self.blocks.independent else spare)
        for read in self._batches(list(places.columns), [*found, "label_id"] if ids else list(found)):
            batch, label, keys = read.cells, self._labels.read(read.stored_labels), read.block_keys
            if ids:
                ids.add(batch["label_id"])
            labelled = ~np.isnan(label)
            kept = labelled & (keys != NO_BLOCK)
            dropped.update(missing_label=int((~labelled).sum()), no_block=int(labelled.sum() - kept.sum()))
            places.add(batch, keys, kept)
            label, keys = label[kept], keys[kept]
            self.count += len(label)
            self.histogram.add(label)
            self.least, self.greatest = label.min(initial=self.least), label.max(initial=self.greatest)
            total += int(_row_keys(label, keys).sum())
            if not self.blocks.independent:
                blocks.update(pc.unique(pa.array(keys)).to_numpy().tolist())
            for name, values in found.items():
                values.update(distinct_texts(batch[name], name)[0])
            self._check_limits(len(blocks), found)
        outside = self._labels.dropped["out_of_range"]
        dropped.update(missing_label=-outside, out_of_range=outside)
        self.dropped = dict(+dropped)
        self.labels_digest = digest(self.count, total % 2**64)
        self.categories = {name: sorted(values, key=_numbers_in_order) for name, values in found.items()}
        self.block_count = self.count if self.blocks.independent else len(blocks)
        self._block_keys = np.array(sorted(blocks), np.uint64)
        self.positions = places.positions(self._block_keys)

    def _check_limits(self, blocks: int, categories: dict[str, set[str]]) -> None:
        if blocks > MAX_BLOCKS:
            raise InputError(
                f"{self.table.name} has more than the limit of {MAX_BLOCKS:,} blocks. Use larger blocks or, "
                "if each label is its own, --independent."
            )
        for name, values in categories.items():
            if len(values) > MAX_BINS:
                raise InputError(f"'{name}' has more distinct values than the limit of {MAX_BINS} bins. Give edges.")


def scheme_of(table: Table, options: TableOptions) -> Scheme:
    known, given = Scheme(**_metadata(table).get("task", {}).get("scheme", {})).to_json(), options.scheme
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


def _numbers(batch: pa.RecordBatch, name: str, scale: float | None) -> np.ndarray:
    if name in ("x", "y"):  # Any number is a coordinate.
        return np.asarray(batch[name].to_numpy(zero_copy_only=False))
    return measured(batch[name]) * scale if scale else measured(batch[name])


def _row_keys(label: np.ndarray, block_keys: np.ndarray) -> np.ndarray:
    """Labels count in float32, so that a table keeps its fingerprint when it is saved with 15 digits."""
    return scramble((label + 0.0).astype(np.float32).view(np.uint32) ^ block_keys)


def _numbers_in_order(text: str) -> tuple[int, str]:
    return len(text) if text.isdigit() else 0, text


def _metadata(table: Table) -> dict[str, Any]:
    try:
        about: dict[str, Any] = json.loads(table.metadata.get(METADATA_KEY.encode(), b"{}"))
        newer = about.get("format", FORMAT) > FORMAT
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"The {METADATA_KEY} metadata of {table.name} is damaged. Save it without.") from error
    if newer:
        raise newer_format(table.name, about["format"])
    return about
