"""Finding the files that a task file names, by globs and by `{chip}`, and the order of a series' dates."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from canopy_bench.core.errors import InputError

CHIP, BAND, YEAR = "{chip}", "{band}", "{year}"
RELATIVE_PATHS = "Paths are relative to the task file."
_YEAR_AND_MONTH = re.compile(r"(?<!\d)((?:19|20)\d\d)[-_./]?(0[1-9]|1[0-2])(?:\d\d)?(?!\d)")
_NUMBER = re.compile(r"(\d+)")
_EARTH_ENGINE_TILE = re.compile(r"-?\d{10}-\d{10}(?=\.\w+$)")
_YEARS = range(1900, 2100)
_TOKEN = re.compile(r"(\{chip\}|\*\*/|\*+|\?|\[[^\]]+\])")
_CHIP_GROUP = "(?P<chip>[^/]+)"
_Found = dict[str, dict[tuple[str, ...], Path]]
"""By chip, and then by what the wildcards stand for."""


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
    """Gives the file of that name, or else the matches of the glob in natural order (2 before 10)."""
    if not glob.has_magic(text) or os.path.isfile(locate(folder, text)):  # noqa: PTH113
        return [_find_file(folder, text)]
    pattern = str(locate(Path(glob.escape(str(folder))), text))
    matches = [name for name in glob.glob(pattern, recursive=True) if os.path.isfile(name)]  # noqa: PTH113, PTH207
    if not matches:
        raise InputError(f"no file matches '{text}' in {folder}. {RELATIVE_PATHS}")
    return [Path(name) for name in sorted(matches, key=_naturally)]


def find_dates(folder: Path, text: str) -> list[tuple[Path, ...]]:
    """Gives each date's file, or its Earth Engine tiles, if the names prove that none is missing or out of order."""
    paths, dates = find_files(folder, text), defaultdict(list)
    for path in paths:
        dates[path.with_name(_EARTH_ENGINE_TILE.sub("", path.name))].append(path)
    if paths != [locate(folder, text)]:
        _check_dates(text, list(dates))
    return [tuple(tiles) for tiles in dates.values()]


def _check_dates(text: str, paths: list[Path]) -> None:
    if not _show_every_date([path.as_posix() for path in paths]):
        shown = ", ".join(path.name for path in paths[:24]) + (", ..." if len(paths) > 24 else "")
        raise InputError(
            f"the names that match '{text}' ({shown}) do not count up from the first date without a gap, so a "
            'date could land in the wrong slot. List the files in date order, with "" for each missing date.'
        )


def _show_every_date(names: list[str]) -> bool:
    return bool(names) and (_count_up(names) or _are_months_from_january(names))


def _naturally(name: str) -> tuple[list[str | int], str]:
    return _split_numbers(name), name


def _split_numbers(name: str) -> list[str | int]:
    parts: list[Any] = _NUMBER.split(name)
    parts[1::2] = map(int, parts[1::2])
    return parts


def _count_up(names: list[str]) -> bool:
    """Tells whether the names differ only in a number that rises by one from 0, from 1 or from a year."""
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


class Matches:
    """The files that match some patterns. Each pattern is looked up once, however many chips there are."""

    def __init__(self, folder: Path, patterns: Iterable[str]) -> None:
        self._found = {pattern: _match(folder, pattern) for pattern in patterns}
        self._dates: dict[tuple[str, ...], list[tuple[str, ...]] | None] = {}
        # "a_rgb.tif" belongs to "{chip}_rgb.tif", though "{chip}.tif" matches it too.
        shortest: dict[Path, int] = {}
        for found in self._found.values():
            for chip, files in found.items():
                shortest |= {path: min(len(chip), shortest.get(path, len(chip))) for path in files.values()}
        for found in self._found.values():
            for chip in [chip for chip, files in found.items() if all(shortest[f] < len(chip) for f in files.values())]:
                del found[chip]

    def chips(self, patterns: Iterable[str]) -> list[str]:
        return sorted({chip for pattern in patterns for chip in self._found[pattern]}, key=_naturally)

    def files(self, pattern: str, chip: str) -> list[Path]:
        return list(self._found[pattern].get(chip, {}).values())

    def dates(self, patterns: tuple[str, ...], chip: str) -> list[list[Path | None]]:
        """Gives each pattern a file or None a date. Dates that other chips or bands have show the gaps."""
        if patterns not in self._dates:
            dates = {date for pattern in patterns for files in self._found[pattern].values() for date in files}
            ordered = sorted(dates, key=lambda date: _naturally(" ".join(date)))
            names = [_spelt(patterns[0], date) for date in ordered]
            self._dates[patterns] = ordered if dates == {()} or _show_every_date(names) else None
        if (shared := self._dates[patterns]) is not None:
            return [[self._found[pattern].get(chip, {}).get(date) for date in shared] for pattern in patterns]
        # Such as days of acquisition, which differ from chip to chip.
        found = [self.files(pattern, chip) for pattern in patterns]
        for pattern, files in zip(patterns, found, strict=True):
            if files:
                _check_dates(pattern, files)
        longest = max(map(len, found))
        return [[*files, *[None] * (longest - len(files))] for files in found]


def _match(folder: Path, pattern: str) -> _Found:
    try:
        paths = find_files(folder, pattern.replace(CHIP, "*"))
    except InputError:
        return {}
    relative = locate(Path(), pattern)
    start = "" if relative.is_absolute() or folder == Path() else folder.as_posix().rstrip("/") + "/"
    expression = re.compile(re.escape(start) + _expression(relative.as_posix()), re.IGNORECASE)
    chip_group = expression.groupindex.get("chip")
    found: _Found = defaultdict(dict)
    for path in paths:
        if match := expression.fullmatch(path.as_posix()):
            wildcards = tuple(text for group, text in enumerate(match.groups(), 1) if group != chip_group)
            found[match[chip_group] if chip_group else ""][wildcards] = path
    return dict(found)


def _expression(pattern: str) -> str:
    """Translates a pattern to a regular expression, with a group for the chip, and one for each wildcard."""
    parts = []
    for index, part in enumerate(_TOKEN.split(pattern)):
        if index % 2 == 0:
            parts.append(re.escape(part))
        elif part == CHIP:
            parts.append("(?P=chip)" if _CHIP_GROUP in parts else _CHIP_GROUP)
        elif part == "**/":
            parts.append("((?:.*/)?)")
        else:
            parts.append("([^/]*)" if part.startswith("*") else "(.)")
    return "".join(parts)


def _spelt(pattern: str, date: tuple[str, ...]) -> str:
    texts = iter(date)
    return _TOKEN.sub(lambda token: "" if token[0] == CHIP else next(texts), pattern)
