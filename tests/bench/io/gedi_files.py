"""Writers of small label files in their true formats."""

import struct

import h5py
import numpy as np
import pyarrow as pa
import pyogrio
import rasterio
from rasterio.transform import from_origin


def shot_numbers(orbit, beam, index):
    """Orbit, beam, two reserved digits, the sub-orbit granule, and the shot's index."""
    orbit, beam, index = (np.asarray(part, np.uint64) for part in (orbit, beam, index))
    return orbit * 10**13 + beam * 10**11 + 3 * 10**8 + 200_001 + index


def write_granule(path, lon, lat, height, *, beam=5, orbit=20659, version=2, omit=(), empty_beams=(), **fields):
    """A GEDI L2A granule whose rh98 is `height`, with good night shots unless `fields` say otherwise.

    `beam`, `orbit` and each field are one value or one per shot. Returns the shot numbers.
    """
    count = len(lon)
    beams = np.broadcast_to(beam, count)
    defaults = {
        "lon_lowestmode": (lon, "f8"),
        "lat_lowestmode": (lat, "f8"),
        "shot_number": (shot_numbers(orbit, beams, np.arange(count)), "u8"),
        "beam": (beams, "u2"),
        "quality_flag": (1, "u1"),
        "degrade_flag": (0, "u1"),
        "sensitivity": (0.97, "f4"),
        "solar_elevation": (-20, "f4"),
        "delta_time": (1.1e8, "f8"),  # June 2021
    }
    data = {name: np.asarray(fields.pop(name, value), dtype) for name, (value, dtype) in defaults.items()}
    data = {name: np.broadcast_to(values, count) for name, values in (data | fields).items()}
    data["rh"] = np.outer(height, np.arange(101) / 98).astype("f8" if version == 1 else "f4")
    if version == 3:
        data["l2a_quality_flag_rel3"] = data.pop("quality_flag")
    with h5py.File(path, "w") as file:
        file.create_group("METADATA/DatasetIdentification").attrs["shortName"] = "GEDI_L2A"
        for number in {*beams.tolist(), *empty_beams}:
            group = file.create_group(f"BEAM{number:04b}")
            for name in data.keys() - set(omit):
                group[name] = data[name][beams == number]
    return data["shot_number"]


def wkb_points(x, y):
    return pa.array([struct.pack("<BIdd", 1, 1, *point) for point in zip(x, y, strict=True)], pa.binary())


def write_points(path, x, y, columns, crs="EPSG:4326", **options):
    """A GeoPackage, GeoJSON or shapefile, by the path's suffix."""
    table = pa.table({**columns, "geometry": wkb_points(x, y)})
    pyogrio.write_arrow(table, path, geometry_name="geometry", geometry_type="Point", crs=crs, **options)
    return path


def write_label_raster(path, values, *, descriptions=None, scale=1.0, **profile):
    """10 m pixels in UTM zone 16N unless `profile` says otherwise."""
    bands = values.reshape(-1, *values.shape[-2:])
    count, height, width = bands.shape
    profile = {"crs": "EPSG:32616", "transform": from_origin(500_000, 1_500_000, 10, 10)} | profile
    with rasterio.open(path, "w", "GTiff", width, height, count, dtype=bands.dtype, **profile) as raster:
        raster.write(bands)
        raster.scales = [scale] * count
        if descriptions:
            raster.descriptions = descriptions
    return path
