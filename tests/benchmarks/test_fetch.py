"""`bench fetch` of 50 and 500 km2, from servers on loopback."""

import os
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
import rasterio
from pyproj import Transformer

from tests.bench.fetching import archive as made
from tests.bench.fetching.conftest import pointed_at
from tests.bench.fetching.services import serving
from tests.benchmarks.measuring import whole_process

TILES = {"west": made.Tile(32632, 708_000, 5_298_000, 36_000), "east": made.Tile(32633, 258_000, 5_298_000, 36_000)}
BLOCK = 512


class Fetched(NamedTuple):
    pixels: int
    seconds: float
    cpu_seconds: float
    mib: float
    sent: int
    needed: int


def again(folder, item, time):
    """The same pixels under other names, as another pass."""
    name = f"{item['id']}-{time[:10]}"
    for asset, source in item["assets"].items():
        (folder / f"{name}_{asset}.tif").hardlink_to(folder / source["href"])
    properties = item["properties"] | {"datetime": time}
    return made.item(name, item["collection"], time, item["bbox"], item["assets"]) | {"properties": properties}


@pytest.fixture
def services(tmp_path):
    """Each month has two optical passes, one of them in the next zone, and a radar pass."""
    folder = tmp_path / "archive"
    folder.mkdir()
    optical = [made.optical(folder, side, tile, "", "04.00", made.cloud, block=BLOCK) for side, tile in TILES.items()]
    orbits = ("ascending", "descending")
    radar = [made.radar(folder, orbit, TILES["east"], "", orbit, block=BLOCK) for orbit in orbits]
    items = [made.terrain(folder, f"dem{west}", west, 48, side=3600, block=1024) for west in (11, 12)]
    for month in range(1, 13):
        for day, item in enumerate((*optical, radar[month % 2]), 1):
            items.append(again(folder, item, f"2022-{month:02}-{day:02}T10:00:00Z"))
    granules = [made.granule(folder, 18500, made.L2A, "2022-03-20T01:00:00Z", 47.64, shots_a_beam=20_000)]
    with serving(folder, items, granules) as services, pointed_at(services, tmp_path):
        yield services
    for path in folder.iterdir():
        path.unlink()


def needed_bytes(paths, site):
    """Of the blocks that hold the centre of one of the site's pixels, as a sample of every fourth tells."""
    with rasterio.open(site / "dem.tif") as grid:
        rows, cols = np.meshgrid(np.arange(0.5, grid.height, 4), np.arange(0.5, grid.width, 4))
        centres, crs = grid.transform @ (cols.ravel(), rows.ravel()), grid.crs

    @cache
    def blocks(source_crs, transform, shape, block):
        cols, rows = ~transform @ Transformer.from_crs(crs, source_crs, always_xy=True).transform(*centres)
        inside = (rows >= 0) & (rows < shape[0]) & (cols >= 0) & (cols < shape[1])
        return np.unique(np.column_stack([rows[inside], cols[inside]]).astype(int) // block, axis=0)

    total = 0
    for path in paths:
        with rasterio.open(path) as raster:
            touched = blocks(raster.crs, raster.transform, raster.shape, raster.block_shapes[0][0])
            total += sum(raster.block_size(1, row, col) for row, col in touched)
    return total


def fetched(services, site, km2):
    services.reset()
    across, down = km2**0.5 / 75 / 2, km2**0.5 / 111.2 / 2
    box = (12.01 - across, 47.64 - down, 12.01 + across, 47.64 + down)
    before = os.times()
    options = ("--bbox", *box, "--year", 2022, "--catalog", services.front, "--out", site)
    spent = whole_process("-m", "canopy_bench", "fetch", *options)
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    paths = {services.folder / asked.path.removeprefix("/files/") for asked in services.requests(r"\.tif")}
    with rasterio.open(site / "2022/s2_12.tif") as raster:
        pixels = raster.width * raster.height
    needed = needed_bytes(paths, site)
    for path in site.rglob("*.tif"):
        path.unlink()
    return Fetched(pixels, spent.seconds, cpu, spent.mib, services.sent_bytes(r"\.tif"), needed)


def test_fetch_of_ten_times_the_area(benchmark, report, services, tmp_path):
    small = fetched(services, tmp_path / "small", 50)
    large = benchmark.pedantic(fetched, (services, tmp_path / "large", 500), rounds=1)
    report(
        area_ratio=large.pixels / small.pixels,
        seconds=large.seconds,
        cpu_seconds=large.cpu_seconds,
        time_ratio=large.seconds / small.seconds,
        cpu_ratio=large.cpu_seconds / small.cpu_seconds,
        mib=large.mib,
        memory_ratio=large.mib / small.mib,
        sent_mb=large.sent / 1e6,
        bytes_ratio=large.sent / large.needed,
        small_bytes_ratio=small.sent / small.needed,
    )
    assert large.pixels / small.pixels == pytest.approx(10, rel=0.02)
    assert large.cpu_seconds <= 12 * small.cpu_seconds
    assert large.seconds <= 12 * small.seconds
    assert large.mib <= min(1.5 * small.mib, 3 * 1024)
    assert small.needed <= small.sent <= 2 * small.needed
    assert large.needed <= large.sent <= 2 * large.needed
