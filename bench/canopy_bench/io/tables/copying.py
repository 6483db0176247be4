"""All the columns of users' tables, under their own names, to be written again with more."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from canopy_bench.core.errors import InputError
from canopy_bench.io.tables.delimited import DelimitedTable
from canopy_bench.io.tables.numbers import MISSING, blanked
from canopy_bench.io.tables.table import Table

# What a number would not give back stays text, as 007 and a shot number of 19 digits do.
_WHOLE = r"^-?(0|[1-9][0-9]{0,17})$"
_DECIMAL = r"^-?(0|[1-9][0-9]{0,14})(%s[0-9]+)?([eE][-+]?[0-9]+)?$"


def copied_batches(tables: Sequence[Table]) -> Iterator[pa.RecordBatch]:
    """Yields the batches that have rows. In text files, a column that is numbers throughout becomes numbers."""
    types, schema = _number_types([table for table in tables if isinstance(table, DelimitedTable)]), None
    for table in tables:
        for batch in filter(len, table.whole_batches()):
            if isinstance(table, DelimitedTable):
                columns = [_typed(cells, types.get(place)) for place, cells in enumerate(batch.columns)]
                batch = pa.RecordBatch.from_arrays(columns, batch.schema.names)
            if batch.schema != (schema := schema or batch.schema):
                raise InputError(f"{table.name} has other columns than {tables[0].name}. Predict each by itself.")
            yield batch.replace_schema_metadata(table.metadata)


def _number_types(tables: Sequence[Table]) -> dict[int, pa.DataType | None]:
    types: dict[int, pa.DataType | None] = {}
    for table in tables:
        patterns = {pa.int64(): _WHOLE, pa.float64(): _DECIMAL % ("," if table.decimal_comma else r"\.")}
        for batch in table.whole_batches():
            for place, cells in enumerate(batch.columns):
                # A column only ever widens: from whole numbers to decimals, and from those to text.
                while (kind := types.setdefault(place, pa.int64())) is not None:
                    if not pc.match_substring_regex(cells, f"{patterns[kind]}|{MISSING}").false_count:
                        break
                    types[place] = pa.float64() if kind == pa.int64() else None
    return types


def _typed(cells: pa.Array, kind: pa.DataType | None) -> pa.Array:
    return cells if kind is None else pc.replace_substring(blanked(cells, MISSING), ",", ".").cast(kind)
