import numpy as np
import pytest
import rasterio
from rasterio.windows import Window

from canopy_bench.results import load_result
from tests.bench.io.raster_fixtures import UTM, north_up, write_raster
from tests.benchmarks.measuring import whole_process

READ_WHOLE = (
    "import sys, numpy, rasterio; numpy.nanmean(rasterio.open(sys.argv[1]).read(1).reshape(1000, 10, -1, 10), (1, 3))"
)


def test_fine_lidar(benchmark, report, tmp_path):
    """A 1 m canopy model of 10 x 10 km, against a map that is 1 m too high."""
    strip = np.random.default_rng(0).gamma(3, 5, (1000, 10_000)).astype("float32")
    lidar, profile = tmp_path / "lidar.tif", {"crs": UTM, "transform": north_up(1), "dtype": "float32", "tiled": True}
    with rasterio.open(lidar, "w", "GTiff", 10_000, 10_000, 1, **profile) as raster:
        for row in range(0, 10_000, 1000):
            raster.write(strip, 1, window=Window(0, row, 10_000, 1000))
    coarse = np.tile(strip.reshape(100, 10, 1000, 10).mean(axis=(1, 3)), (10, 1))
    path = write_raster(tmp_path / "map.tif", coarse + 1)
    command = ("-m", "canopy_bench", "score", "--map", path, "--labels", lidar, "--out", tmp_path / "out")
    spent = benchmark.pedantic(whole_process, command, rounds=1)
    plain = whole_process("-c", READ_WHOLE, lidar)
    lidar.unlink()
    report(
        seconds=spent.seconds,
        mib=spent.mib,
        time_ratio=spent.seconds / plain.seconds,
        memory_ratio=spent.mib / plain.mib,
    )
    assert load_result(tmp_path / "out" / "map").metrics["mae"].value == pytest.approx(1, abs=1e-4)
    assert spent.mib < plain.mib
