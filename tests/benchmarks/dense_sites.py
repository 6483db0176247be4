"""Sites whose every pixel has a known truth, of which a model is shown a sparse sample."""

import re
from collections import defaultdict
from importlib.resources import files
from typing import NamedTuple

import numpy as np
import pandas as pd
import rasterio
import shapely
from rasterio.features import shapes
from scipy.interpolate import RegularGridInterpolator
from scipy.ndimage import gaussian_filter, uniform_filter
from scipy.spatial import KDTree
from shapely.geometry import shape

from canopy_bench.io.crs import LON_LAT
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.io.rasters.geometry import positions
from canopy_bench.tasks import load_scenes, load_task
from canopy_bench.tasks.simulators import demo as simulator
from tests.bench.io.raster_fixtures import north_up, write_raster
from tests.stands import on_grid, write_polygons

_AT_10_M = {1: (10, 10), 4: (20, 20), 20: (45, 45)}
_BUILT_IN = files("canopy_bench.tasks.built_in")


class DenseSite(NamedTuple):
    task: str
    grids: list[Grid]
    truth: list[np.ndarray]
    """For each scene, NaN where it is unknown."""
    above: list[np.ndarray]
    """The share of each pixel that is above the threshold."""
    shapes: dict[int, tuple[int, int]]
    """From about so many hectares to rows and columns."""
    threshold: float

    def write_segments(self, path):
        """Stands of about 3 ha, whose borders follow the truth as a forester's would."""
        stands = []
        for grid, truth, above in zip(self.grids, self.truth, self.above, strict=True):
            numbers, parts = segments(truth, 30_000 / abs(grid.transform[0]) ** 2), defaultdict(list)
            for part, number in shapes(numbers, numbers >= 0):
                parts[number].append(shape(part))
            for number, pieces in parts.items():
                polygon = on_grid(shapely.multipolygons(pieces), grid.transform)
                stands.append((3, truth[numbers == number].mean(), above[numbers == number].mean(), polygon))
        return self._written(path, stands)

    def write_stands(self, path):
        """Up to 3,000 rectangles of each size, anywhere, cut down to where the truth is known."""
        random, stands = np.random.default_rng(0), []
        for grid, truth, above in zip(self.grids, self.truth, self.above, strict=True):
            known = np.isfinite(truth)
            outline = shapely.union_all([shape(part) for part, _ in shapes(known.astype(np.uint8), known)])
            for hectares, (rows, cols) in self.shapes.items():
                nearly_whole = uniform_filter(
                    known.astype(np.float32), (rows, cols), origin=(-(rows // 2), -(cols // 2))
                )
                corners = np.argwhere(nearly_whole[: 1 - rows, : 1 - cols] > 0.85)
                for row, col in corners[random.choice(len(corners), min(len(corners), 3000 // len(self.grids)), False)]:
                    part = np.s_[row : row + rows, col : col + cols]
                    parts = shapely.get_parts(shapely.box(col, row, col + cols, row + rows).intersection(outline))
                    polygon = on_grid(shapely.multipolygons(parts[shapely.area(parts) > 0]), grid.transform)
                    stands.append((hectares, np.nanmean(truth[part]), np.nanmean(above[part]), polygon))
        return self._written(path, stands)

    def _written(self, path, stands):
        stands = pd.DataFrame(stands, columns=["hectares", "truth", "true_share", "shape"])
        return write_polygons(path, stands.pop("shape").to_numpy(), self.grids[0].crs, attributes=dict(stands.items()))


def segments(truth, pixels):
    """Numbers superpixels of about so many pixels, by k-means on position and the smoothed truth. -1 where unknown."""
    known = np.isfinite(truth)
    smoothed = gaussian_filter(np.where(known, truth, np.nanmean(truth)), 1)[known]
    points = np.column_stack([np.argwhere(known) / np.sqrt(pixels), smoothed / smoothed.std()])
    centres = points[np.random.default_rng(0).choice(len(points), int(len(points) / pixels), replace=False)]
    for _ in range(8):
        nearest = KDTree(centres).query(points)[1]
        centres = pd.DataFrame(points).groupby(nearest).mean().to_numpy()
    numbers = np.full(truth.shape, -1, np.int32)
    numbers[known] = nearest
    return numbers


def bonanza_creek(data):
    """Gives a map of height from tree cover, its width and the lidar, in pixels of 26 m. NaN between flight lines."""
    points = pd.read_parquet(data / "bonanza-creek" / "heights.parquet")
    row, col = ((points[axis] - points[axis].min()) // 26 for axis in "yx")
    pixels = points.groupby([row.astype(int), col.astype(int)])[["height", "tree_cover"]].mean()
    by_cover = pixels.groupby(pd.qcut(pixels["tree_cover"], 20, duplicates="drop"), observed=True)["height"]
    layers = np.full((3, int(col.max()) + 1, int(col.max()) + 1), np.nan)
    layers[:, *np.transpose(pixels.index.tolist())] = (
        by_cover.transform("mean"),
        by_cover.transform("std"),
        pixels["height"],
    )
    return layers


def coverage(rows):
    """By size: how often intervals hold the true mean, the true area above, and that area where it is in doubt."""
    rows = rows.dropna(subset="low")
    true_ha, slack = rows["true_share"] * rows["mapped_ha"], 1e-5
    area_held = (rows["above_low_ha"] - slack <= true_ha) & (true_ha <= rows["above_high_ha"] + slack)
    held = {
        "mean": (rows["low"] <= rows["truth"]) & (rows["truth"] <= rows["high"]),
        "area": area_held,
        "area_in_doubt": area_held.where((rows["above_ha"] / rows["mapped_ha"]).between(0.05, 0.95)),
        "half_width": (rows["high"] - rows["low"]) / 2,
    }
    return pd.DataFrame(held).astype(float).groupby(rows["hectares"]).mean()


def british_columbia(data, folder, seed=0):
    """Its lidar lies in three strips, nine pixels wide."""
    for path in (data / "british-columbia").glob("*.tif"):
        (folder / path.name).write_bytes(path.read_bytes())
    (folder / "dense.toml").write_text((_BUILT_IN / "british-columbia.toml").read_text())
    return _sampled(folder, share=0.17, seed=seed, stands={1: (3, 4), 4: (6, 8), 20: (9, 26)}, threshold=25.0)


def finland(data, folder, seed=0):
    """Its chips have no position, so they are given one, 100 km apart."""
    chips = sorted(path.name.partition("_")[0] for path in (data / "finland").glob("*_agbm.tif"))
    for number, chip in enumerate(chips):
        for path in (data / "finland").glob(f"{chip}_*.tif"):
            with rasterio.open(path) as raster:
                transform = north_up(10, 400_000 + 100_000 * number, 7_000_000)
                write_raster(folder / path.name, raster.read(), "EPSG:3067", transform)
    (folder / "dense.toml").write_text((_BUILT_IN / "finland.toml").read_text().replace("pixel_m = 10\n", ""))
    return _sampled(folder, share=0.03, seed=seed, stands=_AT_10_M, threshold=100.0)


def demo():
    """Two truths: what shots reported in each pixel read on average, and the landscape's own height."""
    (scene,) = load_scenes("demo")
    landscape, random = scene.landscape, np.random.RandomState(0)
    # A shot's mean is a smooth function of height and slope, so it is tabulated.
    heights, slopes = np.r_[0:8:0.25, 8, 10, 15, 100], np.r_[0:30:5, 30, 45, 90]
    noise = simulator._noise(random, (200_000,))
    means = [[_mean_reading(height, slope, noise) for slope in slopes] for height in heights]
    exact = RegularGridInterpolator((heights, slopes), means)((landscape.height, landscape.slope))
    # Where in its pixel a shot is reported, and its geolocation error.
    expected = gaussian_filter(exact, np.sqrt(simulator._GEOLOCATION_SD_PIXELS**2 + 1 / 6), mode="nearest")
    return DenseSite("demo", [scene.grid], [expected], [expected > 15], _AT_10_M, 15.0), landscape.height


def _mean_reading(height, slope, noise):
    place = np.zeros(1)
    return simulator._reading(
        simulator.Landscape(np.array([[height]]), np.array([[slope]]), None), place, place, noise
    ).mean()


def _sampled(folder, share, seed, stands, threshold):
    dense = load_task(str(folder / "dense.toml"))
    grids, random = [scene.grid for scene in dense.patches.scenes], np.random.default_rng(seed)
    truth, above = ([np.full((grid.height, grid.width), np.nan) for grid in grids] for _ in range(2))
    samples = []
    for scene, labels in dense.labels.frame().groupby("scene"):
        pixels = labels.assign(above=labels["label"] > threshold)[["row", "col", "label", "above"]]
        pixels = pixels.groupby(["row", "col"], as_index=False).mean()
        above[scene][pixels["row"], pixels["col"]] = pixels["above"]
        truth[scene][pixels["row"], pixels["col"]] = pixels["label"]
        drawn = labels[random.random(len(labels)) < share]
        lon, lat = positions(grids[scene], drawn["row"].to_numpy() + 0.5, drawn["col"].to_numpy() + 0.5, LON_LAT)
        samples.append(pd.DataFrame({"lon": lon, "lat": lat, "value": drawn["label"]}))
    pd.concat(samples).to_csv(folder / "sample.csv", index=False)
    text = (folder / "dense.toml").read_text()
    (folder / "sparse.toml").write_text(
        re.sub(r"\[labels\]\npath = .*", '[labels]\npath = "sample.csv"\nheight = "value"', text)
    )
    return DenseSite(str(folder / "sparse.toml"), grids, truth, above, stands, threshold)
