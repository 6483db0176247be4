"""Further columns to carry along, stored in the file or derived from it."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from canopy_bench.core.errors import InputError
from canopy_bench.io.labels.columns import OUTPUT_COLUMNS, named_column, spelled
from canopy_bench.io.labels.options import LabelOptions, option
from canopy_bench.io.labels.shots import POWER_BEAMS, UNKNOWN, Shots
from canopy_bench.io.labels.source import Part, as_text, matching
from canopy_bench.io.tables import Table
from canopy_bench.io.tables.numbers import NumberReader, is_text
from canopy_evaluators.statistics import LABEL_SD

FROM_SHOTS = ("beam", "beam_type", "orbit")


def kept_sources(table: Table, options: LabelOptions) -> dict[str, str | None]:
    """Returns each kept name, with the column that it is read from, if any."""
    sources: dict[str, str | None] = {}
    for name in (name.strip().lower() for name in options.keep):
        if name in FROM_SHOTS:
            sources[name] = spelled(table, name)
        elif name == "year" and (options.year or name not in table.columns):
            sources[name] = None
        elif name not in (*OUTPUT_COLUMNS, LABEL_SD):
            sources[name] = named_column(table, name, "keep")
    return sources


def kept_values(part: Part, name: str, column: str | None, shots: Shots, years: np.ndarray) -> pa.Array:
    if name not in FROM_SHOTS:
        return _numbers_or_text(part, column) if column else pa.array(years, from_pandas=True).cast(pa.int64())
    values = _from_shots(name, shots)
    if column and values.null_count:
        # An empty cell is no reason to spell this part's values otherwise than those of the other parts.
        is_written = part.text(column).is_valid()
        if values.filter(is_written).null_count:
            return _numbers_or_text(part, column)
    return values


def not_derivable(table: Table, name: str) -> InputError:
    needs = "delta_time or dates such as 2021-06-30" if name == "year" else "exact shot numbers"
    return InputError(
        f"{table.name} has no column '{name}', and no {needs} to derive it from. "
        f"Add one, or leave it out of {option('keep')}."
    )


def _from_shots(name: str, shots: Shots) -> pa.Array:
    if name == "orbit":
        return pa.array(shots.orbit, mask=shots.orbit == UNKNOWN)
    beams = pa.array(shots.beam, mask=shots.beam == UNKNOWN)
    if name == "beam":
        return beams
    return pc.if_else(pa.array(np.isin(shots.beam, POWER_BEAMS), mask=shots.beam == UNKNOWN), "power", "coverage")


def _numbers_or_text(part: Part, column: str) -> pa.Array:
    """Returns numbers, unless any part of the column has text. A code such as 007 then stays as it is written."""
    cells = part.stored[column]
    values = _typed(cells, part.table, column)
    if is_text(cells) and not is_text(values) and part.anywhere(column, _has_text):
        return part.text(column)
    return values


def _has_text(cells: pa.Array, table: Table, column: str) -> bool:
    return is_text(_typed(cells, table, column))


def _typed(array: pa.Array, table: Table, column: str) -> pa.Array:
    if pa.types.is_floating(array.type) or pa.types.is_boolean(array.type):
        return array.cast(pa.float64())
    text = as_text(array, table, column)
    if matching(text, "^-?[0-9]+$").null_count == text.null_count:
        with suppress(pa.ArrowInvalid):
            return text.cast(pa.int64())
    reader = NumberReader(table.name, table.place, table.decimal_comma)
    try:
        numbers = reader.read(text, column, range(len(text)))
        reader.finish()
    except InputError:
        return text
    return numbers
