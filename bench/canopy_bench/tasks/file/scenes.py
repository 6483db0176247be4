"""From `[[imagery]]` tables to scenes: one for a table, or one for each of its chips."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import first_few
from canopy_bench.io.imagery.spec import RasterSpec, SceneSpec, Series
from canopy_bench.tasks.file import schema
from canopy_bench.tasks.file.parsing import blaming
from canopy_bench.tasks.file.paths import BAND, CHIP, RELATIVE_PATHS, YEAR, Matches, find_dates, find_files

_Tiles = tuple[Path, ...]
"""The files of one image: mostly one, and none if it is missing."""


def find_scenes(
    imagery: Sequence[schema.Imagery], folder: Path, chip_labels: list[str], need_labels: bool
) -> tuple[SceneSpec, ...]:
    """`chip_labels` are the label paths, if they have `{chip}`."""
    if not imagery:
        raise InputError(
            'the task needs an [imagery] table, with rasters = ["a.tif"] or a series. If the labels\' table holds '
            'the predictors, list them under [labels] instead, as in features = ["b4", "ndvi"].'
        )
    tables = [
        _Table(f"[[imagery]] number {number}" if len(imagery) > 1 else "[imagery]", keys, chip_labels, need_labels)
        for number, keys in enumerate(imagery, 1)
    ]
    patterns = [pattern for table in tables for pattern in (*table.imagery, *table.terrain, *table.labels)]
    matches = Matches(folder, dict.fromkeys(patterns))
    scenes: dict[str, SceneSpec] = {}
    for number, table in enumerate(tables, 1):
        chips = matches.chips(table.imagery)
        if table.imagery and not chips:
            raise InputError(f"{table.place}: no file matches '{table.imagery[0]}' in {folder}. {RELATIVE_PATHS}")
        for chip in chips or [""]:
            name = _name(table.keys, chip) or f"scene {number}"
            if name in scenes:
                raise InputError(f"{table.place} name: two scenes are named '{name}'. Give the tables different names.")
            scenes[name] = _Finder(folder, matches, table, chip).scene(name)
    if not (need_labels and chip_labels):
        return tuple(replace(scene, labels=()) for scene in scenes.values())
    with blaming("[labels] path"):
        _check_pairs(list(scenes.values()), matches, [pattern for table in tables for pattern in table.labels])
    return tuple(scenes.values())


class _Table:
    """`imagery`, `terrain` (the DEM and the mask) and `labels` are those of its paths that have `{chip}`."""

    def __init__(self, place: str, keys: schema.Imagery, chip_labels: list[str], need_labels: bool) -> None:
        self.place, self.keys = place, keys
        with blaming(place):
            if not keys.series and not keys.rasters:
                raise InputError('has no imagery. Give rasters = ["a.tif"], a series, or both.')
            dates = [date for series in keys.series for date in series.dates()]
            self.imagery = self._of_chips(*dates, *keys.rasters)
            self.terrain = self._of_chips(keys.dem, keys.mask)
            self.labels = [self._dated(text) for text in chip_labels if need_labels or keys.year or YEAR not in text]
            if not self.imagery and (self.terrain or chip_labels):
                raise InputError(f'its imagery has no {CHIP} to pair files with. Write it as in "RGB/{CHIP}.tif".')
            if keys.pixel_m and not (self.imagery and (chip_labels or not need_labels)):
                raise InputError(
                    f"pixel_m is for chips with no CRS, which are paired with their labels by name. Write {CHIP} in "
                    "the paths of both; or give the rasters' CRS as crs, and remove pixel_m."
                )

    def patterns(self, raster: schema.Raster) -> tuple[str, ...]:
        """Gives the raster's one path, or one for each band."""
        texts, bands = [self._dated(text) for text in raster.path], raster.bands
        if len(set(bands)) < len(bands):
            raise InputError(f"bands = {list(bands)} has a band twice. Remove one.")
        if len(texts) == 1 and BAND in texts[0]:
            texts = [texts[0].replace(BAND, str(band)) for band in bands]
        if not texts or (len(texts) > 1 and len(bands) not in (0, len(texts))):
            raise InputError('a raster with one file a band needs a name for each file, as in bands = ["B02", "B03"].')
        return tuple(texts)

    def _of_chips(self, *rasters: schema.Raster | None) -> list[str]:
        return [pattern for raster in rasters if raster for pattern in self.patterns(raster) if CHIP in pattern]

    def _dated(self, text: str) -> str:
        if YEAR in text and self.keys.year is None:
            raise InputError(f"'{text}' has {YEAR}, but the table has no year. Add one, as in year = 2020.")
        return text.replace(YEAR, str(self.keys.year))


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
    table: _Table
    chip: str
    """Empty for a table that is one scene."""

    def scene(self, name: str) -> SceneSpec:
        place, keys = self.table.place, self.table.keys
        with blaming(f"{place} series"):
            series = tuple(map(self._series, keys.series))
            if len(set(map(len, series))) > 1:
                raise InputError(f'the series have {list(map(len, series))} dates. Mark each missing date with "".')
        with blaming(f"{place} rasters"):
            rasters = tuple(self._shifted(self._static(raster)) for raster in keys.rasters)
        with blaming(f"{place} dem"):
            dem = self._static(keys.dem) if keys.dem else None
        with blaming(f"{place} mask"):
            mask = self._static(keys.mask) if keys.mask else None
        labels = dict.fromkeys(path for text in self.table.labels for path in self.matches.files(text, self.chip))
        if dem:  # A DEM that is fed to the model lies where that of the slope does.
            rasters = tuple(replace(each, shift_m=dem.shift_m) if each.path == dem.path else each for each in rasters)
        about = keys.year, tuple(labels), keys.pixel_m, self.chip or None, place, keys.shift_m
        return SceneSpec(name, series, rasters, dem, mask, *about)

    def _shifted(self, raster: RasterSpec) -> RasterSpec:
        """The table's shift is the imagery's. A DEM and a mask have other sources, so they keep their place."""
        own, shared = raster.shift_m, self.table.keys.shift_m
        return replace(raster, shift_m=(own[0] + shared[0], own[1] + shared[1]) if own and shared else own or shared)

    def _static(self, raster: schema.Raster) -> RasterSpec:
        return self._spec(raster, self._files(raster))

    def _series(self, entry: schema.Series) -> Series:
        dates = entry.dates()
        first = next(filter(None, dates), None)
        if first is None:
            raise InputError("names no raster. Give one for at least one date.")
        patterns = self.table.patterns(first)
        if isinstance(entry.paths, str):
            series = tuple(self._date(first, paths) for paths in zip(*self._glob(patterns), strict=True))
        else:
            series = tuple(self._date(date, self._files(date)) if date else None for date in dates)
        if not any(series):
            raise self._missing(patterns[0])
        return series

    def _glob(self, patterns: tuple[str, ...]) -> list[list[_Tiles]]:
        if len(patterns) == 1 and CHIP not in patterns[0]:
            return [find_dates(self.folder, patterns[0])]
        if CHIP in patterns[0]:
            found = self.matches.dates(patterns, self.chip)
        else:
            found = Matches(self.folder, patterns).dates(patterns, "")
        return [[(path,) if path else () for path in dates] for dates in found]

    def _files(self, raster: schema.Raster) -> list[_Tiles]:
        return [self._tiles(pattern) for pattern in self.table.patterns(raster)]

    def _tiles(self, pattern: str) -> _Tiles:
        if CHIP not in pattern:
            return tuple(find_files(self.folder, pattern))
        files = self.matches.files(pattern, self.chip)
        if len(files) > 1:
            raise InputError(f"'{pattern}' matches both {files[0]} and {files[1]}. Name one, or make it a series.")
        return tuple(files)

    def _date(self, raster: schema.Raster, images: Sequence[_Tiles]) -> RasterSpec | None:
        return self._shifted(self._spec(raster, images)) if any(images) else None

    def _spec(self, raster: schema.Raster, images: Sequence[_Tiles]) -> RasterSpec:
        """There is one image, or one for each band."""
        present = tuple(tiles[0] for tiles in images if tiles)
        if () in images:
            beside = f" to go with {present[0].name}" if present else ""
            raise self._missing(self.table.patterns(raster)[images.index(())], beside)
        given = raster.given("path")
        given.setdefault("crs", self.table.keys.crs)
        if isinstance(raster.nodata, dict):
            given["band_nodata"] = tuple(given.pop("nodata").items())
        is_by_band = len(raster.path) > 1 or BAND in raster.path[0]
        tiled = tuple(tiles for tiles in images if len(tiles) > 1)
        return RasterSpec(present[0], **given, band_files=present if is_by_band else (), tiles=tiled)

    def _missing(self, pattern: str, beside: str = "") -> InputError:
        cause = f"no file matches '{pattern.replace(CHIP, self.chip)}' in {self.folder}{beside}."
        if not self.chip:
            return InputError(f"{cause} {RELATIVE_PATHS}")
        return InputError(f"the chip '{self.chip}' is incomplete: {cause} Add it, or move its other files away.")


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
    shown = first_few([f"'{name}'" for name in names], 5)
    return f"the chip {shown}" if len(names) == 1 else f"the chips {shown}"
