"""Turns a long table, which has a row for each label and level, into one with a column for each level."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from canopy_bench.core.errors import InputError
from canopy_bench.io.spellings import names_a_level, quantile_levels, role_of
from canopy_bench.io.tables import Table, arrow_table
from canopy_bench.io.tables.numbers import NUMBER
from canopy_bench.scoring.cells import distinct_texts
from canopy_bench.scoring.user_tables.meanings import LEVEL
from canopy_evaluators.levels import column_of
from canopy_evaluators.scheme import MAX_LEVELS

_SURELY_LEVELS = (LEVEL, "quantile", "quantiles", ".quantile", "percentile", "tau", "output_type_id")
# These hold levels only if their values look so. Melting a wide table leaves its names in the last two.
_MAYBE_LEVELS = ("level", "q", "p", "prob", "probs", "probability", "alpha", "variable", "name")
_VALUES = ("value", "estimate", "quantile_value", ".pred_quantile")


def widened(table: Table, label: str | None, attributes: Collection[str]) -> Table:
    """A table that is not long is returned as it is. A long one is held in memory."""
    names = [name for name in table.columns if name != label and name not in attributes]
    if LEVEL not in names and any(name.startswith("quantile_") and names_a_level(name) for name in names):
        return table
    for column in (*_SURELY_LEVELS, *_MAYBE_LEVELS):
        if column in names and (levels := _levels_in(table, column)):
            values = [name for name in names if name in _VALUES or role_of(name) == "prediction"]
            return _pivoted(table, column, levels, label, values)
    return table


def _levels_in(table: Table, column: str) -> dict[str, float]:
    """Gives the level for each text, and nothing for a column that holds something else."""
    texts, rows = set[str](), 0
    for batch in table.batches([], [column]):
        found, position = distinct_texts(batch[column], column)
        texts.update(found, [""] if (position < 0).any() else [])
        rows += len(batch)
        if len(texts) > MAX_LEVELS:
            break
    # 0.1 and 0.10 are one level, and a bare number is read as if it followed a q.
    names = {text: f"q{float(text.replace(',', '.')):g}" if re.match(NUMBER, text) else text for text in sorted(texts)}
    try:
        levels = quantile_levels(dict.fromkeys(names.values()), table.name)
    except InputError:
        levels = {}
    unknown = [text for text, name in names.items() if not 0 < levels.get(name, 0) < 1]
    if column in _MAYBE_LEVELS:
        around_the_median = len(levels) > 1 and min(levels.values()) <= 0.5 <= max(levels.values())
        repeats = len(texts) <= min(MAX_LEVELS, rows / 2)
        # Among names of levels, a stray row is a fault of a long table. Among numbers, it shows an attribute.
        if not (around_the_median and repeats) or any(re.match(NUMBER, text) for text in unknown):
            return {}
    if unknown or len(texts) > MAX_LEVELS:
        problem = f"holds '{unknown[0][:40]}'" if unknown else f"has more than {MAX_LEVELS} values"
        raise InputError(
            f"{table.name}: '{column}' seems to give each row's quantile level, but {problem}. Keep only rows at "
            f"levels such as 0.05. If it is something else, give --column {column}=ignore."
        )
    return {text: levels[name] for text, name in names.items()}


def _pivoted(table: Table, column: str, levels: dict[str, float], label: str | None, values: list[str]) -> Table:
    numbers = [*values, label] if label else values
    rows = pa.Table.from_batches(table.batches(numbers, [name for name in table.columns if name not in numbers]))
    texts, position = distinct_texts(rows[column].combine_chunks(), column)
    level = np.array([levels[text] for text in texts])[position]
    rows_at = {float(value): np.flatnonzero(level == value) for value in np.unique(level)}
    codes = {name: _codes(rows[name]) for name in rows.column_names if name != column}
    steady = [name for name in codes if _is_alike([np.sort(codes[name][at]) for at in rows_at.values()])]
    values = [name for name in values if len(values) == 1 or name not in steady]
    if len(values) != 1:
        raise InputError(
            f"{table.name} has a row for each level in '{column}', but no one column of their values. Name it with "
            f"--column NAME=prediction. If '{column}' is something else, give --column {column}=ignore."
        )
    if "label_id" in codes:
        owner = _numbered([codes[name] for name in ("label_id", "fold") if name in codes])
    else:
        owner = _owners([codes[name] for name in steady if name not in values], list(rows_at.values()), len(rows))
    first = np.unique(owner, return_index=True)[1]
    astray = codes[label] != codes[label][first][owner] if label else np.zeros(len(rows), bool)
    for at in rows_at.values():
        astray[at] |= np.bincount(owner[at])[owner[at]] > 1
    if astray.any() and "label_id" in codes:
        raise InputError(
            f"{table.name}: the label_id {rows['label_id'][int(astray.argmax())]} is repeated at one level, or has "
            "several labels. Keep one row for each label and level, and one model in a table."
        )
    if astray.any():
        raise InputError(
            f"{table.name} has a row for each level in '{column}', but nothing tells which rows belong to one label. "
            f"Name that column with --column NAME=label_id. If '{column}' is no level, give --column {column}=ignore."
        )
    wide = rows.drop_columns([column, *values]).take(first)
    predicted = rows[values[0]].to_numpy()
    for value, at in rows_at.items():
        quantile = np.full(len(first), np.nan)
        quantile[owner[at]] = predicted[at]
        wide = wide.append_column(column_of(value), pa.array(quantile))
    result = arrow_table(wide.replace_schema_metadata(table.metadata), table.name)
    result.decimal_comma = table.decimal_comma
    return result


def _codes(cells: pa.ChunkedArray) -> np.ndarray:
    """Equal cells get equal numbers. Lists and the like tell nothing apart."""
    if pa.types.is_nested(cells.type) or pa.types.is_null(cells.type):
        return np.zeros(len(cells), np.int32)
    return np.asarray(cells.combine_chunks().dictionary_encode("encode").indices)


def _is_alike(by_level: list[np.ndarray]) -> bool:
    return all(np.array_equal(by_level[0], other) for other in by_level)


def _numbered(keys: list[np.ndarray]) -> np.ndarray:
    """Numbers each row's combination of keys from 0 in order of appearance."""
    number = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        number = pa.array(number << 31 | key).dictionary_encode().indices.to_numpy().astype(np.int64)
    return number


def _owners(keys: list[np.ndarray], rows_at: list[np.ndarray], rows: int) -> np.ndarray:
    """Finds each row's label by the columns that are alike at every level, or by order if all levels share one."""
    owner = _numbered([np.zeros(rows, np.int64), *keys])
    if _is_alike([owner[at] for at in rows_at]):
        for at in rows_at:
            owner[at] = np.arange(len(at))
    return owner
