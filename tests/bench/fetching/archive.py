"""Items, rasters and granules in the archives' own formats, around 12 degrees east, where two UTM zones meet."""

from dataclasses import dataclass
from typing import NamedTuple

import h5py
import numpy as np
import pandas as pd
import rasterio
import shapely
from rasterio.transform import from_origin
from rasterio.warp import transform_bounds

from tests.bench.io.gedi_files import shot_numbers

BANDS = {"B01": 60, "B02": 10, "B03": 10, "B04": 10, "B05": 20, "B06": 20}
BANDS |= {"B07": 20, "B08": 10, "B8A": 20, "B09": 60, "B11": 20, "B12": 20}
L2A, L4A = "C3974616071-LPCLOUD", "C4212593885-ORNL_CLOUD"
L2A_V2, L4A_V2 = "C2142771958-LPCLOUD", "C2237824918-ORNL_CLOUD"
# Each collection's name, and its quality flags with the deciding one first.
PRODUCTS = {
    L2A: ("GEDI02_A_O{:05}_V003", "l2a_quality_flag_rel3", "l2a_quality_flag_rel2"),
    L4A: ("GEDI04_A_O{:05}_V003", "l4a_quality_flag_rel3", "l2a_quality_flag_rel3"),
    L2A_V2: ("GEDI02_A_O{:05}_V002", "quality_flag"),
    L4A_V2: ("GEDI04_A_O{:05}_V002", "l4_quality_flag", "l2_quality_flag"),
}
BEAMS = (0, 1, 2, 3, 5, 6, 8, 11)


class Tile(NamedTuple):
    epsg: int
    left: int
    top: int
    side_m: int

    @property
    def degrees(self):
        edges = self.left, self.top - self.side_m, self.left + self.side_m, self.top
        return transform_bounds(self.epsg, 4326, *edges)


# They overlap from about 11.99 to 12.01 degrees east.
WEST, EAST = Tile(32632, 720_960, 5_283_000, 5400), Tile(32633, 273_600, 5_283_000, 5400)


@dataclass
class Granule:
    name: str
    collection: str
    start: str
    end: str
    footprint: object
    shots: pd.DataFrame


def write_cog(path, values, crs, transform, nodata, block=128):
    height, width = values.shape
    layout = {"blocksize": block, "compress": "deflate", "level": 1, "overviews": "none"}
    profile = {"crs": crs, "transform": transform, "dtype": values.dtype, "nodata": nodata}
    with rasterio.open(path, "w", "COG", width, height, 1, **profile, **layout) as raster:
        raster.write(values, 1)


def item(name, collection, time, bounds, assets, **properties):
    return {
        "type": "Feature",
        "stac_version": "1.0.0",
        "id": name,
        "collection": collection,
        "bbox": list(bounds),
        "geometry": shapely.geometry.mapping(shapely.box(*bounds)),
        "links": [],
        "properties": {"datetime": time, **properties},
        "assets": {asset: {"href": f"{name}_{asset}.tif", "roles": ["data"]} for asset in assets},
    }


def optical(folder, name, tile, time, baseline, classes=None, processed="2023-01-01T00:00:00Z", block=128):
    """Reflectance is noise from 0.02 to 0.2. `classes` changes the scene classes in place."""
    random = np.random.default_rng(list(name.encode()))
    scl = np.full((tile.side_m // 20,) * 2, 4, np.uint8)
    if classes:
        classes(scl)
    for band, pixel_m in {**BANDS, "SCL": 20}.items():
        counts = random.integers(200, 2000, (tile.side_m // pixel_m,) * 2, np.uint16)
        counts += 1000 if baseline >= "04.00" else 0
        counts[random.random(counts.shape) < 0.002] = 0
        transform = from_origin(tile.left, tile.top, pixel_m, pixel_m)
        values = scl if band == "SCL" else counts
        write_cog(folder / f"{name}_{band}.tif", values, f"EPSG:{tile.epsg}", transform, 0, block)
    properties = {"proj:epsg": tile.epsg, "s2:processing_baseline": baseline, "s2:generation_time": processed}
    return item(name, "sentinel-2-l2a", time, tile.degrees, [*BANDS, "SCL"], **properties)


def radar(folder, name, tile, time, orbit, polarisations=("vv", "vh"), block=128):
    random = np.random.default_rng(list(name.encode()))
    for polarisation in polarisations:
        power = random.gamma(4, 0.03, (tile.side_m // 10,) * 2).astype(np.float32)
        power[random.random(power.shape) < 0.05] = -32768
        power[random.random(power.shape) < 0.01] = 0
        transform = from_origin(tile.left, tile.top, 10, 10)
        write_cog(folder / f"{name}_{polarisation}.tif", power, f"EPSG:{tile.epsg}", transform, -32768, block)
    properties = {"proj:epsg": tile.epsg, "sat:orbit_state": orbit}
    return item(name, "sentinel-1-rtc", time, tile.degrees, polarisations, **properties)


def terrain(folder, name, west, north, side=360, block=128):
    """As in the Copernicus DEM, the first pixel's centre is the corner, and the last is one short of the next tile."""
    second = 1 / 3600
    lon, lat = west + second * np.arange(side), north - second * np.arange(side)[:, None]
    heights = 900 + 200 * np.sin(150 * lon) * np.cos(200 * lat)
    transform = from_origin(west - second / 2, north + second / 2, second, second)
    write_cog(folder / f"{name}_data.tif", heights.astype(np.float32), "EPSG:4326", transform, None, block)
    bounds = rasterio.transform.array_bounds(side, side, transform)
    return item(name, "cop-dem-glo-30", "2021-04-22T00:00:00Z", bounds, ["data"])


def granule(folder, orbit, collection, start, lat, shots_a_beam=2000, good=0.8, chunked=False):
    """Eight beams that run east-north-east through 12 degrees east at about `lat`, with a shot each 60 m."""
    random = np.random.default_rng(orbit)
    along = np.arange(shots_a_beam) - shots_a_beam // 2
    pattern, deciding_flag, *other_flags = PRODUCTS[collection]
    name = pattern.format(orbit)
    seconds = (pd.Timestamp(start) - pd.Timestamp("2018-01-01T00:00:00Z")).total_seconds()
    tables = []
    with h5py.File(folder / f"{name}.h5", "w") as file:
        file.create_group("METADATA")
        for number, beam in enumerate(BEAMS):
            fields = {
                "lon_lowestmode": np.where(along % 97 == 5, np.nan, 12 + 0.00075 * along),
                "lat_lowestmode": lat + 0.0001 * along + 0.005 * (number - 3.5),
                "shot_number": shot_numbers(orbit, beam, np.arange(shots_a_beam)),
                "delta_time": seconds + np.arange(shots_a_beam) / 121,
                "degrade_flag": np.zeros(shots_a_beam, "u1"),
                "sensitivity": random.uniform(0.9, 1, shots_a_beam).astype("f4"),
                "solar_elevation": np.full(shots_a_beam, -20, "f4"),
            }
            flag, height = (random.random(shots_a_beam) < good).astype("u1"), random.gamma(6, 3, shots_a_beam)
            fields |= {deciding_flag: flag} | dict.fromkeys(other_flags, np.ones_like(flag))
            if collection in (L2A, L2A_V2):
                fields["rh"] = np.outer(height, np.arange(101) / 98).astype("f4")
            else:
                fields["agbd"] = np.where(flag, 8 * height, -9999).astype("f4")
                fields["agbd_se"] = np.where(flag, 5 + height / 4, -9999).astype("f4")
            for field, values in fields.items():
                chunks = (min(shots_a_beam // 4, 1000), *values.shape[1:])
                layout = {"chunks": chunks, "compression": 1} if chunked else {}
                file.create_dataset(f"BEAM{beam:04b}/{field}", data=values, **layout)
            vectors = {field: values for field, values in fields.items() if values.ndim == 1}
            tables.append(pd.DataFrame({**vectors, "height": height, "good": flag == 1}))
    shots = pd.concat(tables)
    end = (pd.Timestamp(start) + pd.Timedelta(seconds=shots_a_beam / 121)).strftime("%Y-%m-%dT%H:%M:%SZ")
    footprint = shapely.multipoints(shots[["lon_lowestmode", "lat_lowestmode"]].dropna()).convex_hull
    return Granule(name, collection, start, end, footprint, shots)


def every_class(scl):
    scl[:] = np.arange(len(scl))[:, None] // 3 % 12


def cloud(scl):
    scl[100:150, :], scl[150:160, :] = 9, 3


def overcast(scl):
    scl[:] = 8


def half_a_swath(scl):
    scl[:135] = 0


def write_archive(folder):
    """Its items and granules. January 2022 has the change of baseline, and February is overcast."""
    items = [
        optical(folder, "jan10-west", WEST, "2022-01-10T10:14:01Z", "03.01", cloud),
        optical(folder, "jan10-east", EAST, "2022-01-10T10:14:01Z", "03.01", cloud),
        optical(folder, "jan20-east", EAST, "2022-01-20T10:13:31Z", "03.01", every_class),
        optical(folder, "jan30-west", WEST, "2022-01-30T10:12:41Z", "04.00"),
        optical(folder, "feb09-east", EAST, "2022-02-09T10:11:41Z", "04.00", overcast),
        optical(folder, "jul04-east-old", EAST, "2022-07-04T10:06:11Z", "04.00", processed="2022-07-05T00:00:00Z"),
        optical(folder, "jul04-east-new", EAST, "2022-07-04T10:06:11Z", "05.10", half_a_swath),
        optical(folder, "dec31-east", EAST, "2021-12-31T23:59:59.5Z", "03.01"),
        radar(folder, "up1-west", WEST, "2022-03-01T17:07:10Z", "ascending"),
        radar(folder, "up1-east", EAST, "2022-03-01T17:07:35Z", "ascending"),
        radar(folder, "up2-east", EAST, "2022-05-01T17:07:35Z", "ascending"),
        radar(folder, "up3-east", EAST, "2022-09-01T17:07:35Z", "ascending"),
        radar(folder, "down-west", WEST, "2022-03-05T05:18:00Z", "descending"),
        radar(folder, "down-east", EAST, "2022-03-17T05:18:00Z", "descending"),
        radar(folder, "other-polarisation", EAST, "2022-04-01T05:18:00Z", "descending", ("hh",)),
        radar(folder, "up-2021", EAST, "2021-06-01T17:07:35Z", "ascending"),
        terrain(folder, "dem-west", 11.9, 47.7),
        terrain(folder, "dem-east", 12.0, 47.7),
    ]
    granules = [
        granule(folder, 17301, L2A, "2021-12-31T23:59:51Z", 47.641),  # New Year falls east of 12.07 degrees.
        granule(folder, 18500, L2A, "2022-03-20T01:00:00Z", 47.640),
        granule(folder, 19900, L2A, "2022-06-18T02:00:00Z", 47.6425, chunked=True),
        granule(folder, 21000, L4A, "2022-08-28T03:00:00Z", 47.640),
        granule(folder, 8000, L2A, "2020-05-12T03:00:00Z", 47.640, good=0),
        granule(folder, 12000, L2A_V2, "2021-03-20T01:00:00Z", 47.640),
        granule(folder, 18501, L2A_V2, "2022-03-20T01:00:00Z", 47.640),
        granule(folder, 21001, L4A_V2, "2022-08-28T03:00:00Z", 47.640),
    ]
    return items, granules
