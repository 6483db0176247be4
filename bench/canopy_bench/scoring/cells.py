"""Reads the cells of a prediction table: numbers with their fill values, and text by distinct value."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from canopy_bench.core.errors import InputError
from canopy_bench.io.tables.numbers import MISSING, blanked
from canopy_bench.io.values import is_fill


def measured(array: pa.Array) -> np.ndarray:
    """Gives float64, with NaN for an empty cell, an infinity and a known fill."""
    values: np.ndarray = array.to_numpy(zero_copy_only=False)
    fill = is_fill(values)
    return np.where(fill, np.nan, values) if fill.any() else values


def id_texts(ids: pa.Array) -> pa.Array:
    """Gives the ids as text, with null where one is missing."""
    try:
        return blanked(ids.cast(pa.string()), MISSING)
    except pa.ArrowException as error:
        raise InputError(f"The column 'label_id' holds {ids.type}. It must hold text or numbers.") from error


def distinct_texts(array: pa.Array, column: str) -> tuple[list[str], np.ndarray]:
    """Gives the distinct values as text, and each row's position among them, which is -1 where it is empty."""
    try:
        if pa.types.is_floating(array.type):
            array = pc.if_else(pc.is_nan(array), None, array)
        encoded = pc.dictionary_encode(array)
        texts = encoded.dictionary.cast(pa.string()).to_pylist()
    except pa.ArrowException as error:
        raise InputError(f"The column '{column}' holds {array.type}. It must hold text or numbers.") from error
    return [text or "" for text in texts], encoded.indices.fill_null(-1).to_numpy()


def coded(array: pa.Array, column: str, code: Callable[[str], float | None]) -> np.ndarray:
    """Gives `code` of each row's text, and NaN where it is empty or has no code."""
    texts, position = distinct_texts(array, column)
    return np.array([*map(code, texts), np.nan], float)[position]


def border_flag(text: str) -> float:
    word = text.strip().lower()
    if word in ("1", "1.0", "1,0", "true", "t", "yes", "y"):
        return 1
    if word in ("0", "0.0", "0,0", "false", "f", "no", "n"):
        return 0
    if word in ("", "na", "nan"):
        return np.nan
    raise InputError(f"The column 'border' holds '{text}'. It must hold true or false, or 1 or 0.")
