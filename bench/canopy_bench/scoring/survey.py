"""From any source of typed rows to a prediction table: one pass describes its labels, and later ones give chunks."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from canopy_bench.core.digests import digest, splitmix64
from canopy_bench.core.errors import InputError
from canopy_bench.core.jobs import in_background
from canopy_bench.io.values.histogram import Histogram
from canopy_bench.scoring.blocks import NO_BLOCK, BlockSurvey, block_numbers
from canopy_bench.scoring.cells import border_flag, coded, distinct_texts
from canopy_bench.scoring.prediction_table import (
    FAMILIAR,
    FAMILIARITY,
    IMAGERY_SIGNATURE,
    IMAGERY_YEAR,
    UNFAMILIAR,
    Chunk,
    Metadata,
    PredictionTable,
)
from canopy_evaluators.bins import LABEL, PREDICTED, Binning
from canopy_evaluators.levels import is_true_column
from canopy_evaluators.scheme import MAX_BINS, Scheme
from canopy_evaluators.statistics import LABEL_SD, SPREAD_COLUMNS, TRUE_VALUE, Predictions

_FOR_ESTIMATES = ("track", IMAGERY_YEAR, IMAGERY_SIGNATURE)
"""They tell which labels share their noise, and on which imagery each was tested."""


class Batch(NamedTuple):
    """Its numbers are float64 in the scheme's unit, with NaN where there is none."""

    label: np.ndarray
    block_names: pa.Array | None
    block_keys: np.ndarray
    numbers: dict[str, np.ndarray]
    cells: dict[str, pa.Array]
    quantiles: np.ndarray | None


@dataclass(frozen=True)
class Source:
    name: str
    scheme: Scheme
    levels: tuple[float, ...]
    metadata: Metadata
    columns: Sequence[str]
    coordinates: tuple[str, ...]
    """The two columns that place a label, or none."""
    blocks_from: str
    read: Callable[[list[str], list[str], bool], Iterator[Batch]]
    """It takes the columns that are wanted as numbers, those wanted as cells, and whether the quantiles are."""


def describes_noise(name: str) -> bool:
    """Tells whether a column holds the labels' SD, or the true value or one of its quantiles."""
    return name in (LABEL_SD, TRUE_VALUE) or is_true_column(name)


class _Survey:
    """It gathers what one pass over the labels and their blocks shows."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.texts = {name: set[str]() for name, edges in source.scheme.columns.items() if not edges}
        self.blocks, self.histogram = BlockSurvey(source.name, source.coordinates), Histogram()
        self.dropped = Counter(source.metadata.dropped)
        self.count, self.key_total, self.least, self.greatest = 0, 0, np.inf, -np.inf

    def add(self, batch: Batch) -> None:
        labelled, kept = ~np.isnan(batch.label), _has_label_and_block(batch)
        self.dropped.update(missing_label=int((~labelled).sum()), no_block=int(labelled.sum() - kept.sum()))
        label, keys = batch.label[kept], batch.block_keys[kept]
        self.count += len(label)
        self.key_total += int(_row_keys(label, keys).sum())
        self.least, self.greatest = label.min(initial=self.least), label.max(initial=self.greatest)
        self.histogram.add(label)
        if not self._source.metadata.independent:
            self.blocks.add(keys, [batch.numbers[name][kept] for name in self._source.coordinates])
        for name, values in self.texts.items():
            values.update(distinct_texts(batch.cells[name], name)[0])
            if len(values) > MAX_BINS:
                raise InputError(f"'{name}' has more distinct values than the limit of {MAX_BINS} bins. Give edges.")


def surveyed(source: Source) -> PredictionTable:
    """Reads the labels and their blocks once, without the predictions."""
    scheme, found = source.scheme, _Survey(source)
    for _ in in_background(found.add, source.read(list(source.coordinates), list(found.texts), False)):
        pass
    categories = {name: sorted(values, key=_numbers_in_order) for name, values in found.texts.items()}
    if source.metadata.task and FAMILIARITY in source.columns and FAMILIARITY not in scheme.columns:
        categories[FAMILIARITY] = [FAMILIAR, UNFAMILIAR]
    labels_digest = digest(found.count, found.key_total % 2**64)
    sorted_keys, places = found.blocks.sorted_keys(), found.blocks.places()
    task = _task(source, labels_digest)
    return PredictionTable(
        name=source.name,
        scheme=scheme,
        levels=source.levels,
        metadata=replace(source.metadata, task=task, labels_digest=labels_digest, dropped=dict(+found.dropped)),
        binnings=_binnings(source, categories),
        count=found.count,
        least=float(found.least),
        median=float(np.clip(found.histogram.median(), found.least, found.greatest)) if found.count else np.nan,
        greatest=float(found.greatest),
        block_count=found.count if source.metadata.independent else len(sorted_keys),
        blocks_from=source.blocks_from,
        block_places=places,
        chunks=partial(_chunks, source, categories, sorted_keys, () if places is None else source.coordinates),
    )


def _task(source: Source, labels_digest: str) -> dict[str, Any]:
    """Returns the task that the source names, if it still holds exactly that task's labels; else one of its own."""
    named, is_intact = source.metadata.task, source.metadata.labels_digest in (None, labels_digest)
    if named and is_intact and Scheme(**named["scheme"]) == source.scheme:
        return named
    fingerprint = digest(labels_digest, source.scheme.to_json())
    return {
        "name": f"labels-{fingerprint[:8]}",
        "fingerprint": fingerprint,
        "data": named.get("data", "given"),
        "credit": named.get("credit"),
        "reduction": named.get("reduction"),
        "scheme": source.scheme.to_json(),
    }


def _binnings(source: Source, categories: Mapping[str, list[str]]) -> list[Binning]:
    scheme = source.scheme
    binnings = [Binning(PREDICTED, scheme.edges), Binning(LABEL, scheme.edges)]
    if "slope" in source.columns:
        binnings.append(Binning("slope", scheme.slope_edges))
    if "border" in source.columns:
        binnings.append(Binning("border", categories=("interior", "border")))
    if FAMILIARITY in categories and FAMILIARITY not in scheme.columns:
        binnings.append(Binning(FAMILIARITY, categories=categories[FAMILIARITY]))
    return binnings + [Binning(name, edges, categories.get(name, ())) for name, edges in scheme.columns.items()]


def _chunks(
    source: Source, categories: Mapping[str, list[str]], sorted_keys: np.ndarray, coordinates: tuple[str, ...]
) -> Iterator[Chunk]:
    present, metadata, first = source.columns, source.metadata, 0
    numbers = ["slope", "clean_label", *SPREAD_COLUMNS, *filter(describes_noise, present), "lon", "lat"]
    numbers += ["fold"] if metadata.climatology else []
    numbers += [name for name, edges in source.scheme.columns.items() if edges]
    numbers = [name for name in numbers if name in present and name not in (*categories, *coordinates)]
    cells = ["label_id", "border", *categories, *(_FOR_ESTIMATES if metadata.task else ())]
    for batch in source.read([*numbers, *coordinates], [name for name in cells if name in present], True):
        assert batch.quantiles is not None
        row, columns = np.arange(first, first + len(batch.label)), dict(batch.numbers)
        first += len(row)
        carried = {"label_id": pa.array(row), **batch.cells}
        carried |= {name: pa.array(values) for name, values in columns.items()}
        if batch.block_names is not None:
            carried["block"] = batch.block_names
        if "border" in present:
            columns["border"] = coded(batch.cells["border"], "border", border_flag)
        for name, texts in categories.items():
            columns[name] = coded(batch.cells[name], name, {text: index for index, text in enumerate(texts)}.get)
        rows = Predictions(batch.label, source.levels, batch.quantiles, columns=columns)
        block = row if metadata.independent else block_numbers(batch.block_keys, sorted_keys)
        yield Chunk(rows, block, _row_keys(batch.label, batch.block_keys), carried).where(_has_label_and_block(batch))


def _has_label_and_block(batch: Batch) -> np.ndarray:
    return np.asarray(~np.isnan(batch.label) & (batch.block_keys != NO_BLOCK))


def _row_keys(label: np.ndarray, block_keys: np.ndarray) -> np.ndarray:
    """Labels count in float32, so that a table keeps its fingerprint when it is saved with 15 digits."""
    return splitmix64((label + 0.0).astype(np.float32).view(np.uint32) ^ block_keys)


def _numbers_in_order(text: str) -> tuple[int, str]:
    return len(text) if text.isdigit() else 0, text
