"""Writes inputs that invite a wrong result into the folder given: python make.py DIR."""

import shutil
import sys
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pandas as pd
import rasterio
from pyproj import Transformer
from rasterio.transform import Affine

OUT = Path(sys.argv[1])
WEST, NORTH, CRS = 500_000, 5_200_000, "EPSG:32632"
random = np.random.default_rng(0)
shutil.copytree(Path(__file__).parent / "files", OUT, dirs_exist_ok=True, copy_function=shutil.copyfile)


def at(name):
    (OUT / name).parent.mkdir(exist_ok=True)
    return OUT / name


def height(east, south):
    return 18 + 9 * np.sin(east / 170) + 8 * np.cos(south / 230)


def heights(side, pixel=10):
    centres = (np.arange(side) + 0.5) * pixel
    return height(centres[None], centres[:, None])


def imagery(truth):
    return np.stack([1500 + truth * 30 * band + random.integers(0, 100, truth.shape) for band in (1, 2, 3)]).astype(
        "uint16"
    )


def raster(name, values, pixel=10, **options):
    values = values.reshape(-1, *values.shape[-2:])
    grid = {"crs": CRS, "transform": Affine(pixel, 0, WEST, 0, -pixel, NORTH)}
    with rasterio.open(
        at(name), "w", "GTiff", *values.shape[:0:-1], len(values), dtype=values.dtype, **grid, **options
    ) as file:
        file.write(values)


def shots(count, metres):
    east, south = random.uniform(0, metres, (2, count))
    lon, lat = Transformer.from_crs(CRS, 4326, always_xy=True).transform(WEST + east, NORTH - south)
    return pd.DataFrame({"lon": lon, "lat": lat, "label": (height(east, south) + random.normal(0, 2, count)).round(2)})


def task(name, scenes, labels, rest=""):
    tables = "".join(f'[[imagery]]\nname = "{scene}"\nrasters = ["{scene}.tif"]\n' for scene in scenes)
    at(name).write_text(f'{tables}[labels]\npath = "{labels}"\n{rest}')


truth, labels = heights(256), shots(3000, 2560)

labels.to_csv(at("maps/labels.csv"), index=False)
raster("maps/clean.tif", truth.astype("float32"))
raster("maps/centimetres.tif", (100 * truth).astype("uint16"))
top = np.arange(256)[:, None] < 8
raster("maps/minus-999.tif", np.where(top, -999, truth).astype("float32"))
bad = np.arange(256)[:, None] < 160
raster("maps/bad.tif", (truth + 8 * bad).astype("float32"))
raster("maps/bad-part-blanked.tif", np.where(bad, np.nan, truth).astype("float32"), nodata=np.nan)
raster("maps/image.tif", imagery(truth))
task("maps/task.toml", ["image"], "labels.csv", "[split]\nblock = 16\n")

mean = random.uniform(3, 35, 2000)
table = pd.DataFrame(
    {"label": mean + random.normal(0, 2, 2000), "mean": mean, "sd": 2.0, "block": np.arange(2000) % 50}
)
table.assign(label=np.where(np.arange(2000) < 20, -999, table.label)).to_csv(at("tables/label-999.csv"), index=False)
pd.concat([table.assign(label_id=np.arange(2000))] * 2).to_csv(at("tables/twice.csv"), index=False)

outside = np.hypot(*np.mgrid[-128:128, -128:128]) > 60
raster("minus-one/image.tif", np.where(outside, -1, imagery(truth).astype("float32")).astype("float32"))
raster("minus-one/lidar.tif", np.where(outside, -1, truth).astype("float32"))
task("minus-one/task.toml", ["image"], "lidar.tif", "[split]\nblock = 16\npatch = 32\n")

raster("two-years/2019.tif", imagery(truth))
raster("two-years/2023.tif", imagery(36 - truth))
year = np.resize([2019, 2023], len(labels))
labels.assign(year=year, label=np.where(year == 2023, 36 - labels.label, labels.label)).to_csv(
    at("two-years/labels.csv"), index=False
)
task("two-years/task.toml", ["2019", "2023"], "labels.csv", "[split]\nblock = 16\npatch = 32\n")

lidar = (heights(640, 1) + 5 * random.standard_normal((640, 640))).astype("float32")
coarse = lidar.reshape(64, 10, 64, 10).mean(axis=(1, 3))
raster("fine-lidar/lidar.tif", lidar, pixel=1, nodata=-9999)
raster("fine-lidar/map.tif", (coarse + random.normal(0, 2, coarse.shape)).astype("float32"))
raster("fine-lidar/sd.tif", np.full_like(coarse, 2))

mean = random.gamma(3, 5, 30_000).clip(1, 45)
sd = 1 + mean / 8
base = pd.DataFrame({"label": mean + sd * random.normal(size=len(mean)), "mean": mean, "sd": sd})
base = base.assign(block=np.arange(len(base)) % 236, border=random.random(len(base)) < 0.07)


def covering(share, where=True):
    return base.assign(sd=np.where(where, sd * NormalDist().inv_cdf(0.5 + share / 2) / NormalDist().inv_cdf(0.9), sd))


base.to_parquet(at("gate/base.parquet"))
covering(0.45, base.border).to_parquet(at("gate/borders.parquet"))
covering(0.72, mean > 25).to_parquet(at("gate/tall.parquet"))
base.assign(mean=mean + 0.3 * sd * np.resize([1, -1], len(base)), sd=1.04 * sd).to_parquet(at("gate/noisy.parquet"))
covering(0.775).to_parquet(at("gate/narrow.parquet"))
