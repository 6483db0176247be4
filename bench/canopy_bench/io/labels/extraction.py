"""From one source to its good labels."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa

from canopy_bench.io.labels.cells import as_text
from canopy_bench.io.labels.columns import gedi_column, height_column, is_own_output, named_column
from canopy_bench.io.labels.duplicates import IS_GEDI
from canopy_bench.io.labels.fill_values import is_fill
from canopy_bench.io.labels.filters import failures, filter_columns
from canopy_bench.io.labels.kept_columns import kept_sources, kept_values
from canopy_bench.io.labels.options import LabelOptions, option
from canopy_bench.io.labels.positions import checked_longitudes, find_position, has_no_position, to_lon_lat
from canopy_bench.io.labels.shots import UNKNOWN, Shots, read_shots
from canopy_bench.io.labels.source import Source, load
from canopy_bench.io.tables import Table
from canopy_bench.io.values.fills import is_among


def extract(source: Source, options: LabelOptions, dropped: Counter[str], notes: list[str]) -> pa.Table | None:
    """The labels that pass, or None if the source has no rows. Adds to `dropped` and `notes`."""
    table = source.table
    if source.is_granule and not table.columns:
        return None
    filters = filter_columns(source, options, notes)
    height = "label" if source.is_raster else height_column(table, options.height)
    position = find_position(source, options)
    shot, orbit, beam = (gedi_column(table, field) for field in ("shot_number", "orbit", "beam"))
    track = _track_column(table, options, notes, has_gedi_tracks=bool(shot or (orbit and beam)))
    kept = kept_sources(table, options.keep)
    loaded = load(
        table,
        [height, position.x, position.y, *filters.values()],
        [position.geometry, shot, orbit, beam, track, *kept.values()],
    )
    if loaded is None:
        return None

    labels = loaded.numbers[height]
    x, y = position.coordinates(loaded, table.name)
    shots = read_shots(table, len(labels), loaded.stored, shot, orbit, beam)
    fields = {field: loaded.numbers[column] for field, column in filters.items()}
    reasons = dict(failures(fields, shots.beam, options, table.name))
    reasons["no_position"] = has_no_position(x, y)
    reasons["no_height"] = np.isnan(labels)
    if not source.is_raster:  # whose fill values are found before scaling, and are not labels
        reasons["fill_value"] = is_fill(labels) | is_among(labels, options.nodata)
    good = np.ones(len(labels), bool)
    for reason, applies in reasons.items():
        dropped[reason] += int(np.count_nonzero(good & applies))
        good &= ~applies

    is_gedi = not source.is_raster and bool(
        re.fullmatch(r"rh_?\d+", height) or np.any(shots.orbit != UNKNOWN) or shots.rounded.any()
    )
    lon, lat = to_lon_lat(x[good], y[good], position.crs, table.name)
    lon = checked_longitudes(lon, lat, table.name, is_gedi, vouched=source.is_raster or bool(options.crs))
    tracks = as_text(loaded.stored[track], table, track) if track else shots.tracks()
    _note_rounding(table, shots, tracks, notes)
    mask = pa.array(good)
    return pa.table(
        {
            "lon": lon,
            "lat": lat,
            "label": labels[good],
            "track": tracks.filter(mask),
            "shot_number": shots.number[good],
            **{
                name: kept_values(table, name, column, loaded.stored, shots).filter(mask)
                for name, column in kept.items()
            },
            IS_GEDI: np.full(len(lon), is_gedi),
        }
    )


def _track_column(table: Table, options: LabelOptions, notes: list[str], has_gedi_tracks: bool) -> str | None:
    if options.track:
        return named_column(table, options.track, "track")
    if "track" not in table.columns:
        return None
    if is_own_output(table) or not has_gedi_tracks:
        return "track"
    # In GEDI's own terms a track is the path of all eight beams, on every orbit that repeats it.
    notes.append(f"{table.name}: tracks are orbit and beam. To use its column 'track', name it with {option('track')}.")
    return None


def _note_rounding(table: Table, shots: Shots, tracks: pa.Array, notes: list[str]) -> None:
    if count := np.count_nonzero(shots.rounded):
        trackless = tracks.filter(pa.array(shots.rounded)).null_count
        outcome = f"{trackless:,} of these shots have no track" if trackless else "their tracks are known"
        notes.append(
            f"{table.name}: {count:,} shot numbers were rounded by a spreadsheet or by floating point, "
            f"and are left empty; {outcome}. Export shot numbers as text to keep them."
        )
