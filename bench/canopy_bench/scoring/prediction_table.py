"""What the scorer takes: typed chunks of rows, and a description of them. It also stores them as Parquet."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from canopy_bench.core.errors import InputError
from canopy_bench.core.jobs import in_background
from canopy_bench.io.tables import Table
from canopy_bench.io.tables.table import BATCH_ROWS
from canopy_bench.results.record import FORMAT, newer_format
from canopy_evaluators.bins import Binning
from canopy_evaluators.levels import column_of, true_column_of
from canopy_evaluators.recalibration import CalibrationSet
from canopy_evaluators.scheme import Scheme
from canopy_evaluators.statistics import Predictions

FAMILIARITY = "familiarity"
FAMILIAR, UNFAMILIAR = "familiar", "unfamiliar"
IMAGERY_YEAR, IMAGERY_SIGNATURE = "imagery_year", "imagery_signature"
_METADATA_KEY = "canopy_bench"


@dataclass(frozen=True)
class Metadata:
    """A stored table carries this, so that it scores to the same result."""

    task: dict[str, Any] = field(default_factory=dict)
    """As a record has it."""
    labels_digest: str | None = None
    dropped: Mapping[str, int] = field(default_factory=dict)
    independent: bool = False
    """Whether each label is a block of its own."""
    notes: Sequence[str] = ()
    climatology: dict[str, Any] | None = None
    """The `levels`, and for each of the `folds` its training labels' quantiles."""

    @classmethod
    def of(cls, table: Table) -> Self:
        try:
            stored = json.loads(table.metadata.get(_METADATA_KEY.encode(), b"{}"))
            is_newer = stored.get("format", FORMAT) > FORMAT
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(f"The {_METADATA_KEY} metadata of {table.name} is damaged. Save it without.") from error
        if is_newer:
            raise newer_format(table.name, stored["format"])
        return cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})

    def for_parquet(self) -> dict[str, str]:
        text = json.dumps({"format": FORMAT, **asdict(self)})
        # The second key is where pandas finds a DataFrame's `attrs`.
        return {_METADATA_KEY: text, "PANDAS_ATTRS": json.dumps({_METADATA_KEY: text})}


@dataclass(frozen=True)
class Chunk:
    """A chunk's rows each have a label and a block. A row with no prediction, a gap, has NaN quantiles."""

    rows: Predictions
    block: np.ndarray
    """Numbered from 0, in an order that has nothing to do with position."""
    key: np.ndarray
    """A hash of the label and its block."""
    carried: dict[str, pa.Array]
    """Columns that go into `predictions.parquet` as they are."""

    @property
    def is_gap(self) -> np.ndarray:
        return np.asarray(np.isnan(self.rows.quantiles).any(axis=0))

    def where(self, keep: np.ndarray) -> "Chunk":
        if keep.all():
            return self
        rows = self.rows
        columns = {name: values[keep] for name, values in rows.columns.items()}
        kept = Predictions(rows.label[keep], rows.levels, rows.quantiles[:, keep], columns=columns)
        carried = {name: values.filter(keep) for name, values in self.carried.items()}
        return Chunk(kept, self.block[keep], self.key[keep], carried)

    def calibration_set(self) -> CalibrationSet:
        rows, columns = self.rows, self.rows.columns
        return CalibrationSet(
            rows.label, rows.levels, rows.quantiles, self.block, columns.get("slope"), columns.get("border")
        )


@dataclass(frozen=True)
class PredictionTable:
    name: str
    """Messages use it. For a file, it is the path."""
    scheme: Scheme
    levels: tuple[float, ...]
    metadata: Metadata
    binnings: list[Binning]
    count: int
    least: float
    median: float
    greatest: float
    """Of the labels."""
    block_count: int
    blocks_from: str
    block_places: np.ndarray | None
    """(2, mapped blocks): east and north in metres."""
    chunks: Callable[[], Iterator[Chunk]]
    """Each call makes a pass over the rows."""
    family: str | None = None
    """The distribution that turned a mean and an SD into the quantiles."""
    gap_reasons: Mapping[str, int] = field(default_factory=dict)
    """Counts of rows without a prediction. Any other such row counts as `missing_prediction`."""

    def with_task(self, **changes: Any) -> "PredictionTable":
        return replace(self, metadata=replace(self.metadata, task=self.metadata.task | changes))

    def saved_chunks(self, path: Path) -> Iterator[Chunk]:
        """Passes the chunks on while it writes them, gaps too."""
        writer, metadata = None, self.metadata.for_parquet()

        def write(chunk: Chunk) -> None:
            nonlocal writer
            quantiles = quantile_columns(chunk.rows.levels, chunk.rows.quantiles)
            batch = pa.record_batch({"label": chunk.rows.label, **quantiles, **chunk.carried}, metadata=metadata)
            # Floats barely compress, and trying would take as long as the scoring.
            writer = writer or pq.ParquetWriter(
                path,
                batch.schema,
                compression="none",
                use_dictionary=["block"],
                write_statistics=False,
                write_batch_size=BATCH_ROWS,
            )
            writer.write_batch(batch)

        try:
            yield from in_background(write, self.chunks())
        finally:
            if writer:
                writer.close()


def quantile_columns(levels: Sequence[float], quantiles: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip(map(column_of, levels), quantiles, strict=True))


def true_columns(levels: Sequence[float], quantiles: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip(map(true_column_of, levels), quantiles, strict=True))


def concatenated(sets: Sequence[CalibrationSet]) -> CalibrationSet:
    arrays = [name for name, values in vars(sets[0]).items() if isinstance(values, np.ndarray)]
    joined: dict[str, Any] = {name: np.hstack([getattr(each, name) for each in sets]) for name in arrays}
    return replace(sets[0], **joined)
