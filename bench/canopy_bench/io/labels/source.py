"""Every kind of label file is presented as a table, so that one path filters them all."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from canopy_bench.core.errors import InputError
from canopy_bench.io.tables import Table
from canopy_bench.io.values import Tags
from canopy_evaluators.statistics import LABEL_SD

PART_ROWS = 2**17


@dataclass(frozen=True)
class Source:
    table: Table
    geometry: str | None = None  # the column of points, where the format has one
    crs: str | None = None  # as the file declares it
    is_granule: bool = False
    is_raster: bool = False
    quantity: str | None = None  # what a raster's band or file is called
    tags: Tags = field(default_factory=Tags)
    sd_tags: Tags | None = None  # of a raster's band of SDs
    is_reduced: bool = False  # its values are then scaled and judged already
    year: int | None = None  # of all its labels


@dataclass
class Findings:
    """What reading brings to light besides the labels."""

    dropped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    reduction: str | None = None
    unit: str = ""


Sign = Callable[[pa.Array, Table, str], bool]
"""Whether some cells of a table's column show a way of spelling."""


class Loaded(NamedTuple):
    numbers: dict[str, np.ndarray]  # float64, NaN where missing
    stored: dict[str, pa.Array]
    is_last: bool
    anywhere: Callable[[str, Sign], bool]  # whether any part of a stored column shows it, where this one cannot tell


def load(table: Table, numbers: Iterable[str | None], others: Iterable[str | None]) -> Iterator[Loaded]:
    """Columns, read in one pass, in parts that are long enough to judge by."""
    number_names, other_names = (list(dict.fromkeys(filter(None, names))) for names in (numbers, others))
    # By position, since a column may be wanted both as numbers and as stored.
    places = list(map(str, range(len(number_names) + len(other_names))))
    parts = in_parts(pa.table(batch.columns, names=places) for batch in table.batches(number_names, other_names))
    part, is_first = next(parts, None), True

    @cache
    def in_any_part(name: str, sign: Sign) -> bool:
        return any(sign(batch[name], table, name) for batch in table.batches([], [name]))

    while part is not None:
        following, columns = next(parts, None), part.columns
        stored = {
            n: column.combine_chunks() for n, column in zip(other_names, columns[len(number_names) :], strict=True)
        }
        yield Loaded(
            {name: column.to_numpy() for name, column in zip(number_names, columns, strict=False)},
            stored,
            is_last=following is None,
            anywhere=partial(_in_the_only_part, table, stored) if is_first and following is None else in_any_part,
        )
        part, is_first = following, False


def _in_the_only_part(table: Table, stored: dict[str, pa.Array], name: str, sign: Sign) -> bool:
    return sign(stored[name], table, name)


def in_parts(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The same rows in parts of `PART_ROWS`, and a last of up to half as many again. Types widen where they differ."""
    waiting, rows = [], 0
    for table in filter(len, tables):
        waiting.append(table)
        rows += len(table)
        while rows >= 1.5 * PART_ROWS:
            whole = joined(waiting)
            yield whole.slice(0, PART_ROWS)
            waiting, rows = [whole.slice(PART_ROWS)], rows - PART_ROWS
    if waiting:
        yield joined(waiting)


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    schema = widest_schema(list(map(column_types, tables)))
    return pa.concat_tables([table.cast(schema, safe=False) for table in tables])


def column_types(table: pa.Table) -> dict[str, str]:
    """Whole numbers with a gap count as fractions, as in pandas."""
    gappy = [name for name in table.column_names if pa.types.is_integer(table[name].type) and table[name].null_count]
    return {field.name: "double" if field.name in gappy else str(field.type) for field in table.schema}


def widest_schema(parts: Sequence[Mapping[str, str]]) -> pa.Schema:
    """A kept column that is text in one file, or fractional, is so in all."""
    if len({LABEL_SD in part for part in parts}) > 1:
        raise InputError(f"Only some of the label files have a column {LABEL_SD}. Write them all with --sd, or none.")
    fields = []
    for name in parts[0]:
        types = {part[name] for part in parts}
        widest = "string" if "string" in types else "double"
        fields.append((name, pa.type_for_alias(types.pop() if len(types) == 1 else widest)))
    return pa.schema(fields)


def has_rows(table: Table) -> bool:
    return bool(table.columns) and any(len(batch) for batch in table.batches([], table.columns[-1:]))
