"""The predictors that a table holds beside its labels: which are numbers, and which must not be learnt from."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import printable
from canopy_bench.io.imagery.features import LEAST_ROWS, MOST_CATEGORIES, Feature
from canopy_bench.io.labels.source import Part, as_text
from canopy_bench.io.tables import Table
from canopy_bench.io.tables.numbers import is_text

FEATURE = "Feature "  # It starts a working column's name; kept ones are in lower case.
KEY = "features under [labels]"
# Also 1,234.5 and 12%, so that a column of them is refused and not taken for categories.
_LIKE_A_NUMBER = r"(?i)^[^\pL\pN]*[0-9][0-9.,'\pZ]*(e[-+]?[0-9]+)?[^\pL\pN]*$|^(true|false)$"
_ID_NAME = r"(.*[ _.:]|f|object|plot|point|uu?)?id|system:index|shot_?num.*"
_LEAST_LONG_ID = 1e13


class FeatureColumns:
    def __init__(self, table: Table, names: Sequence[str], label: str, sd: str | None) -> None:
        columns = [table.find(name, KEY) for name in names]
        if label in columns:
            raise InputError(f"{table.name}: '{label}' is the label itself. Remove it from {KEY}.")
        if sd in columns:
            raise InputError(f"{table.name}: '{sd}' is the label's own SD, and gives it away. Remove it from {KEY}.")
        self.texts = _text_columns(table, columns)
        self.numbers = [column for column in columns if column not in self.texts]

    def values(self, part: Part, good: np.ndarray) -> dict[str, pa.Array]:
        found = {name: pa.array(part.numbers[name][good]).cast(pa.float32()) for name in self.numbers}
        found |= {name: part.text(name).filter(good) for name in self.texts}
        return {FEATURE + name: found[name] for name in sorted(found)}


def _text_columns(table: Table, columns: Sequence[str]) -> list[str]:
    """A column is text if most of its first distinct values are no numbers. In any other, a stray word is refused."""
    undecided, texts = list(columns), []
    for batch in table.batches([], columns) if columns else ():
        for name in list(undecided):
            if not is_text(batch[name]):
                undecided.remove(name)
            elif len(cells := as_text(batch[name], table, name).drop_null().unique()):
                undecided.remove(name)
                if 2 * pc.match_substring_regex(cells, _LIKE_A_NUMBER).true_count < len(cells):
                    texts.append(name)
        if not undecided:
            break
    return texts


def checked_feature(name: str, cells: pa.Array, labels: np.ndarray, source: object) -> Feature:
    """Refuses a predictor that is empty, an id, or a copy of the label."""
    feature, problem = Feature.of(name, cells), None
    if is_text(cells) and cells.null_count < len(cells):
        if not feature.categories or 2 * feature.is_new(cells).sum() > len(cells) - cells.null_count:
            problem = (
                f"has too many different texts to be categories, such as '{cells.drop_null()[0].as_py()[:40]}' (the "
                f"{MOST_CATEGORIES} commonest with {LEAST_ROWS} rows must cover half of it). Numbers must have no unit"
            )
    elif not feature.quantiles:
        problem = "has no values"
    elif _is_id(name, values := feature.numbers(cells)):
        problem = "is an id, which says nothing about another place"
    elif np.ptp(labels) > 0 and np.allclose(values, labels, rtol=1e-6, atol=0):
        problem = "is a copy of the label"
    if problem:
        raise InputError(printable(f"{source}: the column '{name}' {problem}. Remove it from {KEY}."))
    return feature


def _is_id(name: str, values: np.ndarray) -> bool:
    """An id is whole numbers that are very long, or mostly differ and are so named, or never repeat though dense."""
    values = values[~np.isnan(values)]
    if (values % 1).any():
        return False
    distinct = len(np.unique(values))
    is_named = re.fullmatch(_ID_NAME, name) and distinct > max(MOST_CATEGORIES, len(values) / 20)
    is_count = distinct == len(values) and distinct**2 > 40 * (np.ptp(values) + 1)
    return bool(is_named or is_count or values.min() > _LEAST_LONG_ID)
