"""Paths with `{chip}`, `{band}` or `{year}` in them, and the files of each chip."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from canopy_bench.core.errors import InputError
from canopy_bench.tasks.file.paths import check_dates, find_files, locate, naturally, show_every_date

CHIP, BAND, YEAR = "{chip}", "{band}", "{year}"

_TOKEN = re.compile(r"(\{chip\}|\*\*/|\*+|\?|\[[^\]]+\])")
_CHIP_GROUP = "(?P<chip>[^/]+)"
_Found = dict[str, dict[tuple[str, ...], Path]]
"""By chip, and then by what the wildcards stand for."""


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
        return sorted({chip for pattern in patterns for chip in self._found[pattern]}, key=naturally)

    def files(self, pattern: str, chip: str) -> list[Path]:
        return list(self._found[pattern].get(chip, {}).values())

    def dates(self, patterns: tuple[str, ...], chip: str) -> list[list[Path | None]]:
        """For each pattern, a file or None a date. Dates that other chips or bands have show what is absent."""
        if patterns not in self._dates:
            dates = {date for pattern in patterns for files in self._found[pattern].values() for date in files}
            ordered = sorted(dates, key=lambda date: naturally(" ".join(date)))
            names = [_spelt(patterns[0], date) for date in ordered]
            self._dates[patterns] = ordered if dates == {()} or show_every_date(names) else None
        if (shared := self._dates[patterns]) is not None:
            return [[self._found[pattern].get(chip, {}).get(date) for date in shared] for pattern in patterns]
        # Such as days of acquisition, which differ from chip to chip.
        found = [self.files(pattern, chip) for pattern in patterns]
        for pattern, files in zip(patterns, found, strict=True):
            if files:
                check_dates(pattern, files)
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
    """With a group for the chip, and one for each wildcard."""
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
