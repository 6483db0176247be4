"""GEDI shot numbers, the orbit, beam and track that they encode, and the columns that hold these."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from canopy_bench.core.errors import InputError
from canopy_bench.io.labels.columns import gedi_column, is_own_output, named_column
from canopy_bench.io.labels.options import LabelOptions, option
from canopy_bench.io.labels.source import Part, Source, as_floats, as_text, matching, read_parts
from canopy_bench.io.tables import Table
from canopy_bench.io.tables.numbers import NUMBER

COVERAGE_BEAMS = (0, 1, 2, 3)
POWER_BEAMS = (5, 6, 8, 11)
BEAMS = COVERAGE_BEAMS + POWER_BEAMS
UNKNOWN = -1
ORBIT_UNIT, BEAM_UNIT = 10**13, 10**11
FLOAT_ERROR = 1024  # more than float64 moves any shot number
SPREADSHEET_DIGITS = 15
# Fewer distinct numbers than this could all look rounded by chance.
ENOUGH_TO_SEE_ROUNDING = 8
_SHORTENED = {"10", "101", "110"}


class TrackColumns(NamedTuple):
    shot: str | None
    orbit: str | None = None
    beam: str | None = None
    track: str | None = None


@dataclass(frozen=True)
class Shots:
    number: np.ndarray  # uint64; 0 where missing or rounded
    orbit: np.ndarray  # int64, or UNKNOWN
    beam: np.ndarray
    rounded: np.ndarray

    def tracks(self) -> pa.Array:
        """Returns names such as O02812_BEAM0101; null where the orbit or the beam is unknown."""
        known = (self.orbit != UNKNOWN) & (self.beam != UNKNOWN)
        codes = pa.array(self.orbit * 100 + self.beam, mask=~known).dictionary_encode()
        names = [f"O{code // 100:05d}_BEAM{code % 100:04b}" for code in codes.dictionary.to_pylist()]
        return pa.array(names, pa.string()).take(codes.indices)


def read_shots(part: Part, columns: TrackColumns) -> Shots:
    """Decodes the shot numbers. Orbit and beam columns serve where a number does not."""
    shot, orbit, beam, _ = columns
    value, exact = _shot_values(part, shot) if shot else (np.zeros(part.rows, np.uint64), np.zeros(part.rows, bool))
    orbits = (value // ORBIT_UNIT).astype(np.int64)
    beams = (value // BEAM_UNIT % 100).astype(np.int64)
    # Rounding that reached the beam's digits leaves nothing after them, or went through float32.
    rest = value % BEAM_UNIT
    coarse = (rest < FLOAT_ERROR) | (rest > BEAM_UNIT - FLOAT_ERROR) | _survives(value, np.float32)
    long = value >= ORBIT_UNIT
    suspect = rest == 0
    if (long & suspect).any():  # a true count from zero is followed by one
        suspect &= ~np.isin(value + 1, value[rest == 1])
    exact &= ~long | ~(suspect | _all_look_rounded(value[long & exact]))
    decoded = long & (exact | ~coarse) & np.isin(beams, BEAMS)
    orbits[~decoded] = beams[~decoded] = UNKNOWN
    if orbit and not decoded.all():
        orbits = np.where(decoded, orbits, _orbits(part.text(orbit)))
    if beam and not decoded.all():
        beams = np.where(decoded, beams, _beams(part, beam))
    return Shots(np.where(exact, value, np.uint64(0)), orbits, beams, rounded=(value > 0) & ~exact)


def _shot_values(part: Part, column: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns each number as well as it is known (0 if missing), and whether it is written with all its digits."""
    array = part.stored[column]
    if pa.types.is_integer(array.type):
        whole = pc.if_else(pc.greater(array, pa.scalar(0, array.type)), array, None)
        value = whole.cast(pa.uint64()).fill_null(0).to_numpy()
        return value, value > 0
    if pa.types.is_floating(array.type):
        digits, floats = pa.nulls(len(array), pa.string()), as_floats(array)
    else:
        # An apostrophe or ="..." is how people stop a spreadsheet from rounding.
        text = pc.utf8_trim(part.text(column), "'\"=")
        text = pc.replace_substring_regex(text, "[.,]0*$", "")
        numbers = matching(text, NUMBER)
        if numbers.null_count > text.null_count:
            raise InputError(
                f"{part.table.name}: '{text.filter(numbers.is_null()).drop_null()[0]}' in column '{column}' is "
                "not a shot number. Correct it, or leave the cell empty."
            )
        digits, floats = matching(text, "^0*[0-9]{1,19}$"), as_floats(pc.replace_substring(numbers, ",", "."))
    written = digits.cast(pa.uint64()).fill_null(0).to_numpy()
    approximate = np.where((floats >= 1) & (floats < 1e19), floats, 0).astype(np.uint64)
    exact = (written > 0) | ((approximate == floats) & (approximate < ORBIT_UNIT))
    return np.where(written > 0, written, approximate), exact


def _survives(value: np.ndarray, dtype: type[np.floating]) -> np.ndarray:
    return np.minimum(value, 10**19).astype(dtype).astype(np.uint64) == value


def _all_look_rounded(value: np.ndarray) -> np.bool_:
    """Returns whether the numbers went through a spreadsheet or float64, and were then written as integers again."""
    long = value[value >= 10**16]
    digits = np.where(long >= 10**17, 18, 17).astype(np.uint64)
    cut = long % 10 ** (digits - SPREADSHEET_DIGITS) == 0
    if not (cut.all() or _survives(long, np.float64).all()):
        return np.False_
    return np.bool_(len(np.unique(long)) >= (2 if cut.all() else ENOUGH_TO_SEE_ROUNDING))


def _orbits(text: pa.Array) -> np.ndarray:
    numbers = as_floats(pc.utf8_ltrim(matching(text, r"^O?[0-9]{1,6}(\.0*)?$"), "O"))
    return np.nan_to_num(numbers, nan=UNKNOWN).astype(np.int64)


def _beams(part: Part, column: str) -> np.ndarray:
    """Reads the beams, which are written as 5, BEAM0101 or 0101. A spreadsheet shortens the last to 101."""
    cells = _beam_spellings(part.text(column))
    spellings = cells.dictionary.to_pylist()
    lookup = {f"{prefix}{beam:04b}": beam for beam in BEAMS for prefix in ("", "BEAM")}
    shortened = not _SHORTENED.isdisjoint(spellings)
    if not shortened and "11" in spellings:  # beam 11, or 0011
        shortened = part.anywhere(column, _has_shortened_beams)
    lookup |= {f"{beam:b}" if shortened else str(beam): beam for beam in BEAMS}
    beams = pa.array([lookup.get(spelling) for spelling in spellings], pa.int64())
    return beams.take(cells.indices).fill_null(UNKNOWN).to_numpy()


def _has_shortened_beams(cells: pa.Array, table: Table, column: str) -> bool:
    return not _SHORTENED.isdisjoint(_beam_spellings(as_text(cells, table, column)).dictionary.to_pylist())


def _beam_spellings(text: pa.Array) -> pa.DictionaryArray:
    return pc.replace_substring_regex(pc.utf8_upper(text), r"\.0*$", "").dictionary_encode()


def track_columns(source: Source, options: LabelOptions, notes: list[str]) -> TrackColumns:
    table = source.table
    orbit, beam = gedi_column(table, "orbit"), gedi_column(table, "beam")
    shot = named_column(table, options.shot, "shot") if options.shot else _shot_column(source)
    if options.track:
        track = named_column(table, options.track, "track")
        if _holds_shot_numbers(source, track):  # Each shot would be a track of its own.
            return TrackColumns(track, orbit, beam)
        return TrackColumns(shot, orbit, beam, track)
    if "track" not in table.columns:
        return TrackColumns(shot, orbit, beam)
    if is_own_output(table) or not (shot or (orbit and beam)):
        return TrackColumns(shot, orbit, beam, "track")
    # In GEDI's own terms a track is the path of all eight beams, on every orbit that repeats it.
    notes.append(f"{table.name}: tracks are orbit and beam. To use its column 'track', name it with {option('track')}.")
    return TrackColumns(shot, orbit, beam)


def _shot_column(source: Source) -> str | None:
    """A name such as `shot` or `gedi_id` is believed only if the numbers are GEDI's."""
    named = (column for column in source.table.columns if re.search("shot|gedi.?id", column))
    believed = (column for column in named if _holds_shot_numbers(source, column))
    return gedi_column(source.table, "shot_number") or next(believed, None)


def _holds_shot_numbers(source: Source, column: str) -> bool:
    if source.is_reduced:  # Fine lidar has no shots, and its table can be read only once.
        return False
    try:
        part = next(read_parts(source.table, [], [column]), None)
        return part is not None and bool(np.mean(read_shots(part, TrackColumns(column)).orbit != UNKNOWN) > 0.5)
    except InputError:
        return False
