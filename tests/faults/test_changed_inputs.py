"""A task file that changes after a run: its year, or its DEM."""

from pathlib import Path

import numpy as np
import pandas as pd
import rasterio
import shapely

from tests.bench.io.raster_fixtures import write_raster
from tests.bench.mapping.test_estimate import train
from tests.evaluators.stand_fields import smooth
from tests.faults.test_misregistration import write_site, write_task
from tests.stands import on_grid, write_polygons


def test_when_a_year_changes_then_no_finished_repeat_is_taken_up(bench, quick):
    write_site(0, 0)
    for year in (2020, 2021):
        task = write_task(f"year = {year}")
        assert bench("run", "--task", task, "--head", "forest", "--repeats", 1, "--out", "r", "--overwrite").status == 0
        assert set(pd.read_parquet("r/forest/predictions.parquet")["imagery_year"]) == {year}


def test_when_a_dem_ends_then_a_forest_maps_nothing_beyond_it_and_says_so(bench, tmp_path):
    write_site(0, 0)
    elevation = (500 + 20 * smooth(np.random.default_rng(1), 128, 8)).astype("f4")
    write_raster(Path("dem.tif"), elevation)
    write_raster(Path("half.tif"), elevation[:, :64])
    forest = train(write_task('dem = "dem.tif"'), tmp_path / "run", folds=2)
    for name, columns in (("dem", 128), ("half", 64)):
        ran = bench("predict", forest.folder, "--task", write_task(f'dem = "{name}.tif"'), "--out", f"{name}-map.tif")
        assert (ran.status, "Nothing is predicted there" in ran.err) == (0, name == "half")
        with rasterio.open(f"{name}-map.tif") as raster:
            is_mapped = np.isfinite(raster.read(1))
        assert is_mapped[:, :columns].all()
        assert not is_mapped[:, columns + 6 :].any()
    stand = write_polygons(Path("stand.gpkg"), on_grid([shapely.box(90, 30, 100, 40), shapely.box(9, 30, 19, 40)]))
    assert forest.estimate("task.toml", stand)["nodata_share"].tolist() == [1, 0]
