"""Turns a column into float64 without guessing what a comma means."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from canopy_bench.core.errors import InputError

# Patterns and masks, rather than Python scalars, because pyarrow imports pandas to convert a scalar.
MISSING = r"(?i)^(|na|n/a|#n/a|#na|<na>|-?nan|null|none|\\n)$"
NUMBER = r"(?i)^[+-]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?|inf|infinity)$"
MAY_BE_THOUSANDS = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
NUMERIC_KINDS = (
    pa.types.is_floating,
    pa.types.is_integer,
    pa.types.is_boolean,
    pa.types.is_decimal,
    pa.types.is_null,
)


def is_text(array: pa.Array) -> bool:
    return array.type in (pa.string(), pa.large_string(), pa.string_view())


def blanked(text: pa.Array, pattern: str) -> pa.Array:
    """Gives null wherever the pattern matches."""
    return pc.if_else(pc.match_substring_regex(text, pattern), pa.nulls(len(text), text.type), text)


def decimal_comma_among(cells: list[str]) -> str | None:
    """Finds a cell such as '12,5', in any column, which settles what '1,234' and '1.234' are."""
    clear = [cell for cell in cells if re.match(NUMBER, cell) and not re.match(MAY_BE_THOUSANDS, cell)]
    return None if any("." in cell for cell in clear) else next((cell for cell in clear if "," in cell), None)


class NumberReader:
    """It makes one pass over a table's number columns, which must all use the same decimal mark."""

    def __init__(self, table: str, place: str = "row", decimal_comma: str | None = None) -> None:
        self._table = table
        self._place = place
        self._first_with = {",": f"'{decimal_comma}'"} if decimal_comma else {}
        self._comma_is_decimal = bool(decimal_comma)

    def read(self, array: pa.Array, column: str, places: Sequence[int]) -> pa.Array:
        if is_text(array):
            return self._parse(array.cast(pa.string()), column, places)
        if not any(is_kind(array.type) for is_kind in NUMERIC_KINDS):
            raise InputError(f"{self._table}: column '{column}' holds {array.type}. It must hold numbers.")
        return array.cast(pa.float64(), safe=False)

    def finish(self) -> None:
        if "," in self._first_with and not self._comma_is_decimal:
            raise InputError(
                f"{self._table}: the comma in {self._first_with[',']} may mark decimals or thousands. "
                "Save the table with decimal points and no thousands separator."
            )

    def _parse(self, text: pa.Array, column: str, places: Sequence[int]) -> pa.Array:
        try:
            values = text.cast(pa.float64())
        except pa.ArrowInvalid:
            text = blanked(pc.replace_substring(pc.utf8_trim_whitespace(text), "−", "-"), MISSING)
            # Parquet's booleans are numbers too.
            text = pc.replace_substring_regex(pc.replace_substring_regex(text, "(?i)^true$", "1"), "(?i)^false$", "0")
            if cell := self._first(pc.invert(pc.match_substring_regex(text, NUMBER)), text, column, places):
                raise InputError(
                    f"{self._table}: {cell} is not a number. Write it with no unit or thousands "
                    "separator, or leave the cell empty."
                ) from None
            self._note_mark(",", text, column, places)
            if not self._comma_is_decimal:
                clear = pc.match_substring(blanked(text, MAY_BE_THOUSANDS), ",")
                self._comma_is_decimal = clear.true_count > 0
            values = pc.replace_substring(text, ",", ".").cast(pa.float64())
        self._note_mark(".", text, column, places)
        return values

    def _note_mark(self, mark: str, text: pa.Array, column: str, places: Sequence[int]) -> None:
        if mark in self._first_with:
            return
        if cell := self._first(pc.match_substring(text, mark), text, column, places):
            self._first_with[mark] = cell
        if len(self._first_with) > 1:
            raise InputError(
                f"{self._table} mixes points and commas in its numbers: {self._first_with['.']} and "
                f"{self._first_with[',']}. Use one decimal mark and no thousands separator."
            )

    def _first(self, mask: pa.Array, text: pa.Array, column: str, places: Sequence[int]) -> str | None:
        """Describes the first marked cell and where it is, for a message."""
        if not mask.true_count:
            return None
        row = pc.indices_nonzero(mask)[0].as_py()
        return f"'{text[row].as_py()[:60]}' ({self._place} {places[row]}, column '{column}')"
