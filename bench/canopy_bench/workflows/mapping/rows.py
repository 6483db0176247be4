"""A result that was trained on a table predicts the rows of another."""

import filecmp
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import bar, log
from canopy_bench.core.storage import whole_file
from canopy_bench.io.imagery.features import are_new
from canopy_bench.io.imagery.rows import packed
from canopy_bench.io.tables import Table
from canopy_bench.io.tables.copying import copied_batches
from canopy_bench.io.tables.writing import write_batches
from canopy_bench.workflows.mapping.imagery_checks import refuse_other_rows
from canopy_bench.workflows.mapping.stored import UNFAMILIAR_BAND, StoredModel


def predicted_rows(stored: StoredModel, table: Table, allow_unfamiliar: bool) -> Iterator[dict[str, np.ndarray]]:
    """Yields the columns of a map's bands for each batch of the table. It reads all predictors before the first."""
    features = stored.input.features
    if not features:
        raise InputError(f"{stored.result.name} was trained on imagery, so it predicts imagery and not a table.")
    if lacking := [feature.name for feature in features if feature.name not in table.columns]:
        raise InputError(f"{table.name} lacks the predictor '{lacking[0]}'. Its columns are: {table.listing()}.")
    numbers = [feature.name for feature in features if not feature.categories]
    texts = [feature.name for feature in features if feature.categories]
    samples = [batch.take(np.arange(0, len(batch), len(batch) // 256 + 1)) for batch in table.batches(numbers, texts)]
    if samples and not allow_unfamiliar:
        refuse_other_rows(stored, pa.Table.from_batches(samples), table.name, for_map=True)
    names, rows, unfamiliar = column_names(stored, table), 0, 0
    for batch in bar("Predicting", filter(len, table.batches(numbers, texts)), len(samples)):
        scene = packed(features, batch)
        bands = stored.bands(scene, scene.held).reshape(len(names), -1)[:, : len(batch)]
        marks = bands[stored.band_names.index(UNFAMILIAR_BAND)]
        marks[are_new(features, batch)] = 1
        rows, unfamiliar = rows + len(batch), unfamiliar + int(marks.sum(where=marks > 0))
        yield dict(zip(names, bands, strict=True))
    if unfamiliar:
        log.info(f"{unfamiliar:,} of {rows:,} rows are marked unfamiliar: no interval has been tested on their like.")


def column_names(stored: StoredModel, table: Table) -> list[str]:
    """A name that the table has already, as Earth Engine's `mean`, gets a prefix."""
    names = []
    for name in stored.band_names:
        while name in table.columns:
            name = f"predicted_{name}"
        names.append(name)
    return names


def write_rows(
    stored: StoredModel, tables: Sequence[Table], out: Path, allow_unfamiliar: bool, overwrite: bool
) -> None:
    """Writes the tables' own rows and columns, with the predictions after them."""

    def batches() -> Iterator[pa.RecordBatch]:
        predicted = (columns for table in tables for columns in predicted_rows(stored, table, allow_unfamiliar))
        for columns, batch in zip(predicted, copied_batches(tables), strict=True):
            for name, values in columns.items():
                batch = batch.append_column(name, pa.array(values, from_pandas=True))
            yield batch

    out.parent.mkdir(parents=True, exist_ok=True)
    with whole_file(out) as draft:
        if not write_batches(batches(), draft, as_csv=out.suffix.lower() == ".csv"):
            raise InputError(f"{tables[0].name} has no rows to predict.")
        if out.exists() and not overwrite and not filecmp.cmp(draft, out, shallow=False):
            raise InputError(f"{out} exists and holds something else. Choose another --out, or pass --overwrite.")
