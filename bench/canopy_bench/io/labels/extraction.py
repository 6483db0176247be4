"""From one source to its good labels: filtering its rows, and reading their values, positions, tracks and years."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from canopy_bench.core.errors import InputError
from canopy_bench.io.crs import LON_LAT, check_crs, parsed_crs
from canopy_bench.io.labels.columns import gedi_column, height_column, is_own_output, named_column
from canopy_bench.io.labels.duplicates import IS_GEDI
from canopy_bench.io.labels.features import FeatureColumns
from canopy_bench.io.labels.kept_columns import kept_sources, kept_values, not_derivable
from canopy_bench.io.labels.options import SD_SETTINGS, SETTINGS, LabelOptions, option
from canopy_bench.io.labels.positions import (
    IN_METRES,
    PLAIN_METRES_A_DEGREE,
    checked_longitudes,
    find_position,
    has_no_position,
    to_lon_lat,
)
from canopy_bench.io.labels.products import L2B, failures, filter_columns, label_target
from canopy_bench.io.labels.shots import UNKNOWN, Shots, read_shots, track_columns
from canopy_bench.io.labels.source import Findings, Part, Source, read_parts
from canopy_bench.io.labels.years import file_year, label_years, time_columns, year_column
from canopy_bench.io.values import Tags, Target, ValueReader
from canopy_bench.io.values.target import FEET_CRS, TALLEST_TREE, metres_in
from canopy_evaluators.statistics import LABEL_SD

YEAR = "Year"  # A working column; kept ones are in lower case.


class Extraction:
    """An extraction holds the columns of one source, and what its parts have shown so far."""

    def __init__(self, source: Source, options: LabelOptions, target: Target | None, findings: Findings) -> None:
        table, notes = source.table, list[str]()
        self._source, self._name = source, table.name
        self._options, self._target, self._findings = options, target, findings
        self._height = "label" if source.is_raster else height_column(table, options.height, notes)
        self._filters = filter_columns(source, source.quantity or self._height, options, notes)
        self._sd = _sd_column(source, self._height, options)
        self._position = find_position(source, options)
        self._tracks = track_columns(source, options, notes)
        self._times = time_columns(table, options)
        self._kept = kept_sources(table, options)
        self._features = FeatureColumns(table, options.features, self._height, self._sd)
        findings.notes += notes
        self._reader: ValueReader | None = None
        self._sd_reader: ValueReader | None = None
        self._counts = Counter[str]()
        self._underived = [name for name, column in self._kept.items() if column is None]

    def parts(self) -> Iterator[pa.Table]:
        """Yields the labels that pass. Their values are judged together, before the last part is given."""
        position, counts, notes = self._position, self._counts, self._findings.notes
        numbers = [self._height, self._sd, position.x, position.y, *self._filters.values(), *self._features.numbers]
        others = [position.geometry, *self._tracks, *self._times, *self._kept.values(), *self._features.texts]
        yield from map(self._labels, read_parts(self._source.table, numbers, others))
        if not counts["rows"]:
            notes.append(f"{self._name} holds no labels.")
        if counts["rounded"]:
            trackless = counts["trackless"]
            outcome = f"{trackless:,} of these shots have no track" if trackless else "their tracks are known"
            notes.append(
                f"{self._name}: {counts['rounded']:,} shot numbers were rounded by a spreadsheet or by floating point, "
                f"and are left empty; {outcome}. Export shot numbers as text to keep them."
            )

    def _labels(self, part: Part) -> pa.Table:
        source, options, has_label = self._source, self._options, ~np.isnan(part.numbers[self._height])
        x, y = self._position.coordinates(part, has_label)
        shots = read_shots(part, self._tracks)
        fields = {name: part.numbers[column] for name, column in self._filters.items()}
        reasons = dict(failures(fields, shots.beam, options, self._name))
        good = np.ones(part.rows, bool)
        for reason, applies in (reasons | {"no_position": has_no_position(x, y), "no_height": ~has_label}).items():
            self._findings.dropped[reason] += int(np.count_nonzero(good & applies))
            good &= ~applies
        labels = np.full(part.rows, np.nan)
        labels[good] = self._values(part.numbers[self._height][good], part.is_last)
        good &= ~np.isnan(labels)
        sds = self._sds(part, good)
        if sds is not None:
            good &= ~np.isnan(sds)

        is_gedi = not source.is_raster and bool(
            re.fullmatch(r"rh_?\d+", self._height) or np.any(shots.orbit != UNKNOWN) or shots.rounded.any()
        )
        if in_metres := self._position.is_in_metres(x[good], y[good], self._name):
            lon, lat = x[good] / PLAIN_METRES_A_DEGREE, y[good] / PLAIN_METRES_A_DEGREE
        else:
            lon, lat = to_lon_lat(x[good], y[good], str(self._position.crs), self._name)
            lon = checked_longitudes(lon, lat, self._name, is_gedi, vouched=source.is_raster or bool(options.crs))
        tracks = part.text(self._tracks.track) if self._tracks.track else shots.tracks()
        trackless = tracks.filter(pa.array(shots.rounded)).null_count
        self._counts.update(rows=part.rows, rounded=int(shots.rounded.sum()), trackless=trackless)
        years, mask = self._years(part), pa.array(good)
        return pa.table(
            {
                "lon": lon,
                "lat": lat,
                "label": labels[good],
                "track": tracks.filter(mask),
                "shot_number": shots.number[good],
                **({} if sds is None else {LABEL_SD: sds[good]}),
                **{name: cells.filter(mask) for name, cells in self._kept_values(part, shots, years).items()},
                YEAR: years[good],
                IS_GEDI: np.full(len(lon), is_gedi),
                **self._features.values(part, good),
                **({IN_METRES: np.full(len(lon), in_metres)} if options.features else {}),
            }
        )

    def _values(self, stored: np.ndarray, is_last: bool) -> np.ndarray:
        if self._source.is_reduced or not (len(stored) or is_last):
            return stored
        reader = self._reader = self._reader or self._label_reader(stored)
        values = reader.read(stored)
        if is_last:
            reader.judge()
            self._findings.unit = reader.target.unit
            self._findings.dropped.update(reader.dropped)
        return values

    def _label_reader(self, stored: np.ndarray) -> ValueReader:
        source, height = self._source, self._height
        tags = source.tags if source.is_raster else replace(source.tags, name=self._unit_hint())
        target = label_target(source.quantity or height, self._target, self._name)
        if self._target is None and is_own_output(source.table) and height == "label":
            target = replace(target, name="a label", unit="", signed=True)  # The file does not say what it holds.
        if self._options.scale is None and _is_l2b_height(source, height, stored):
            tags = replace(tags, scale=0.01)
            self._findings.notes.append(f"{self._name}: L2B gives rh100 in centimetres. It is read as metres.")
        name = self._name if source.is_raster else f"{self._name}: column '{height}'"
        return ValueReader(name, target, self._options.encoding, SETTINGS, tags)

    def _unit_hint(self) -> str:
        """Gives the column's name, unless that says nothing of its unit and the CRS speaks of feet."""
        height, crs = self._height, self._position.crs
        if not crs or crs.upper() == LON_LAT or metres_in(height) or re.fullmatch(r"rh_?\d+", height):
            return height
        check_crs(self._name, crs, option("crs"))
        return FEET_CRS if any("foot" in axis.unit_name.lower() for axis in parsed_crs(crs).axis_info) else height

    def _sds(self, part: Part, good: np.ndarray) -> np.ndarray | None:
        """Returns NaN for a label with no SD, which could be neither learnt from nor given an interval."""
        if not (self._sd and self._reader):
            return None if self._options.sd_number is None else np.full(part.rows, self._options.sd_number)
        reader = self._sd_reader = self._sd_reader or self._sd_reader_beside(self._reader)
        sds = np.full(part.rows, np.nan)
        sds[good] = reader.read(part.numbers[self._sd][good])
        self._findings.dropped["no_sd"] += int(np.isnan(sds[good]).sum())
        if part.is_last:
            reader.judge()
        return sds

    def _sd_reader_beside(self, labels: ValueReader) -> ValueReader:
        """An SD is stored as its label is, less the offset, unless its band or the user says otherwise."""
        options, tags = self._options, self._source.sd_tags or Tags(labels.scale)
        if tags.scale == 1 and options.scale:
            tags = Tags(options.scale, tags.offset)
        # An SD of 0 is an exact label, also where 0 stands for no label.
        nodata = (*options.sd_nodata, *(code for code in options.nodata if code != 0))
        name, target = f"{self._name}: the SD '{options.sd_name or self._sd}'", replace(labels.target, role="spread")
        return ValueReader(name, target, replace(options.sd_encoding, nodata=nodata), SD_SETTINGS, tags)

    def _years(self, part: Part) -> np.ndarray:
        if year := self._source.year or file_year(self._name, self._options):
            return np.full(part.rows, float(year))
        years = label_years(part, self._times)
        self._counts["dated"] += int(np.count_nonzero(~np.isnan(years)))
        if part.is_last and year_column(self._options) and not self._counts["dated"]:
            raise InputError(
                f"{self._name}: column '{self._times[0]}' has no years or dates such as 2021-06-30. "
                f"Correct it or {option('year')}."
            )
        return years

    def _kept_values(self, part: Part, shots: Shots, years: np.ndarray) -> dict[str, pa.Array]:
        kept = {name: kept_values(part, name, column, shots, years) for name, column in self._kept.items()}
        self._underived = [name for name in self._underived if kept[name].null_count == part.rows]
        if part.is_last and self._underived:
            raise not_derivable(part.table, self._underived[0])
        return kept


def _sd_column(source: Source, height: str, options: LabelOptions) -> str | None:
    """Returns None if the labels have no SD, or all have the same."""
    table = source.table
    if options.sd_name is None:
        return LABEL_SD if options.sd is None and is_own_output(table) and LABEL_SD in table.columns else None
    if source.is_reduced:
        raise InputError(
            f"{table.name} is much finer than the imagery, and the SD of a pixel's {options.reduce} does not follow "
            f"from its parts' SDs. Give {option('label_sd')} one number, or labels and SDs on the imagery's pixels."
        )
    column = LABEL_SD if source.is_raster else named_column(table, options.sd_name, "label_sd")
    if column == height:
        raise InputError(f"{table.name}: '{column}' is the label itself. Name its SD with {option('label_sd')}.")
    return column


def _is_l2b_height(source: Source, height: str, stored: np.ndarray) -> bool:
    """Returns whether rh100 is in L2B's centimetres. A joined table may have it from L2A, or have converted it."""
    if not re.fullmatch("rh_?100", height) or not gedi_column(source.table, L2B):
        return False
    measured = stored[stored > 0]
    is_whole = len(measured) > 0 and np.all(measured == np.round(measured))
    return bool(is_whole and (source.is_granule or np.median(measured) > TALLEST_TREE))
