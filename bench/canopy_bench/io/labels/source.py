"""Every kind of label file is presented as a table, so that one path filters them all."""

from collections.abc import Iterable
from dataclasses import dataclass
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
