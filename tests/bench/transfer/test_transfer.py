"""`bench transfer`, against each model's own map."""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import rasterio

import canopy_bench
from canopy_bench.results import load_result
from canopy_bench.tasks import Role, load_task
from tests.bench.io.raster_fixtures import north_up, write_raster
from tests.bench.transfer.test_leaks import lidar_task, pixels_of
from tests.sites import landscape

STORED = Path(__file__).parents[2] / "stored"
OLD_TASK = STORED / "format-1" / "task.toml"
BANDS = ("red", "green", "blue")


@pytest.fixture(autouse=True)
def no_local_labels(monkeypatch):
    monkeypatch.setattr("canopy_evaluators.recalibration.trials.SIZES", ())


def elsewhere(folder, extra="", taller=0, bands=lambda image: image, size=10.0, names=BANDS):
    """Lidar on 48 x 48 pixels, far from the small site."""
    height, image = landscape(48, seed=3)
    grid = north_up(size, west=400_000)
    write_raster(folder / "image.tif", bands(image), transform=grid, descriptions=names)
    write_raster(folder / "lidar.tif", np.float32(height + taller), transform=grid)
    text = 'name = "far"\n[imagery]\nrasters = ["image.tif"]\n[labels]\npath = "lidar.tif"\n[split]\nblock = 8\n'
    (folder / "task.toml").write_text(text + extra)
    return folder / "task.toml"


def on_the_map(bench, result, task, predictions, *options):
    with patch("canopy_bench.workflows.mapping.mapper.picture_of", return_value=b""):
        assert bench("predict", result, "--task", task, "--out", "map.tif", "--overwrite", *options).status == 0
    pixels = canopy_bench.split(task).set_index("label_id").loc[predictions["label_id"]]
    with rasterio.open("map.tif") as raster:
        return raster.read(raster.descriptions.index("quantile_0.9") + 1)[pixels["row"], pixels["col"]]


def test_when_a_taller_forest_is_scored_then_coverage_falls_and_local_labels_win_it_back(
    bench, trained, tmp_path, monkeypatch
):
    monkeypatch.setattr("canopy_evaluators.recalibration.trials.SIZES", (10,))
    monkeypatch.setattr("canopy_bench.scoring.local_labels.MOST_LABELS", 720)
    task, source = elsewhere(tmp_path / "far", taller=6), trained[0] / "quantile"
    ran = bench("transfer", source, "--task", task)
    assert "Transfer: source and target" in ran.out
    assert "10 local blocks (200 labels)" in ran.out.replace("\n", " ")
    results = canopy_bench.load("results/site-to-far")
    for name, options in (("quantile", ["--raw"]), ("quantile+conformal", [])):
        rows, record = results[name].predictions(), results[name].record
        assert len(rows) == 48 * 48
        np.testing.assert_allclose(rows["quantile_0.9"], on_the_map(bench, source, task, rows, *options), atol=1e-3)
        covered = rows["label"].between(rows["quantile_0.1"], rows["quantile_0.9"]).mean()
        assert results[name].metrics["picp_0.8"].value == pytest.approx(covered)
        assert covered < 0.5
        home = load_result(trained[0] / name).metrics["picp_0.8"].value
        assert record["at_home"]["metrics"]["picp_0.8"]["value"] == home
    (local,) = results["quantile"].record["local_labels"]
    assert local["metrics"]["picp_0.8"]["value"] > 0.7

    assert bench("leaderboard", trained[0], "results/site-to-far", "--metrics-only", "far").status == 0
    on_site, _, transfer = Path("leaderboard/README.md").read_text().partition("## Transfer")
    assert "far" not in on_site
    assert "site-to-far/transfer.png" in transfer
    assert "site-to-far" not in Path("leaderboard/tables/standings.csv").read_text()
    assert not Path("leaderboard/site-to-far/label-against-prediction.png").exists()
    assert bench("leaderboard", "--check").status == 0


def test_when_lidar_lies_over_the_training_shots_then_only_the_ground_that_was_not_learnt_from_is_scored(
    bench, site, trained, quick, tmp_path
):
    task, home = lidar_task(tmp_path / "lidar", seed=1), load_task(str(site))
    results = canopy_bench.transfer(trained[0] / "quantile+conformal", task, out="out")
    assert list(results) == ["quantile", "quantile+conformal"]
    rows = results["quantile"].predictions().dropna(subset="quantile_0.5")
    pixels = canopy_bench.split(task).set_index("label_id").loc[rows["label_id"]]
    unseen = pixels_of(home, Role.TEST)
    assert unseen[pixels["row"], pixels["col"]].all()
    assert len(rows) == unseen.sum()
    assert results["quantile"].record["labels"]["dropped"] == {"on_training_ground": (~unseen).sum()}

    assert bench("transfer", trained[0] / "forest", "--task", task).refused("no DEM")
    only_seen = lidar_task(tmp_path / "seen", heights=np.where(unseen, np.nan, landscape(160)[0]))
    assert bench("transfer", trained[0] / "quantile", "--task", only_seen).refused("Every label", "--folds")


def test_when_a_run_had_folds_then_each_label_of_its_site_is_predicted_by_the_fold_that_tested_it(bench, quick):
    """The stored blend kept only hashes, so this takes its ground from its own test labels."""
    source = STORED / "format-2" / "results" / "blend+conformal"
    rows = canopy_bench.transfer(source, OLD_TASK, out="out")["blend+conformal"].predictions()
    tested = canopy_bench.load(source).predictions()
    assert sorted(rows[["lon", "lat", "fold"]].to_numpy().tolist()) == sorted(
        tested[["lon", "lat", "fold"]].to_numpy().tolist()
    )
    for fold, of_fold in rows.groupby("fold"):
        mapped = on_the_map(bench, source, OLD_TASK, of_fold, "--fold", int(fold))
        np.testing.assert_allclose(of_fold["quantile_0.9"], mapped, atol=1e-2)


def test_when_a_format_1_result_meets_its_own_site_then_just_its_test_labels_are_scored(bench, quick):
    source = STORED / "format-1" / "results" / "quantile+conformal"
    rows = canopy_bench.transfer(source, OLD_TASK, out="out")["quantile"].predictions().dropna(subset="quantile_0.5")
    assert (
        rows[["lon", "lat"]].to_numpy().tolist()
        == canopy_bench.load(source).predictions()[["lon", "lat"]].to_numpy().tolist()
    )


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"bands": lambda image: image[:2], "names": BANDS[:2]}, ("2 band(s)",)),
        ({"names": BANDS[::-1]}, ("Band 1", "'blue'")),
        ({"size": 30.0}, ("pixels of 30 m",)),
        ({"bands": lambda image: image * 100}, ("Band 1", "scale")),
        ({"extra": '[target]\nunit = "ft"\nbins = [20, 40]'}, ("canopy height in m", "canopy height in ft")),
        ({"extra": '[target]\nname = "crown base"'}, ("crown base in m",)),
    ],
)
def test_when_the_other_task_is_of_another_kind_then_the_cause_is_named(bench, trained, tmp_path, changes, words):
    task = elsewhere(tmp_path / "far", **changes)
    assert bench("transfer", trained[0] / "quantile", "--task", task).refused(*words)
    assert not Path("results").exists()
