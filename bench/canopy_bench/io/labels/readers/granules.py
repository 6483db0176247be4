"""GEDI L2A, L2B and L4A granules: the beams of an HDF5 file, one after another, as a table."""

import re
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa

from canopy_bench.core.errors import InputError
from canopy_bench.io.crs import LON_LAT
from canopy_bench.io.files import reporting
from canopy_bench.io.labels.options import LabelOptions
from canopy_bench.io.labels.source import Source
from canopy_bench.io.tables.table import BATCH_ROWS, StoredBatch, Table

PERCENTILES = 101
REQUIRED = ("lon_lowestmode", "lat_lowestmode")
# L2B keeps these in the subgroup `geolocation`.
LOCATED = (*REQUIRED, "degrade_flag", "solar_elevation", "delta_time", "shot_number", "elev_lowestmode")
_DAMAGE = (OSError, KeyError, RuntimeError)


def granule_sources(path: Path, name: str, options: LabelOptions) -> Iterator[Source]:
    """Yields the granule as one source, whose columns are the fields that every beam has."""
    # Subgroups hold hundreds of fields, so only those that are asked for become columns.
    asked = (options.height, options.lon, options.lat, options.track, options.shot, options.sd_name, *options.keep)
    nested = [field.strip() for field in asked if field and "/" in field]
    problem = f"{name} is truncated or is not an HDF5 file. Download it again."
    with reporting(problem, *_DAMAGE), h5py.File(path, "r", locking=False) as file:
        groups = [file[key] for key in sorted(file) if re.fullmatch("BEAM[01]{4}", key)]
        beams = [_Beam(group, nested, name) for group in groups if isinstance(group, h5py.Group)]
        if not beams and "METADATA" not in file:
            raise InputError(f"{name} is not a GEDI granule: it has no BEAM groups. Give an L2A, L2B or L4A file.")
        beams = [beam for beam in beams if beam.shots]
        fields = [field for field in beams[0].fields if all(field in beam.fields for beam in beams)] if beams else []

        def read(positions: list[int]) -> Iterator[StoredBatch]:
            with reporting(problem, *_DAMAGE):
                for beam in beams:
                    for start in range(0, beam.shots, BATCH_ROWS):
                        rows = slice(start, start + BATCH_ROWS)
                        yield StoredBatch([beam.read(fields[position], rows) for position in positions])

        yield Source(Table(name, fields, read), crs=LON_LAT, is_granule=True)


class _Beam:
    def __init__(self, group: h5py.Group, nested: list[str], granule: str) -> None:
        self.number = int(group.name[-4:], 2)
        found = {field: group.get(field) for field in dict.fromkeys([*group, *nested])}
        found |= {field: group.get(f"geolocation/{field}") for field in LOCATED if field not in found}
        datasets = {field: item for field, item in found.items() if isinstance(item, h5py.Dataset) and item.ndim}
        self.shots = max(
            (len(datasets[field]) for field in (*REQUIRED, "shot_number", "rh") if field in datasets),
            default=0,
        )
        self._vectors = {field: item for field, item in datasets.items() if item.shape == (self.shots,)}
        self._rh = datasets.get("rh")
        self.fields = list(dict.fromkeys([*self._vectors, "beam"]))
        if not self.shots:
            return
        if missing := [field for field in REQUIRED if field not in self._vectors]:
            raise InputError(
                f"{granule} has no {' or '.join(missing)} for each shot of {group.name[1:]}. Give a GEDI L2A, "
                "L2B or L4A granule, or a subset with these fields."
            )
        if self._rh is not None:
            if self._rh.shape != (self.shots, PERCENTILES):
                raise InputError(
                    f"{granule}: rh in {group.name[1:]} has shape {self._rh.shape}, not "
                    f"({self.shots}, {PERCENTILES}). Subset the granule again with all of rh."
                )
            self.fields += [f"rh{percent}" for percent in range(PERCENTILES) if f"rh{percent}" not in datasets]

    def read(self, field: str, rows: slice) -> pa.Array:
        if field in self._vectors:
            values = self._vectors[field][rows]
        elif field == "beam" or self._rh is None:
            values = np.full(self.shots, self.number)[rows]
        else:
            values = self._rh[rows, int(field.removeprefix("rh"))]
        return pa.array(values.astype(values.dtype.newbyteorder("=")))
