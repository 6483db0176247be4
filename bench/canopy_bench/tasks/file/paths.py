"""Finding the files that a task file names, and the order of a series that is given as a glob."""

import glob
import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from canopy_bench.core.errors import InputError

RELATIVE_PATHS = "Paths are relative to the task file."
_YEAR_AND_MONTH = re.compile(r"(?<!\d)((?:19|20)\d\d)[-_./]?(0[1-9]|1[0-2])(?:\d\d)?(?!\d)")
_NUMBER = re.compile(r"(\d+)")
_EARTH_ENGINE_TILE = re.compile(r"-?\d{10}-\d{10}(?=\.\w+$)")
_YEARS = range(1900, 2100)


def locate(folder: Path, text: str) -> Path:
    return folder / os.path.expanduser(text)  # noqa: PTH111 (Path.expanduser raises on a name like ~a.tif)


def _find_file(folder: Path, text: str) -> Path:
    path = locate(folder, text)
    # Unlike Path's methods, these answer False for a name that is too long or a folder that is closed.
    if os.path.isfile(path):  # noqa: PTH113
        return path
    if os.path.isdir(path):  # noqa: PTH112
        raise InputError(f"{path} is a folder. Name the files in it.")
    advice = RELATIVE_PATHS
    if "\\" in text:
        advice = "Write paths with forward slashes."
    raise InputError(f"{path} does not exist. {advice}")


def find_files(folder: Path, text: str) -> list[Path]:
    """The file of that name, or else the matches of the glob in natural order (2 before 10)."""
    if not glob.has_magic(text) or os.path.isfile(locate(folder, text)):  # noqa: PTH113
        return [_find_file(folder, text)]
    pattern = str(locate(Path(glob.escape(str(folder))), text))
    matches = [name for name in glob.glob(pattern, recursive=True) if os.path.isfile(name)]  # noqa: PTH113, PTH207
    if not matches:
        raise InputError(f"no file matches '{text}' in {folder}. {RELATIVE_PATHS}")
    return [Path(name) for name in sorted(matches, key=naturally)]


def find_dates(folder: Path, text: str) -> list[tuple[Path, ...]]:
    """Each date's file, or its tiles from Earth Engine, if the names prove that no date is missing or out of order."""
    paths, dates = find_files(folder, text), defaultdict(list)
    for path in paths:
        dates[path.with_name(_EARTH_ENGINE_TILE.sub("", path.name))].append(path)
    if paths != [locate(folder, text)]:
        check_dates(text, list(dates))
    return [tuple(tiles) for tiles in dates.values()]


def check_dates(text: str, paths: list[Path]) -> None:
    if not show_every_date([path.as_posix() for path in paths]):
        shown = ", ".join(path.name for path in paths[:24]) + (", ..." if len(paths) > 24 else "")
        raise InputError(
            f"the names that match '{text}' ({shown}) do not count up from the first date without a gap, so a "
            'date could land in the wrong slot. List the files in date order, with "" for each missing date.'
        )


def show_every_date(names: list[str]) -> bool:
    return bool(names) and (_count_up(names) or _are_months_from_january(names))


def naturally(name: str) -> tuple[list[str | int], str]:
    return _split_numbers(name), name


def _split_numbers(name: str) -> list[str | int]:
    parts: list[Any] = _NUMBER.split(name)
    parts[1::2] = map(int, parts[1::2])
    return parts


def _count_up(names: list[str]) -> bool:
    """Whether the names differ only in a number that rises by one from 0, from 1 or from a year."""
    parts = [_split_numbers(name) for name in names]
    if len({len(each) for each in parts}) > 1:
        return False
    varying = {field for field in zip(*parts, strict=True) if len(set(field)) > 1}
    if len(varying) != 1:
        return False
    field = varying.pop()
    first = field[0]
    if not isinstance(first, int) or not (first <= 1 or first in _YEARS):
        return False
    return field == tuple(range(first, first + len(names)))


def _are_months_from_january(names: list[str]) -> bool:
    found = [_YEAR_AND_MONTH.findall(name) for name in names]
    if not all(found):
        return False
    months = [12 * int(dates[-1][0]) + int(dates[-1][1]) - 1 for dates in found]
    return months[0] % 12 == 0 and months == list(range(months[0], months[0] + len(names)))
