"""Building a task's files from sources that our readers cannot take as they were published.

Each builder gets the pinned files by name, and writes all that its task file names to a folder.
"""

import lzma
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio
from rasterio import windows
from rasterio.transform import Affine, xy
from rasterio.warp import reproject

from canopy_bench.io.crs import LON_LAT
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.io.rasters.writing import Format, write_geotiff

Sources = Mapping[str, Path]

_R_DOUBLES = b"\x00\x02\x00\x0e"
"""This starts each column of BCEF.rda. Its length follows, and then its big-endian doubles."""

_CAUAXI_CRS = "EPSG:32722"  # The files have a position but no CRS. This is the site's UTM zone.

_NICARAGUA = Grid(1537, 509, "EPSG:32616", (10.0, 0.0, 582_710.0, 0.0, -10.0, 1_497_690.0))
_SENTINEL_2 = ("B1", "B2", "B3", "B4", "B5", "B6", "B7", "B8", "B8A", "B9", "B11", "B12")
# These are bands of the X tiles, and the last of the y tiles.
_LATITUDE, _SINE_OF_LONGITUDE, _COSINE_OF_LONGITUDE, _VV, _VH, _ELEVATION = 17, 18, 19, 20, 21, 26
_RH95 = 2


def _potsdam(sources: Sources, folder: Path) -> None:
    """Joins three files that have a row for each label and no header."""
    features = np.loadtxt(sources["features-po-cal.txt"])
    table = pd.DataFrame(features, columns=[f"feature_{number + 1}" for number in range(features.shape[1])])
    table[["x", "y"]] = np.loadtxt(sources["coordinates-po-cal.txt"])
    table["height"] = np.loadtxt(sources["response-po-cal.txt"])
    table.to_parquet(folder / "buildings.parquet")


def _bonanza_creek(sources: Sources, folder: Path) -> None:
    """Reads the first four columns of an R data frame. A library for the whole format would bring xarray with it."""
    content = lzma.decompress((sources["BCEF.rda"]).read_bytes())
    start, columns = content.index(_R_DOUBLES), []
    for _ in range(4):
        rows = int.from_bytes(content[start + 4 : start + 8])
        columns.append(np.frombuffer(content, ">f8", rows, start + 8).astype(float))
        start += 8 + 8 * rows
    x_km, y_km, height, tree_cover = columns
    table = pd.DataFrame({"x": 1000 * x_km, "y": 1000 * y_km, "height": height, "tree_cover": tree_cover})
    table.to_parquet(folder / "flight-lines.parquet")


def _cauaxi(sources: Sources, folder: Path) -> None:
    """Subtracts the first survey from the second, which is on the same grid."""
    with rasterio.open(sources["ALS_CHM_CAU_2012.tif"]) as raster:
        before, grid = raster.read(), Grid(raster.height, raster.width, _CAUAXI_CRS, raster.transform[:6])
    with rasterio.open(sources["ALS_CHM_CAU_2014.tif"]) as raster:
        after = raster.read()
    _write(folder / "height-2012.tif", grid, Format({"height 2012": "m"}), before)
    _write(folder / "change.tif", grid, Format({"height change": "m"}), after - before)


def _nicaragua(sources: Sources, folder: Path) -> None:
    """Mosaics the tiles by nearest neighbour, and lists the labels that they hold."""
    bands = [*range(len(_SENTINEL_2)), _VV, _VH, _ELEVATION]
    mosaic, shots = np.full((len(bands), _NICARAGUA.height, _NICARAGUA.width), np.nan, np.float32), []
    target = {"dst_transform": Affine(*_NICARAGUA.transform), "dst_crs": _NICARAGUA.crs, "dst_nodata": np.nan}
    for name in sorted(name for name in sources if name.startswith("X_")):
        tile = np.load(sources[name], allow_pickle=False)
        has_data = tile[_LATITUDE] != 0
        transform = _fitted_transform(tile, has_data)
        source = {"src_transform": transform, "src_crs": LON_LAT, "src_nodata": np.nan}
        reproject(np.where(has_data, tile[bands], np.nan), mosaic, **source, **target, init_dest_nodata=False)
        heights = np.load(sources[name.replace("X_", "y_")], allow_pickle=False)[_RH95].astype(float)
        rows, cols = np.nonzero(np.isfinite(heights))
        lon, lat = xy(transform, rows, cols)
        shots.append(pd.DataFrame({"lon": lon, "lat": lat, "rh95": heights[rows, cols]}))
    optical, radar, elevation = np.split(mosaic, [len(_SENTINEL_2), -1])
    optical = np.nan_to_num(np.round(optical * 10_000)).astype(np.uint16)
    _write(folder / "s2.tif", _NICARAGUA, Format(dict.fromkeys(_SENTINEL_2, ""), "uint16", nodata=0), optical)
    _write(folder / "s1.tif", _NICARAGUA, Format({"VV": "dB", "VH": "dB"}), radar)
    _write(folder / "dem.tif", _NICARAGUA, Format({"elevation": "m"}), elevation)
    pd.concat(shots).round({"lon": 7, "lat": 7, "rh95": 2}).to_csv(folder / "gedi_points.csv", index=False)


def _fitted_transform(tile: np.ndarray, has_data: np.ndarray) -> Affine:
    """A tile's position is only in its bands, whose float32 is good to about 10 cm. A line through them does better."""
    rows, cols = np.nonzero(has_data)
    lat, sine, cosine = tile[[_LATITUDE, _SINE_OF_LONGITUDE, _COSINE_OF_LONGITUDE]][:, has_data].astype(float)
    across, first_lon = np.polyfit(cols, np.degrees(np.arctan2(sine, cosine)), 1)
    down, first_lat = np.polyfit(rows, lat, 1)
    return Affine(across, 0, first_lon - across / 2, 0, down, first_lat - down / 2)


def _write(path: Path, grid: Grid, form: Format, values: np.ndarray) -> None:
    write_geotiff(path, str(path), grid, form, [(windows.Window(0, 0, grid.width, grid.height), values)])


BUILDERS: dict[str, Callable[[Sources, Path], None]] = {
    "bonanza-creek": _bonanza_creek,
    "cauaxi": _cauaxi,
    "nicaragua": _nicaragua,
    "potsdam": _potsdam,
}
