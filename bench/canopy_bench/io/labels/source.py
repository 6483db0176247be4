"""Every kind of label file is presented as a table, so that one path filters them all."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from canopy_bench.core.errors import InputError
from canopy_bench.io.tables import Table
from canopy_bench.io.tables.numbers import MISSING, blanked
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
    """Findings are what reading brings to light besides the labels."""

    dropped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    reduction: str | None = None
    unit: str = ""


Sign = Callable[[pa.Array, Table, str], bool]
"""A sign tests some cells of a column for one way of writing values, such as dates that start with the year."""


class Part(NamedTuple):
    """A part is some rows of a source's table."""

    table: Table
    rows: int
    numbers: dict[str, np.ndarray]  # float64, NaN where missing
    stored: dict[str, pa.Array]
    is_last: bool
    anywhere: Callable[[str, Sign], bool]  # tests the whole of a stored column, so that all parts read it alike

    def text(self, column: str) -> pa.Array:
        return as_text(self.stored[column], self.table, column)


def read_parts(table: Table, numbers: Iterable[str | None], others: Iterable[str | None]) -> Iterator[Part]:
    """Yields these columns, read in one pass, in parts that are long enough to judge by."""
    number_names, other_names = (list(dict.fromkeys(filter(None, names))) for names in (numbers, others))
    # By position, since a column may be wanted both as numbers and as stored.
    places = list(map(str, range(len(number_names) + len(other_names))))
    tables = in_parts(pa.table(batch.columns, names=places) for batch in table.batches(number_names, other_names))
    rows, following = next(tables, None), next(tables, None)
    is_only_part = following is None

    @cache
    def anywhere(name: str, sign: Sign) -> bool:
        batches = [stored] if is_only_part else table.batches([], [name])
        return any(sign(batch[name], table, name) for batch in batches)

    while rows is not None:
        columns = iter(rows.columns)
        values = {name: next(columns).to_numpy() for name in number_names}
        stored = {name: next(columns).combine_chunks() for name in other_names}
        yield Part(table, len(rows), values, stored, following is None, anywhere)
        rows, following = following, next(tables, None)


def in_parts(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Yields the rows in parts of `PART_ROWS`; the last may be half as long again. Types widen where they differ."""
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


def as_text(array: pa.Array, table: Table, column: str) -> pa.Array:
    """Returns stripped strings, null where missing."""
    try:
        text = array.cast(pa.string())
    except pa.ArrowException as error:
        raise InputError(f"{table.name}: column '{column}' holds {array.type}, not numbers or text.") from error
    return blanked(pc.utf8_trim_whitespace(text), MISSING)


def matching(text: pa.Array, pattern: str) -> pa.Array:
    """Returns null wherever the pattern does not match."""
    return pc.if_else(pc.match_substring_regex(text, pattern), text, None)


def as_floats(array: pa.Array) -> np.ndarray:
    return array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
