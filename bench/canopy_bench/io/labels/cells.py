"""Reading a column whose type depends on who saved the file."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from canopy_bench.core.errors import InputError
from canopy_bench.io.tables import Table
from canopy_bench.io.tables.numbers import MISSING, blanked


def as_text(array: pa.Array, table: Table, column: str) -> pa.Array:
    """Stripped strings, null where missing."""
    try:
        text = array.cast(pa.string())
    except pa.ArrowException as error:
        raise InputError(f"{table.name}: column '{column}' holds {array.type}, not numbers or text.") from error
    return blanked(pc.utf8_trim_whitespace(text), MISSING)


def matching(text: pa.Array, pattern: str) -> pa.Array:
    """Null wherever the pattern does not match."""
    return pc.if_else(pc.match_substring_regex(text, pattern), text, None)


def as_floats(array: pa.Array) -> np.ndarray:
    return array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
