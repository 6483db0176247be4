"""Every kind of label file is presented as a table, so that one path filters them all."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from canopy_bench.io.tables import Table


@dataclass(frozen=True)
class Source:
    table: Table
    geometry: str | None = None  # the column of points, where the format has one
    crs: str | None = None  # as the file declares it
    is_granule: bool = False
    is_raster: bool = False
    quantity: str | None = None  # what a raster's band or file is called
    scale: float = 1.0  # as the file declares it
    offset: float = 0.0
    unit: str = ""
    is_reduced: bool = False  # its values are then scaled and judged already
    year: int | None = None  # of all its labels


@dataclass
class Findings:
    """What reading brings to light besides the labels."""

    dropped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    reduction: str | None = None


class Loaded(NamedTuple):
    numbers: dict[str, np.ndarray]  # float64, NaN where missing
    stored: dict[str, pa.Array]


def load(table: Table, numbers: Iterable[str | None], others: Iterable[str | None]) -> Loaded | None:
    """Whole columns, read in one pass; None if the table has no rows."""
    number_names, other_names = (list(dict.fromkeys(filter(None, names))) for names in (numbers, others))
    batches = [batch for batch in table.batches(number_names, other_names) if len(batch)]
    if not batches:
        return None
    columns = pa.Table.from_batches(batches).columns
    return Loaded(
        {name: column.to_numpy() for name, column in zip(number_names, columns, strict=False)},
        {name: column.combine_chunks() for name, column in zip(other_names, columns[len(number_names) :], strict=True)},
    )


def has_rows(table: Table) -> bool:
    return bool(table.columns) and any(len(batch) for batch in table.batches([], table.columns[-1:]))
