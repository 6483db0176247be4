"""From one source to its good labels."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from canopy_bench.core.errors import InputError
from canopy_bench.io.labels.cells import as_text
from canopy_bench.io.labels.columns import gedi_column, height_column, is_own_output
from canopy_bench.io.labels.duplicates import IS_GEDI
from canopy_bench.io.labels.filters import failures, filter_columns
from canopy_bench.io.labels.kept_columns import kept_sources, kept_values, not_derivable
from canopy_bench.io.labels.label_sd import SdReader, sd_column
from canopy_bench.io.labels.options import SETTINGS, LabelOptions, option
from canopy_bench.io.labels.positions import Position, checked_longitudes, find_position, has_no_position, to_lon_lat
from canopy_bench.io.labels.products import L2B, label_target
from canopy_bench.io.labels.shots import UNKNOWN, read_shots
from canopy_bench.io.labels.source import Findings, Loaded, Source, has_rows, load
from canopy_bench.io.labels.tracks import TrackColumns, track_columns
from canopy_bench.io.labels.years import file_year, label_years, time_columns, year_column
from canopy_bench.io.tables import Table
from canopy_bench.io.values import Target, ValueReader
from canopy_bench.io.values.target import TALLEST_TREE
from canopy_evaluators.statistics import LABEL_SD

YEAR = "Year"  # a working column; kept ones are in lower case


@dataclass(frozen=True)
class _Columns:
    height: str
    sd: str | None
    position: Position
    filters: dict[str, str]
    tracks: TrackColumns
    times: list[str]
    kept: dict[str, str | None]


def extract(source: Source, options: LabelOptions, target: Target | None, findings: Findings) -> Iterator[pa.Table]:
    """The labels that pass, in parts. Their values are judged as one, before the last is given."""
    table, empty = source.table, f"{source.table.name} holds no labels."
    try:
        columns = _find_columns(source, options, findings.notes)
    except InputError:
        if has_rows(table):
            raise
        findings.notes.append(empty)  # An export of nothing lacks most columns.
        return
    position, track = columns.position, columns.tracks
    numbers = [columns.height, columns.sd, position.x, position.y, *columns.filters.values()]
    others = [
        position.geometry,
        track.shot,
        track.orbit,
        track.beam,
        track.track,
        *columns.times,
        *columns.kept.values(),
    ]
    tally = _Tally()
    for loaded in load(table, numbers, others):
        yield _part(source, columns, loaded, options, target, findings, tally)
    if not tally.counts["rows"]:
        findings.notes.append(empty)
    _note_rounding(table, tally.counts, findings.notes)


@dataclass
class _Tally:
    """What the parts of one source share."""

    reader: ValueReader | None = None
    sd_reader: SdReader | None = None
    counts: Counter[str] = field(default_factory=Counter)
    filled: set[str] = field(default_factory=set)
    """The kept columns that the file has, or that could be derived for some row."""


def _part(
    source: Source,
    columns: _Columns,
    loaded: Loaded,
    options: LabelOptions,
    target: Target | None,
    findings: Findings,
    tally: _Tally,
) -> pa.Table:
    table, position, track = source.table, columns.position, columns.tracks
    stored = loaded.numbers[columns.height]
    x, y = position.coordinates(loaded, table.name, has_label=~np.isnan(stored))
    shots = read_shots(table, len(stored), loaded, track.shot, track.orbit, track.beam)
    fields = {name: loaded.numbers[column] for name, column in columns.filters.items()}
    reasons = dict(failures(fields, shots.beam, options, table.name))
    reasons["no_position"] = has_no_position(x, y)
    reasons["no_height"] = np.isnan(stored)
    good = np.ones(len(stored), bool)
    for reason, applies in reasons.items():
        findings.dropped[reason] += int(np.count_nonzero(good & applies))
        good &= ~applies
    labels = stored[good]
    if not source.is_reduced and (len(labels) or loaded.is_last):
        tally.reader = tally.reader or _value_reader(labels, source, columns.height, options, target, findings.notes)
        labels = tally.reader.read(labels)
    if tally.reader and loaded.is_last:
        tally.reader.judge()
        findings.unit = tally.reader.target.unit
        findings.dropped.update(tally.reader.dropped)
    good[good] = ~np.isnan(labels)
    values = {"label": labels[~np.isnan(labels)]}
    if columns.sd and tally.reader:
        tally.sd_reader = tally.sd_reader or SdReader.beside(tally.reader, source, columns.sd, options)
        sd = tally.sd_reader.read(loaded.numbers[columns.sd][good], findings)
        if loaded.is_last:
            tally.sd_reader.values.judge()
        has_sd = ~np.isnan(sd)
        good[good] = has_sd
        values = {"label": values["label"][has_sd], LABEL_SD: sd[has_sd]}
    elif options.sd_number is not None:
        values[LABEL_SD] = np.full(len(values["label"]), options.sd_number)

    is_gedi = not source.is_raster and bool(
        re.fullmatch(r"rh_?\d+", columns.height) or np.any(shots.orbit != UNKNOWN) or shots.rounded.any()
    )
    lon, lat = to_lon_lat(x[good], y[good], position.crs, table.name)
    lon = checked_longitudes(lon, lat, table.name, is_gedi, vouched=source.is_raster or bool(options.crs))
    tracks = as_text(loaded.stored[track.track], table, track.track) if track.track else shots.tracks()
    trackless = tracks.filter(pa.array(shots.rounded)).null_count
    years = _years(source, options, columns.times, loaded, len(stored))
    tally.counts.update(
        rows=len(stored), rounded=int(shots.rounded.sum()), trackless=trackless, dated=int((~np.isnan(years)).sum())
    )
    if loaded.is_last and year_column(options) and not tally.counts["dated"]:
        raise InputError(
            f"{table.name}: column '{columns.times[0]}' has no years or dates such as 2021-06-30. "
            f"Correct it or {option('year')}."
        )
    kept = {name: kept_values(table, name, column, loaded, shots, years) for name, column in columns.kept.items()}
    tally.filled.update(name for name, cells in kept.items() if columns.kept[name] or cells.null_count < len(cells))
    if loaded.is_last and (lacking := [name for name in kept if name not in tally.filled]):
        raise not_derivable(table, lacking[0])
    mask = pa.array(good)
    return pa.table(
        {
            "lon": lon,
            "lat": lat,
            "label": values.pop("label"),
            "track": tracks.filter(mask),
            "shot_number": shots.number[good],
            **values,
            **{name: cells.filter(mask) for name, cells in kept.items()},
            YEAR: years[good],
            IS_GEDI: np.full(len(lon), is_gedi),
        }
    )


def _find_columns(source: Source, options: LabelOptions, notes: list[str]) -> _Columns:
    table, remarks = source.table, list[str]()
    height = "label" if source.is_raster else height_column(table, options.height, remarks)
    columns = _Columns(
        filters=filter_columns(source, source.quantity or height, options, remarks),
        height=height,
        sd=sd_column(source, height, options),
        position=find_position(source, options),
        tracks=track_columns(table, options, remarks),
        times=time_columns(table, options),
        kept=kept_sources(table, options),
    )
    notes += remarks
    return columns


def _value_reader(
    stored: np.ndarray, source: Source, height: str, options: LabelOptions, given: Target | None, notes: list[str]
) -> ValueReader:
    table, tags = source.table, source.tags if source.is_raster else replace(source.tags, name=height)
    target = label_target(source.quantity or height, given, table.name)
    if given is None and is_own_output(table) and height == "label":
        target = replace(target, name="a label", unit="", signed=True)  # The file does not say what it holds.
    if options.scale is None and _is_l2b_height(source, height, stored):
        tags = replace(tags, scale=0.01)
        notes.append(f"{table.name}: L2B gives rh100 in centimetres. It is read as metres.")
    name = table.name if source.is_raster else f"{table.name}: column '{height}'"
    return ValueReader(name, target, options.encoding, SETTINGS, tags)


def _is_l2b_height(source: Source, height: str, stored: np.ndarray) -> bool:
    """A table that joins the products may have taken its rh100 from L2A, or converted it."""
    if not re.fullmatch("rh_?100", height) or not gedi_column(source.table, L2B):
        return False
    measured = stored[stored > 0]
    is_whole = len(measured) > 0 and np.all(measured == np.round(measured))
    return bool(is_whole and (source.is_granule or np.median(measured) > TALLEST_TREE))


def _years(source: Source, options: LabelOptions, columns: list[str], loaded: Loaded, rows: int) -> np.ndarray:
    if year := source.year or file_year(source.table.name, options):
        return np.full(rows, float(year))
    return label_years(columns, loaded, rows)


def _note_rounding(table: Table, counts: Counter[str], notes: list[str]) -> None:
    if count := counts["rounded"]:
        trackless = counts["trackless"]
        outcome = f"{trackless:,} of these shots have no track" if trackless else "their tracks are known"
        notes.append(
            f"{table.name}: {count:,} shot numbers were rounded by a spreadsheet or by floating point, "
            f"and are left empty; {outcome}. Export shot numbers as text to keep them."
        )
