"""One part of one patch as bytes, in the file's own type, and what is measured of it while it is at hand."""

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from canopy_bench.io.imagery.parts import Part, Slot

_HEADER = struct.Struct("<5Hc?")
"""The first and last band and date, the stored dates, the type, and whether a map of gaps follows."""


@dataclass(frozen=True)
class Measures:
    digests: np.ndarray
    moments: np.ndarray
    """(patches, 3, bands), of the physical values."""
    gaps: np.ndarray | None
    """True or false, like the stored numbers. None if there is none."""


def layer_digests(stored: np.ndarray, slot: Slot) -> np.ndarray:
    """`stored` is (patches, bands, stored dates, rows, columns), and contiguous.

    The digests of a patch's parts add up to its own, however its bands are spread over files.
    """
    patches, bands, dates = stored.shape[:3]
    seeds = [
        xxhash.xxh3_64_intdigest(struct.pack("<2H2d", band, slot.dates.start + date, scale, offset))
        for band, (scale, offset) in enumerate(zip(slot.scales, slot.offsets, strict=True), slot.bands.start)
        for date in range(dates)
    ]
    layers: Any = stored.reshape(patches * bands * dates, -1)
    hashes = np.array(list(map(xxhash.xxh3_64_intdigest, layers, seeds * patches)), np.uint64)
    return np.asarray(hashes.reshape(patches, -1).sum(axis=1))


def measure(stored: np.ndarray, slot: Slot) -> Measures:
    patches, bands, dates = stored.shape[:3]
    values, gaps = stored.reshape(patches, bands, -1).astype(np.float64), None
    total, count = values.sum(axis=2), np.full((patches, bands), float(values.shape[2]))
    if np.isnan(total).any():
        gaps = np.isnan(stored)
        np.copyto(values, 0, where=gaps.reshape(values.shape))
        total, count = values.sum(axis=2), count - np.count_nonzero(gaps.reshape(values.shape), axis=2)
    squares, scale, offset = np.einsum("pbv,pbv->pb", values, values), slot.scales, slot.offsets
    physical = [
        count,
        scale * total + offset * count,
        scale**2 * squares + 2 * scale * offset * total + offset**2 * count,
    ]
    repeats = (slot.dates.stop - slot.dates.start) // dates
    return Measures(layer_digests(stored, slot), repeats * np.stack(physical, axis=1), gaps)


def as_records(stored: np.ndarray, gaps: np.ndarray | None, part: Part) -> list[bytes]:
    slot, dtype = part.slot, part.dtype
    with np.errstate(invalid="ignore"):
        narrow = stored.astype(dtype, copy=False)
    places = (slot.bands.start, slot.bands.stop, slot.dates.start, slot.dates.stop, stored.shape[2])
    scaling = np.array([slot.scales, slot.offsets], np.float64).tobytes()
    whole, gappy = (_HEADER.pack(*places, dtype.char.encode(), flag) + scaling for flag in (False, True))
    records = []
    for number, values in enumerate(narrow):
        if gaps is not None and dtype.kind != "f" and gaps[number].any():
            records.append(b"".join([gappy, values.data, np.packbits(gaps[number]).data]))
        else:
            records.append(b"".join([whole, values.data]))
    return records


def from_record(record: bytes, side: int) -> tuple[Slot, np.ndarray]:
    first_band, last_band, first_date, last_date, dates, code, has_gaps = _HEADER.unpack_from(record)
    shape = (last_band - first_band, dates, side, side)
    scaling = np.frombuffer(record, np.float64, 2 * shape[0], _HEADER.size)
    start = _HEADER.size + scaling.nbytes
    stored = np.frombuffer(record, code.decode(), shape[0] * dates * side * side, start).reshape(shape)
    if has_gaps:
        gaps = np.unpackbits(np.frombuffer(record, np.uint8, offset=start + stored.nbytes), count=stored.size)
        stored = stored.astype(np.float32)
        np.copyto(stored, np.nan, where=gaps.view(bool).reshape(shape))
    return Slot(slice(first_band, last_band), slice(first_date, last_date), *scaling.reshape(2, -1)), stored
