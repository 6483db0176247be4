"""What each format stored must open in every later release. Never change tests/stored to make these pass."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio

from canopy_bench import assert_calibrated, score
from canopy_bench.results import find_results, load_result
from canopy_bench.tasks import load_task
from canopy_evaluators.intervals import estimate

STORED = Path(__file__).parents[1] / "stored" / "format-1"
RESULT = STORED / "results" / "quantile+conformal"


def test_when_a_stored_task_file_is_read_then_it_is_the_task_of_its_stored_result():
    assert load_task(str(STORED / "task.toml")).fingerprint == load_result(RESULT).fingerprint


def test_when_a_stored_table_is_scored_then_it_gives_the_stored_metrics_and_passes_the_stored_baseline():
    stored, again = load_result(RESULT), score(RESULT / "predictions.parquet", name=RESULT.name)
    assert again.fingerprint == stored.fingerprint
    for name, before in stored.metrics.items():
        now = again.metrics[name]
        assert now.value == pytest.approx(before.value)
        if name in ("wis", "mae", "r2", "picp_0.8"):
            # Format 1 resampled the blocks, which is an independent way to the same interval.
            assert now.high - now.low == pytest.approx(before.high - before.low, rel=0.25)
    sums = again.results[0].sums.reduced(stored.sums.statistics)
    np.testing.assert_allclose(sums.overall(), stored.sums.overall(), atol=1e-6)
    assert find_results(STORED / "baseline")[0].metrics == stored.metrics
    assert_calibrated(again, STORED / "baseline")


def test_when_stored_weights_map_their_task_then_the_map_is_the_stored_one(bench):
    options = ("--task", STORED / "task.toml", "--device", "cpu", "--precision", "float32")
    assert bench("predict", RESULT, *options, "--out", "map.tif").status == 0
    with rasterio.open("map.tif") as found:
        close = np.isclose(found.read()[:, ::8, ::8], np.load(STORED / "map-sample.npy"), atol=1e-2)
    # Rounding can move a pixel into the next bin of the recalibration.
    assert close.mean() > 0.99


def test_when_a_stored_result_is_published_then_its_figures_are_drawn(bench):
    shutil.copytree(RESULT, "results/own")
    assert bench("leaderboard", "results").status == 0
    assert Path("leaderboard/site/maps.png").exists()


def test_when_stored_weights_are_given_as_a_backbone_then_heads_train_on_them(bench, quick):
    options = ("--backbone-option", "width=4", "--backbone-option", "levels=2", "--no-shift", "--no-forest", "--json")
    records = bench("run", "--task", STORED / "task.toml", "--backbone-weights", RESULT, *options).records
    assert records["quantile+small"]["metrics"]["skill"]["value"] > 0.3


@pytest.mark.parametrize("folder", ["format-2", "format-3"])
def test_when_a_stored_blend_is_scored_then_it_has_its_metrics_and_passes_its_baseline(folder):
    stored = STORED.with_name(folder)
    result = stored / "results" / "blend+conformal"
    again = score(result / "predictions.parquet", name=result.name)
    assert again.metrics["wis"].value == pytest.approx(load_result(result).metrics["wis"].value)
    assert_calibrated(again, stored / "baseline")


def test_when_stored_repeats_are_opened_then_their_sums_give_their_metrics_and_pass_their_baseline(bench):
    stored = STORED.with_name("format-3-repeats")
    result = load_result(stored / "results" / "blend+conformal")
    assert (result.record.repeats, result.sums.deals) == (2, (0, 1))
    again = estimate(result.sums)
    for name in ("wis", "r2", "picp_0.8"):
        assert again[name] == pytest.approx(result.metrics[name])
    assert bench("check", stored / "results", "--baseline", stored / "baseline").status == 0


@pytest.mark.parametrize("folder", ["format-2", "format-3", "format-3-repeats"])
def test_when_a_stored_blend_maps_its_task_then_the_map_is_the_stored_one(bench, folder):
    """Each holds two folds of the task of format 1. The last adds inner folds, the terrain and a kernel ridge."""
    stored = STORED.with_name(folder)
    result = stored / "results" / "blend+conformal"
    options = ("--task", STORED / "task.toml", "--device", "cpu", "--precision", "float32")
    assert bench("predict", result, *options, "--out", "map.tif").status == 0
    with rasterio.open("map.tif") as found:
        assert np.isclose(found.read()[:, ::8, ::8], np.load(stored / "map-sample.npy"), atol=1e-2).mean() > 0.99


def test_when_the_process_of_a_map_ends_then_it_prints_nothing_more(tmp_path):
    result = STORED.with_name("format-3") / "results" / "blend+conformal"
    options = ("--task", STORED / "task.toml", "--out", tmp_path / "map.tif", "--quiet")
    ran = subprocess.run([sys.executable, "-m", "canopy_bench", "predict", result, *options], capture_output=True)
    assert (ran.returncode, ran.stderr) == (0, b"")
