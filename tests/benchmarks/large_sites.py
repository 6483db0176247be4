"""Generated sites that are large in one way each."""

import shutil
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tests.bench.io.raster_fixtures import NORTH, WEST, centres, north_up, write_raster
from tests.sites import landscape

TILE_WIDTH, ROWS, DATES, BANDS = 10_980, 1024, 12, ("B02", "B03", "B04", "B08")
_JPEG_2000 = {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100, "blockxsize": 1024, "blockysize": 1024}
LAYOUTS = {
    "striped": {"compress": "deflate", "predictor": 2},
    "per-band": {"compress": "deflate", "predictor": 2, "tiled": True, "blockxsize": 512, "blockysize": 512},
    "jpeg-2000": _JPEG_2000,
}


def tiled(values, rows, cols):
    side = values.shape[-1]
    return np.tile(values, (-(-rows // side), -(-cols // side)))[..., :rows, :cols]


def write_shots(path, rows, cols, step):
    """A label every `step` pixels, written a strip at a time."""
    height, writer = landscape(512)[0], None
    for top in range(0, rows, 64 * step):
        row, col = np.mgrid[top : min(top + 64 * step, rows) : step, 0:cols:step].reshape(2, -1)
        lon, lat = centres(row, col)
        label = height[row % 512, col % 512] + np.random.default_rng(top).normal(0, 1, len(row))
        table = pa.Table.from_pandas(pd.DataFrame({"lon": lon, "lat": lat, "label": label}))
        writer = writer or pq.ParquetWriter(path, table.schema)
        writer.write_table(table)
    writer.close()


def write_series(folder, layout, rows=ROWS, cols=TILE_WIDTH, dates=DATES):
    """Twelve dates of four bands, as wide as a Sentinel-2 tile, with labels in every patch."""
    folder.mkdir()
    suffix = "jp2" if layout == "jpeg-2000" else "tif"
    for date in range(1, dates + 1):
        noise = np.random.default_rng(date).integers(0, 100, (len(BANDS), rows, cols), np.uint16)
        stored = noise + tiled((900 + 40 * landscape(1024, date)[0]).astype(np.uint16), rows, cols)
        files = (
            {"": stored}
            if layout == "striped"
            else {f"_{n}": band[None] for n, band in zip(BANDS, stored, strict=True)}
        )
        for name, values in files.items():
            write_raster(folder / f"{date:02}{name}.{suffix}", values, **LAYOUTS[layout])
    write_shots(folder / "shots.parquet", rows, cols, 32)
    paths = '"*.tif"' if layout == "striped" else f'"*_{{band}}.{suffix}", bands = {list(BANDS)}'
    series = f"series = {{paths = {paths}, scale = 0.0001, nodata = 0}}"
    (folder / "task.toml").write_text(f'[imagery]\n{series}\n[labels]\npath = "shots.parquet"')
    return folder / "task.toml"


def write_one_scene(name, side, labels, patch=64, step=1):
    """With a label raster, or a table of a label every `step` pixels."""
    height, bands = (tiled(values, side, side) for values in landscape(512))
    write_raster(Path(f"{name}.tif"), bands, tiled=True)
    if labels == "raster":
        noisy = height + np.random.default_rng(0).normal(0, 1, height.shape)
        write_raster(Path(path := f"{name}-lidar.tif"), noisy[None].astype(np.float32), tiled=True)
    else:
        write_shots(path := f"{name}.parquet", side, side, step)
    task = f'[imagery]\nrasters = ["{name}.tif"]\n[labels]\npath = "{path}"\n[split]\npatch = {patch}'
    Path(f"{name}.toml").write_text(task)
    return f"{name}.toml"


def write_chips(name, count):
    """A file of imagery and a file of labels for each patch."""
    Path(name).mkdir()
    height, bands = landscape(512)
    for number in range(count):
        row, col = (16 * part for part in divmod(number, 100))
        window, place = np.s_[..., row % 512 :, col % 512 :], north_up(west=WEST + 10 * col, north=NORTH - 10 * row)
        write_raster(Path(f"{name}/image{number}.tif"), bands[window][:, :16, :16], transform=place)
        write_raster(Path(f"{name}/lidar{number}.tif"), height[window][None, :16, :16].astype("f4"), transform=place)
    task = f'[imagery]\nrasters = ["{name}/image{{chip}}.tif"]\n[labels]\npath = "{name}/lidar{{chip}}.tif"'
    Path(f"{name}.toml").write_text(task)
    return f"{name}.toml"


def write_paper_samples(folder, count):
    """Compressed, at the paper's size, with four tracks of 42 labels each."""
    (folder / "samples" / "T").mkdir(parents=True)
    random = np.random.default_rng(0)
    gedi = np.zeros((4, 256, 256), np.float32)
    optical, radar = random.integers(900, 1400, (12, 12, 256, 256), np.uint16), random.normal(-12, 2, (4, 256, 256))
    np.savez_compressed(folder / "imagery.npz", sentinel2_data=optical, sentinel1_data=radar.astype(np.float32))
    for number in range(count):
        for track in range(4):
            gedi[track, 4::6, 30 + 60 * track] = random.uniform(2, 30, 42)
        path = shutil.copy(folder / "imagery.npz", folder / f"samples/T/T_{number}.npz")
        with ZipFile(path, "a", ZIP_DEFLATED) as file, file.open("gedi_data.npy", "w") as member:
            np.save(member, gedi)
    (folder / "metadata.csv").write_text("tile,sample_id,year\n" + "".join(f"T,{n},2020\n" for n in range(count)))
    (folder / "task.toml").write_text('[patches]\npath = "."')
    return folder / "task.toml"
