"""Which columns tell a label's track."""

import re
from dataclasses import dataclass

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.io.labels.columns import gedi_column, is_own_output, named_column
from canopy_bench.io.labels.options import LabelOptions, option
from canopy_bench.io.labels.shots import UNKNOWN, read_shots
from canopy_bench.io.labels.source import load
from canopy_bench.io.tables import Table


@dataclass(frozen=True)
class TrackColumns:
    shot: str | None
    orbit: str | None
    beam: str | None
    track: str | None


def track_columns(table: Table, options: LabelOptions, notes: list[str]) -> TrackColumns:
    orbit, beam = gedi_column(table, "orbit"), gedi_column(table, "beam")
    shot = named_column(table, options.shot, "shot") if options.shot else _shot_column(table)
    if options.track:
        track = named_column(table, options.track, "track")
        if _holds_shot_numbers(table, track):  # Each shot would be a track of its own.
            return TrackColumns(track, orbit, beam, None)
        return TrackColumns(shot, orbit, beam, track)
    if "track" not in table.columns:
        return TrackColumns(shot, orbit, beam, None)
    if is_own_output(table) or not (shot or (orbit and beam)):
        return TrackColumns(shot, orbit, beam, "track")
    # In GEDI's own terms a track is the path of all eight beams, on every orbit that repeats it.
    notes.append(f"{table.name}: tracks are orbit and beam. To use its column 'track', name it with {option('track')}.")
    return TrackColumns(shot, orbit, beam, None)


def _shot_column(table: Table) -> str | None:
    """A name such as `shot` or `gedi_id` is believed only if the numbers are GEDI's."""
    likely = (column for column in table.columns if re.search("shot|gedi.?id", column))
    return gedi_column(table, "shot_number") or next(
        (name for name in likely if _holds_shot_numbers(table, name)), None
    )


def _holds_shot_numbers(table: Table, column: str) -> bool:
    try:
        if (loaded := next(load(table, [], [column]), None)) is None:
            return False
        shots = read_shots(table, len(loaded.stored[column]), loaded, column, None, None)
    except InputError:
        return False
    return bool(np.mean(shots.orbit != UNKNOWN) > 0.5)
