"""The map is the model in the table."""

from pathlib import Path

import numpy as np
import pytest
import rasterio

import canopy_bench
from canopy_bench.io.imagery.held import HeldScene
from canopy_bench.io.imagery.scene import Window
from canopy_bench.results import load_result
from canopy_bench.results.record import Cost
from canopy_bench.tasks import Role, load_scenes, load_task
from canopy_bench.workflows.estimating.evidence import means_of_rows
from canopy_bench.workflows.mapping.quantiles import Finish, FoldMean, fold_quantiles
from canopy_evaluators.levels import STANDARD_LEVELS, column_of
from canopy_evaluators.recalibration.correction import Curve, Recalibration
from tests.sites import landscape, write_site

QUANTILES = [column_of(level) for level in STANDARD_LEVELS]


def noisier_on_slopes(frame):
    """The site's slope grows with its column, and the imagery does not show it."""
    noise = np.random.default_rng(2).normal(size=len(frame)) * frame["pixel_col"] / 40
    return frame.assign(height=(frame["height"] + noise).clip(0))


@pytest.fixture(scope="module")
def folded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("folded")
    task = write_site(folder, tracks=False, labels=noisier_on_slopes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CANOPY_BENCH_CACHE", str(folder / "cache"))
        patch.setattr("canopy_bench.report.figures.draw_figures", lambda *_: {})
        patch.setattr("canopy_bench.methods.forest.method._patch_cost", lambda *_: Cost())
        patch.setattr("canopy_bench.methods.forest.trees.TREES", 45)
        patch.setattr("canopy_bench.workflows.mapping.mapper.picture_of", lambda *_: b"")
        results = canopy_bench.run(task, "forest", folds=3, out=folder / "out")
        for fold in (None, 0, 1, 2):
            results["forest"].map(task, folder / f"{'all' if fold is None else fold}.tif", fold=fold)
    return task, results["forest+conformal"]


def read(task, name):
    with rasterio.open(task.parent / f"{name}.tif") as raster:
        return raster.read()


def test_when_a_fold_is_mapped_then_its_test_pixels_hold_the_rows_of_the_table(folded):
    path, result = folded
    task, rows, record = load_task(str(path), 3), result.predictions(), load_result(result.folder).record
    for fold in task.folds:
        tested, of_fold = task.sample(fold, Role.TEST), rows[rows["fold"] == fold.number]
        bands = read(path, fold.number)[:, tested["row"], tested["col"]]
        np.testing.assert_allclose(bands[:11].T, of_fold[QUANTILES], atol=1e-3)
        np.testing.assert_allclose(bands[12], means_of_rows(record, of_fold), atol=1e-3)
        np.testing.assert_array_equal(bands[13], of_fold["familiarity"] == "unfamiliar")


def test_when_folds_are_combined_then_fresh_labels_on_new_ground_are_covered_as_the_table_says(folded):
    path, result = folded
    height, bands = landscape(160, seed=5)
    slope = load_scenes(str(path))[0].slope(Window(0, 0, 160, 160))
    elevation = np.tile(np.arange(160) ** 2 / 100, (160, 1))
    sd = np.hypot(1 + 0.1 * height, np.arange(160) / 40)
    labels = np.maximum(np.random.default_rng(9).normal(height, sd), 0)
    quantiles = result.predict(bands[:, None], slope=slope, elevation=elevation)
    covered = (quantiles[1] <= labels) & (labels <= quantiles[9])
    # The mean of the folds errs less than one of them, at the same width.
    assert 0 < covered.mean() - result.metrics["picp_0.8"].value < 0.04
    assert 0.78 < covered.mean() < 0.84
    assert (quantiles[9] - quantiles[1]).mean() == pytest.approx(result.metrics["mpiw_0.8"].value, rel=0.03)
    assert quantiles.min() == 0
    blind = result.predict(bands[:, None], elevation=elevation)
    assert (blind[9] - blind[1])[:, -32:].mean() < (quantiles[9] - quantiles[1])[:, -32:].mean()


def test_when_no_fold_is_named_then_the_map_is_the_mean_of_all_and_has_seen_all_labels(bench, folded):
    path, _ = folded
    combined, mean = read(path, "all"), np.mean([read(path, fold) for fold in range(3)], axis=0)
    above_ground = combined[0] > 0
    np.testing.assert_allclose(combined[:13, above_ground], mean[:13, above_ground], atol=1e-4)
    assert above_ground.mean() > 0.85
    assert bench("score", "--map", path.parent / "all.tif", "--task", path).refused("learnt from")


def test_when_the_recalibrated_folder_is_mapped_raw_then_the_mean_is_the_raw_ones(bench, folded, monkeypatch):
    monkeypatch.setattr("canopy_bench.workflows.mapping.mapper.picture_of", lambda *_: b"")
    path, result = folded
    for name in ("forest", "forest+conformal"):
        bench("predict", result.folder.parent / name, "--task", path, "--raw", "--fold", 0, "--out", f"{name}.tif")
    np.testing.assert_array_equal(read(Path("task"), "forest"), read(Path("task"), "forest+conformal"))


def test_when_a_slope_does_not_fit_the_array_then_it_is_refused(folded):
    with pytest.raises(canopy_bench.InputError, match="in degrees"):
        folded[1].predict(landscape(20)[1][:, None], slope=np.zeros((20, 21)))


def test_when_most_folds_hold_a_quantile_at_zero_then_bare_ground_stays_covered():
    folds = FoldMean(signed=False)
    for quantiles in ([0, 0, 3], [0, 3, 6], [0.3, 3, 6]):
        folds.add(np.array(quantiles))
    assert folds.quantiles().tolist() == [0, 2, 5]


class FirstBand:
    levels, margin = (0.1, 0.5, 0.9), 0

    def predict_window(self, scene, window):
        return scene.read(window)[0] + np.array([-0.5, 0, 0.5])[:, None, None]


@pytest.mark.parametrize("cut", [3, 4, 5])
def test_when_a_border_lies_along_a_windows_edge_then_both_its_sides_are_corrected(cut):
    heights = np.array([[5, 5, 5, 5, 20, 20, np.nan, 5]] * 3, np.float32)
    scene, levels = HeldScene.of_array(heights[None, None], 1, 10), FirstBand.levels
    wider = Curve("border", (0, 1), ((0, 0, 0), (-1, 0, 1)))
    finish = Finish(recalibration=Recalibration(levels, levels, (), 100, 0.1, (0, 0, 0), (wider,)))
    parts = [
        fold_quantiles(FirstBand(), finish, scene, window, np.isfinite(scene.read(window)[0, 0]), 10).quantiles
        for window in (Window(0, 0, 3, cut), Window(0, cut, 3, 8 - cut))
    ]
    widths = np.ptp(np.concatenate(parts, axis=2), axis=0)
    np.testing.assert_array_equal(widths, [[1, 1, 1, 3, 3, 1, np.nan, 1]] * 3)
