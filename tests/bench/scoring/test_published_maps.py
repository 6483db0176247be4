from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rasterio.transform import Affine
from scipy.stats import norm

from canopy_bench.results import load_result
from canopy_bench.tasks import Role
from canopy_bench.tasks.simulators.demo import demo_task
from tests.bench.io.raster_fixtures import write_raster
from tests.sites import landscape, values

HEIGHT = landscape(160)[0][None].astype(np.float32)


def test_when_a_map_has_an_sd_then_it_is_scored_as_a_gaussian_at_the_labels(bench, site):
    write_raster(Path("map.tif"), (100 * HEIGHT).round().astype(np.int16), scale=0.01, nodata=-1)
    write_raster(Path("sd.tif"), 1 + 0.1 * HEIGHT)
    labels = site.parent / "labels.csv"
    ran = bench("score", "--map", "map.tif", "--sd", "sd.tif", "--labels", labels, "--height", "height", "--json")
    known = pd.read_csv(labels)
    true = HEIGHT[0, known["pixel_row"], known["pixel_col"]]
    error = (known["height"] - true).abs()
    assert values(ran.records["map"])["mae"] == pytest.approx(error.mean(), abs=1e-3)
    assert values(ran.records["map"])["picp_0.8"] == pytest.approx(
        np.mean(error <= norm.ppf(0.9) * (1 + 0.1 * true)), abs=2e-3
    )


def test_when_a_map_is_scored_on_a_task_then_it_joins_that_tasks_results(bench, site, trained):
    write_raster(Path("map.tif"), HEIGHT)
    records = bench("score", "--map", "map.tif", "--task", site, "--recalibrate", "--json").records
    own = load_result(trained[0] / "quantile")
    for record in records.values():
        assert (record["task"]["fingerprint"], record["labels"]["scored"]) == (
            own.fingerprint,
            own.record.to_json()["labels"]["scored"],
        )
    # 608 calibration labels and 1,280 test labels give a standard error of 0.02.
    assert values(records["map+conformal"])["picp_0.8"] == pytest.approx(0.8, abs=0.06)
    assert values(records["map+conformal"])["skill"] > 0.5


def test_when_a_map_is_scored_on_the_demo_then_each_label_takes_its_own_pixel(bench, monkeypatch):
    task = demo_task(side=256)
    monkeypatch.setattr("canopy_bench.tasks.load_for_run", lambda *_: task)
    scene, test = task.patches.scenes[0], task.sample(task.folds[0], Role.TEST)
    write_raster(Path("map.tif"), scene.landscape.height[None], scene.grid.crs, Affine(*scene.grid.transform))
    error = (test["label"] - scene.landscape.height[test["row"], test["col"]]).abs().mean()
    record = bench("score", "--map", "map.tif", "--task", "demo", "--json").records["map"]
    assert values(record)["mae"] == pytest.approx(error)


def test_when_maps_have_different_gaps_then_they_are_compared_on_what_both_cover(bench, site, quick):
    rows = np.arange(160)[:, None]
    # The second map is wrong only where the first has no data, so on shared labels the two are equal.
    write_raster(Path("a.tif"), np.where(rows < 40, np.nan, HEIGHT), nodata=np.nan)
    write_raster(Path("b.tif"), np.where(rows >= 140, np.nan, HEIGHT + 20 * (rows < 40)).astype("f4"), nodata=np.nan)
    options = ("--labels", site.parent / "labels.csv", "--height", "height", "--task-name", "gaps", "--json")
    first, second = (bench("score", "--map", f"{name}.tif", *options).records[name] for name in "ab")
    assert first["labels"]["dropped"] == {"nodata": 800}
    assert first["task"] == second["task"]
    assert bench("leaderboard", "results/scores").status == 0
    assert pd.read_csv("leaderboard/gaps/tables/gaps.csv").values.tolist() == [["a", 2400, 2000], ["b", 2800, 2000]]
    assert pd.read_csv("leaderboard/gaps/tables/table-1.csv")["MAE (m)"].nunique() == 1
    assert bench("leaderboard", "results/scores", "--check").status == 0
