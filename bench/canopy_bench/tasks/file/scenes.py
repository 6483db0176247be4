"""From `[[imagery]]` tables to scenes: one for a table, or one for each of its chips."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.spec import RasterSpec, SceneSpec, Series
from canopy_bench.tasks.file import schema
from canopy_bench.tasks.file.parsing import blaming
from canopy_bench.tasks.file.paths import find_dates, find_file
from canopy_bench.tasks.file.patterns import BAND, CHIP, YEAR, Matches


@dataclass(frozen=True)
class _Raster:
    """A raster or a glob of dates, before its files are looked for."""

    patterns: tuple[str, ...]
    """One, or one for each band."""
    encoding: dict[str, Any]
    is_by_band: bool = False

    def spec(self, paths: Sequence[Path]) -> RasterSpec:
        return RasterSpec(paths[0], **self.encoding, band_files=tuple(paths) if self.is_by_band else ())


@dataclass(frozen=True)
class _Table:
    place: str
    keys: schema.Imagery
    series: list[_Raster | list[_Raster | None]]
    rasters: list[_Raster]
    dem: _Raster | None
    mask: _Raster | None
    labels: list[str]

    def patterns(self, *, imagery_only: bool = False) -> list[str]:
        rasters = [date for dates in self.series for date in (dates if isinstance(dates, list) else [dates])]
        rasters += self.rasters if imagery_only else [*self.rasters, self.dem, self.mask]
        return [pattern for raster in rasters if raster for pattern in raster.patterns]

    def chip_patterns(self) -> list[str]:
        return [pattern for pattern in self.patterns(imagery_only=True) if CHIP in pattern]


def find_scenes(
    imagery: Sequence[schema.Imagery], folder: Path, chip_labels: list[str], need_labels: bool
) -> tuple[SceneSpec, ...]:
    """`chip_labels` are the label paths, if they have `{chip}`."""
    if not imagery:
        raise InputError('the task needs an [imagery] table, with rasters = ["a.tif"] or a series.')
    tables = [
        _table(f"[[imagery]] number {number}" if len(imagery) > 1 else "[imagery]", keys, chip_labels, need_labels)
        for number, keys in enumerate(imagery, 1)
    ]
    patterns = [pattern for table in tables for pattern in (*table.patterns(), *table.labels) if CHIP in pattern]
    matches = Matches(folder, dict.fromkeys(patterns))
    scenes: dict[str, SceneSpec] = {}
    for number, table in enumerate(tables, 1):
        chips = matches.chips(table.chip_patterns())
        if table.chip_patterns() and not chips:
            pattern = table.chip_patterns()[0]
            raise InputError(
                f"{table.place}: no file matches '{pattern}' in {folder}. Paths are relative to the task file."
            )
        for chip in chips or [""]:
            name = _name(table.keys, chip) or f"scene {number}"
            if name in scenes:
                raise InputError(f"{table.place} name: two scenes are named '{name}'. Give the tables different names.")
            scenes[name] = _Finder(folder, matches, chip).scene(name, table)
    if not (need_labels and chip_labels):
        return tuple(replace(scene, labels=()) for scene in scenes.values())
    with blaming("[labels] path"):
        _check_pairs(list(scenes.values()), matches, [pattern for table in tables for pattern in table.labels])
    return tuple(scenes.values())


def _table(place: str, keys: schema.Imagery, chip_labels: list[str], need_labels: bool) -> _Table:
    def dated(text: str) -> str:
        if YEAR in text and keys.year is None:
            raise InputError(f"'{text}' has {YEAR}, but the table has no year. Add one, as in year = 2020.")
        return text.replace(YEAR, str(keys.year))

    def raster(texts: Sequence[str], given: dict[str, Any]) -> _Raster:
        return _raster([dated(text) for text in texts], given)

    def single(entry: schema.Raster, **inherited: Any) -> _Raster:
        return raster(entry.path, inherited | entry.given("path"))

    def series(entry: schema.Series) -> _Raster | list[_Raster | None]:
        if isinstance(entry.paths, str):
            return raster([entry.paths], entry.given("paths"))
        return [single(date, **entry.given("paths")) if date else None for date in entry.paths]

    with blaming(place):
        if not keys.series and not keys.rasters:
            raise InputError('has no imagery. Give rasters = ["a.tif"], a series, or both.')
        table = _Table(
            place,
            keys,
            series=[series(entry) for entry in keys.series],
            rasters=[single(entry) for entry in keys.rasters],
            dem=single(keys.dem) if keys.dem else None,
            mask=single(keys.mask) if keys.mask else None,
            labels=[dated(text) for text in chip_labels if need_labels or keys.year or YEAR not in text],
        )
        if not table.chip_patterns() and any(CHIP in text for text in [*table.patterns(), *chip_labels]):
            raise InputError(f'its imagery has no {CHIP} to pair other files with. Write it as in "RGB/{CHIP}.tif".')
        if keys.pixel_m and not (table.chip_patterns() and (chip_labels or not need_labels)):
            raise InputError(
                f"pixel_m is for chips with no CRS, which are paired with their labels by name. Write {CHIP} in the "
                "paths of both; or give the rasters a CRS, for example with `rio edit-info`, and remove pixel_m."
            )
    return table


def _raster(texts: list[str], given: dict[str, Any]) -> _Raster:
    if isinstance(given.get("nodata"), dict):
        given = given | {"nodata": (), "band_nodata": tuple(given["nodata"].items())}
    bands = given.get("bands", ())
    if len(set(bands)) < len(bands):
        raise InputError(f"bands = {list(bands)} has a band twice. Remove one.")
    if len(texts) == 1 and BAND not in texts[0]:
        return _Raster((texts[0],), given)
    if len(texts) == 1:
        texts = [texts[0].replace(BAND, str(band)) for band in bands]
    if not texts or len(bands) not in (0, len(texts)):
        raise InputError('a raster with one file a band needs a name for each file, as in bands = ["B02", "B03"].')
    return _Raster(tuple(texts), given, is_by_band=True)


def _name(keys: schema.Imagery, chip: str) -> str | None:
    if not chip:
        return keys.name
    if keys.name and CHIP in keys.name:
        return keys.name.replace(CHIP, chip)
    prefix = keys.name or keys.year
    return f"{prefix} {chip}" if prefix else chip


@dataclass(frozen=True)
class _Finder:
    folder: Path
    matches: Matches
    chip: str
    """Empty for a table that is one scene."""

    def scene(self, name: str, table: _Table) -> SceneSpec:
        with blaming(f"{table.place} series"):
            series = tuple(self._series(dates) for dates in table.series)
            if len(set(map(len, series))) > 1:
                raise InputError(f'the series have {list(map(len, series))} dates. Mark each missing date with "".')
        with blaming(f"{table.place} rasters"):
            rasters = tuple(map(self._static, table.rasters))
        with blaming(f"{table.place} dem"):
            dem = self._static(table.dem) if table.dem else None
        with blaming(f"{table.place} mask"):
            mask = self._static(table.mask) if table.mask else None
        labels = tuple(dict.fromkeys(path for text in table.labels for path in self.matches.files(text, self.chip)))
        return SceneSpec(
            name, series, rasters, dem, mask, table.keys.year, labels, table.keys.pixel_m, self.chip or None
        )

    def _static(self, raster: _Raster) -> RasterSpec:
        return self._spec(raster, [self._file(pattern) for pattern in raster.patterns])

    def _series(self, dates: _Raster | list[_Raster | None]) -> Series:
        if isinstance(dates, list):
            rasters = [date for date in dates if date]
            if not rasters:
                raise InputError("names no raster. Give one for at least one date.")
            series = tuple(self._date(date, list(map(self._file, date.patterns))) if date else None for date in dates)
        else:
            rasters = [dates]
            series = tuple(self._date(dates, paths) for paths in zip(*self._glob(dates.patterns), strict=True))
        if not any(series):
            raise self._missing(rasters[0].patterns[0])
        return series

    def _glob(self, patterns: tuple[str, ...]) -> Sequence[Sequence[Path | None]]:
        if CHIP in patterns[0]:
            return self.matches.dates(patterns, self.chip)
        if len(patterns) > 1:
            return Matches(self.folder, patterns).dates(patterns, "")
        return [find_dates(self.folder, patterns[0])]

    def _file(self, pattern: str) -> Path | None:
        if CHIP not in pattern:
            return find_file(self.folder, pattern)
        files = self.matches.files(pattern, self.chip)
        if len(files) > 1:
            raise InputError(f"'{pattern}' matches both {files[0]} and {files[1]}. Name one, or make it a series.")
        return files[0] if files else None

    def _date(self, raster: _Raster, paths: Sequence[Path | None]) -> RasterSpec | None:
        return self._spec(raster, paths) if any(paths) else None

    def _spec(self, raster: _Raster, paths: Sequence[Path | None]) -> RasterSpec:
        present = [path for path in paths if path]
        if None in paths:
            raise self._missing(raster.patterns[paths.index(None)], f" to go with {present[0].name}" if present else "")
        return raster.spec(present)

    def _missing(self, pattern: str, beside: str = "") -> InputError:
        cause = f"no file matches '{pattern.replace(CHIP, self.chip)}' in {self.folder}{beside}."
        if self.chip:
            return InputError(
                f"the chip '{self.chip}' is incomplete: {cause} Add it, or move the chip's other files away."
            )
        return InputError(f"{cause} Paths are relative to the task file.")


def _check_pairs(scenes: list[SceneSpec], matches: Matches, patterns: list[str]) -> None:
    if bare := [scene.name for scene in scenes if not scene.labels]:
        raise InputError(
            f"no file matches '{patterns[0]}' for {_chips(bare)}. Add the labels, or move the imagery away."
        )
    paired: dict[Path, str] = {}
    for scene in scenes:
        for path in scene.labels:
            if paired.setdefault(path, scene.name) != scene.name:
                raise InputError(
                    f"{path} would label both '{paired[path]}' and '{scene.name}', and so count twice. "
                    f"For labels of each year, write {YEAR} in the path."
                )
    left = [
        chip
        for pattern in dict.fromkeys(patterns)
        for chip in matches.chips([pattern])
        if matches.files(pattern, chip)[0] not in paired
    ]
    if left:
        raise InputError(f"there are labels but no imagery for {_chips(left)}. Add it, or move the labels away.")


def _chips(names: list[str]) -> str:
    shown = ", ".join(f"'{name}'" for name in names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
    return f"the chip {shown}" if len(names) == 1 else f"the chips {shown}"
