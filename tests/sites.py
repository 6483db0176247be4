"""Small tasks and prediction tables with known answers."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter
from scipy.stats import norm

from canopy_evaluators.levels import STANDARD_LEVELS, column_of
from tests.bench.io.raster_fixtures import centres, write_raster

DOCS = Path(__file__).parent.parent / "docs"
TASK = """name = "site"
[imagery]
rasters = ["image.tif"]
dem = "dem.tif"
[labels]
path = "labels.csv"
height = "height"
[split]
block = 16
patch = 16
train = 0.33
validation = 0.08
calibration = 0.19
test = 0.4
[training]
epochs = 2
head_epochs = 2
"""


def landscape(side, seed=0):
    """Heights, and three bands that follow them."""
    random = np.random.default_rng(seed)
    field = gaussian_filter(random.normal(size=(side, side)), 3)
    height = np.clip(16 + 8 * field / field.std(), 2, None)
    bands = np.stack([height / 40, 1 - height / 50, 0.5 + 0 * height]) + random.normal(0, 0.02, (3, side, side))
    return height, bands.astype(np.float32)


def write_site(folder, side=160, extra="", tracks=True, labels=lambda frame: frame, dem=True):
    """A task file, with labels on every fourth column of every second row. `labels` may change them."""
    folder.mkdir(parents=True, exist_ok=True)
    height, bands = landscape(side)
    write_raster(folder / "image.tif", bands, nodata=np.nan, descriptions=("red", "green", "blue"))
    write_raster(folder / "dem.tif", (np.arange(side) ** 2 / 100 + np.zeros((1, side, 1))).astype(np.float32))
    rows, cols = (axis.ravel() for axis in np.mgrid[0:side:2, 1:side:4])
    lon, lat = centres(rows, cols)
    noise = np.random.default_rng(1).normal(size=len(rows)) * (1 + 0.1 * height[rows, cols])
    frame = pd.DataFrame({"lon": lon, "lat": lat, "height": (height[rows, cols] + noise).round(2)})
    frame = frame.assign(track=cols) if tracks else frame
    labels(frame.assign(pixel_row=rows, pixel_col=cols)).to_csv(folder / "labels.csv", index=False)
    (folder / "task.toml").write_text((TASK if dem else TASK.replace('dem = "dem.tif"\n', "")) + extra)
    return folder / "task.toml"


def write_npz_site(folder, samples, side):
    """The paper's layout, with two tracks of ten labels in each sample."""
    random = np.random.default_rng(0)
    (folder / "samples" / "T1").mkdir(parents=True)
    for number in range(samples):
        gedi = np.zeros((2, side, side))
        gedi[0, 2:12, 3], gedi[1, 2:12, 9] = random.uniform(2, 30, (2, 10))
        optical, radar = random.integers(0, 4000, (12, 12, side, side)), random.normal(-15, 3, (4, side, side))
        np.savez(folder / f"samples/T1/T1_{number}.npz", sentinel2_data=optical, sentinel1_data=radar, gedi_data=gedi)
    (folder / "metadata.csv").write_text("tile,sample_id,year\n" + "".join(f"T1,{n},2020\n" for n in range(samples)))
    (folder / "npz.toml").write_text(
        f'[patches]\npath = "."\n[split]\npatch = {side}\n[training]\nepochs = 1\nhead_epochs = 1'
    )
    return folder / "npz.toml"


def gaussian_table(seed=0, blocks=60, per_block=50, shared=0.3):
    """Calibrated by construction. `shared` of the errors' variance is common to a block."""
    random = np.random.default_rng(seed)
    block = np.arange(blocks).repeat(per_block)
    mean = np.clip(random.uniform(0, 36, blocks)[block] + random.normal(0, 7, len(block)), 1, None)
    error = shared**0.5 * random.normal(size=blocks)[block] + (1 - shared) ** 0.5 * random.normal(size=len(block))
    sd = 0.6 + 0.12 * mean
    return pd.DataFrame({"label": mean + sd * error, "block": block, "mean": mean, "sd": sd})


def with_quantiles(table, levels=STANDARD_LEVELS):
    quantiles = {column_of(level): norm.ppf(level, table["mean"], table["sd"]) for level in levels}
    return table.drop(columns=["mean", "sd"]).assign(**quantiles)


def seam_ratio(band, stride):
    """The mean step between neighbours across tile edges, over that elsewhere."""
    steps = np.abs(np.concatenate([np.diff(band, axis=1), np.diff(band, axis=0).T]))
    on_edge = np.arange(1, band.shape[1]) % stride == 0
    return steps[:, on_edge].mean() / steps[:, ~on_edge].mean()


def values(record):
    return {name: estimate["value"] for name, estimate in record["metrics"].items()}


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
