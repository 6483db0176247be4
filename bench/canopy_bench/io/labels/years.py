"""The year of each label, from whatever its file says about time."""

import re
from collections.abc import Sequence
from datetime import date
from pathlib import PurePath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from canopy_bench.core.errors import InputError
from canopy_bench.io.labels.columns import named_column, spelled
from canopy_bench.io.labels.options import LabelOptions, option
from canopy_bench.io.labels.source import Part, as_floats, matching
from canopy_bench.io.tables import Table
from canopy_bench.io.tables.numbers import NUMBER, is_text

FROM_FILE_NAME = "filename"
TIME_COLUMNS = (
    *("year", "yr", "acquisition_year", "acq_year", "survey_year", "delta_time"),
    *("date_time", "datetime", "date", "acquisition_date", "acq_date", "survey_date", "shot_date"),
    *("absolute_time", "acq_time", "time", "timestamp", "system:time_start"),
)
_GEDI_EPOCH = 1_514_764_800  # 2018, in Unix time
_SPREADSHEET_EPOCH = -25_569  # in Unix days
_DAY = 86_400
# A year alone, or in front of a month and day or of GEDI's day and time. What follows a point is a fraction.
_YEAR = r"(?P<year>(?:19|20)[0-9]{2})(?:[0-9]{3,4}|[0-9]{9,10})?(?:[^0-9]|$)"
_SHORT_DATE = r"^(?P<first>[0-9]{1,2})[-/. ](?:[0-9]{1,2}|[A-Za-z]{3,9})[-/. ](?P<last>[0-9]{2})(?:[^0-9]|$)"


def file_year(name: str, options: LabelOptions) -> int | None:
    """Returns the year that the user gives to all the labels of a file."""
    if options.year != FROM_FILE_NAME:
        return int(str(options.year)) if str(options.year).isdecimal() else None
    path = PurePath(name)
    for text in (path.stem, path.parent.name):
        years = {match["year"] for match in re.finditer(f"(?<![0-9]){_YEAR}", re.sub("[^0-9]", "  ", text))}
        if len(years) == 1:
            return int(years.pop())
    raise InputError(f"{name} has no single year in its name or its folder's. Rename it, or change {option('year')}.")


def year_column(options: LabelOptions) -> str | None:
    names_one = isinstance(options.year, str) and options.year != FROM_FILE_NAME and not options.year.isdecimal()
    return str(options.year) if names_one else None


def time_columns(table: Table, options: LabelOptions) -> list[str]:
    if name := year_column(options):
        return [named_column(table, name, "year")]
    found = (spelled(table, name) if name == "delta_time" else name for name in TIME_COLUMNS)
    spellings = [spelling for name in found if name for spelling in dict.fromkeys((name, name.replace("_", " ")))]
    return [name for name in spellings if table.columns.count(name) == 1]


def label_years(part: Part, columns: Sequence[str]) -> np.ndarray:
    """Reads the years from the first column that tells; NaN where none does."""
    years = np.full(part.rows, np.nan)
    for column in columns:
        if np.isnan(years).any():
            years = np.where(np.isnan(years), _years(part, column), years)
    return years


def _years(part: Part, column: str) -> np.ndarray:
    array = part.stored[column]
    kind = array.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return as_floats(pc.year(array))
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return _of_numbers(as_floats(array), column)
    if not is_text(array):
        return np.full(len(array), np.nan)
    text = pc.utf8_trim_whitespace(array.cast(pa.string()))
    numbers = as_floats(pc.replace_substring(matching(text, NUMBER), ",", "."))
    if np.isnan(numbers).sum() == text.null_count:
        return _of_numbers(numbers, column)
    timeless = _timeless(text)
    written = pc.struct_field(pc.extract_regex(timeless, f"(?:^|[^0-9]){_YEAR}"), "year")
    years = np.where(np.isnan(numbers), as_floats(written), _of_numbers(numbers, column))
    return np.where(np.isnan(years), _two_digit_years(timeless, part, column), years)


def _timeless(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, r"[0-9]{1,2}:[0-9:.]+( ?[-+][0-9]{4})?", "")


def _two_digit_years(text: pa.Array, part: Part, column: str) -> np.ndarray:
    """A spreadsheet saves the year last, unless those digits would put a date of the column in the future."""
    first, last = _as_year(text, "first"), _as_year(text, "last")
    if np.isnan(last).all() or not part.anywhere(column, _ends_in_the_future):
        return last
    return np.where(first > date.today().year, np.nan, first)


def _ends_in_the_future(cells: pa.Array, *_: object) -> bool:
    dates = _timeless(pc.utf8_trim_whitespace(cells.cast(pa.string())))
    return bool((_as_year(dates, "last") > date.today().year).any())


def _as_year(dates: pa.Array, place: str) -> np.ndarray:
    return 2000 + as_floats(pc.struct_field(pc.extract_regex(dates, _SHORT_DATE), place))


def _of_numbers(numbers: np.ndarray, column: str) -> np.ndarray:
    """Returns years. Each way of counting time gives the years of lidar a range of its own, which identifies it."""

    def between(low: float, high: float) -> np.ndarray:
        return np.where((numbers >= low) & (numbers < high), numbers, np.nan)

    if column.startswith("delta"):
        return _of_unix_time(between(1, 1e9) + _GEDI_EPOCH)
    readings = [np.floor(between(1900 * unit, 2100 * unit) / unit) for unit in (1, 1e3, 1e4, 1e10)]
    readings += [_of_unix_time(between(6e8 * unit, 4e9 * unit) / unit) for unit in (1, 1e3, 1e6, 1e9)]
    if "date" in column:
        readings.append(_of_unix_time((between(30_000, 60_000) + _SPREADSHEET_EPOCH) * _DAY))
    return np.asarray(np.fmin.reduce(readings))


def _of_unix_time(seconds: np.ndarray) -> np.ndarray:
    known = ~np.isnan(seconds)
    years = np.full(len(seconds), np.nan)
    years[known] = seconds[known].astype("datetime64[s]").astype("datetime64[Y]").astype(int) + 1970
    return years
