"""Granules of the real size and layout, as sparse files.

A real L2A granule is a quarter of an orbit: eight beams of about 167,000 shots, in 1 GB or more. A beam's 40 members
are created in turn, so their headers lie scattered between their data. Only the longitudes are written whole.
"""

import h5py
import numpy as np
import pandas as pd
import shapely

from tests.bench.fetching.archive import BEAMS, PRODUCTS, Granule
from tests.bench.io.gedi_files import shot_numbers

SHOTS = 167_000
_INCLINATION = np.radians(51.6)
_WRITTEN = 1000  # Rows either side of the place.
# Stand-ins for the other 20 fields and 11 groups of a beam, with their bytes a shot. Their names sort among the rest.
_UNREAD = {f"{chr(97 + number % 26)}{number}": (4 if number < 20 else 30,) for number in range(31)}


def _track(rows, is_rising):
    """Longitudes and latitudes under the orbit, on an Earth that turns 5.8 degrees in a quarter of it."""
    angle = np.pi / 2 * (rows / SHOTS + (0 if is_rising else 1))
    lon = np.degrees(np.unwrap(np.arctan2(np.cos(_INCLINATION) * np.sin(angle), np.cos(angle)))) - 5.8 * rows / SHOTS
    return lon, np.degrees(np.arcsin(np.sin(_INCLINATION) * np.sin(angle)))


def _reserve(group, name, shape, dtype):
    """A contiguous dataset that has its room in the file, and none on the disk."""
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    properties.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    space = h5py.h5s.create_simple(shape)
    return h5py.Dataset(h5py.h5d.create(group.id, name.encode(), h5py.h5t.py_create(dtype), space, properties))


def granule(folder, orbit, collection, lon=12.0, lat=47.64):
    """An L2A granule of 2022 that passes within 4 km of a place. Its `shots` are those within 60 km."""
    random = np.random.default_rng(orbit)
    pattern, flag, *_ = PRODUCTS[collection]
    name, is_rising, tables = pattern.format(orbit), orbit % 2, []
    track_lon, track_lat = _track(np.arange(SHOTS), is_rising)
    crossing = np.abs(track_lat - lat).argmin()
    east, north = lon - track_lon[crossing], random.uniform(-0.035, 0.035)
    with h5py.File(folder / f"{name}.h5", "w") as file:
        file.create_group("METADATA")
        for number, beam in enumerate(BEAMS):
            first = random.integers(0, 400)  # The beams differ a little in where they start and end.
            rows = np.arange(first, SHOTS - random.integers(0, 400))
            near = slice(crossing - first - _WRITTEN, crossing - first + _WRITTEN)
            longitudes = (track_lon[rows] + east + random.normal(0, 1e-4, len(rows)) + 180) % 360 - 180
            count = 2 * _WRITTEN
            fields = {
                "lon_lowestmode": longitudes[near],
                "lat_lowestmode": track_lat[rows[near]] + north + 0.0058 * (number - 3.5),
                "shot_number": shot_numbers(orbit, beam, rows[near]),
                "delta_time": 1.4e8 + rows[near] / 121,
                "degrade_flag": np.zeros(count, "u1"),
                "sensitivity": random.uniform(0.9, 1, count).astype("f4"),
                "solar_elevation": np.full(count, -20, "f4"),
                flag: (random.random(count) < 0.6).astype("u1"),
                "rh": np.outer(random.gamma(6, 3, count), np.arange(101) / 98).astype("f4"),
            }
            group = file.create_group(f"BEAM{beam:04b}")
            for field in sorted(fields | _UNREAD):
                values = fields.get(field, np.empty((0, *_UNREAD.get(field, ())), "u1"))
                dataset = _reserve(group, field, (len(rows), *values.shape[1:]), values.dtype)
                dataset.attrs.update(description=f"What {field} holds. " * 5, units="m", coordinates="delta_time")
                if field == "lon_lowestmode":
                    dataset[:] = longitudes
                elif field in fields:
                    dataset[near] = values
            vectors = {field: values for field, values in fields.items() if field != "rh"}
            tables.append(pd.DataFrame({**vectors, "rh98": fields["rh"][:, 98]}))
    footprint = shapely.Point(lon, lat).buffer(0.5)
    return Granule(name, collection, "2022-06-09T08:53:20Z", "2022-06-09T09:16:20Z", footprint, pd.concat(tables))
