from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import rasterio
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from quantile_forest import ExtraTreesQuantileRegressor
from scipy.stats import norm

import canopy_bench
from canopy_bench.io.imagery.held import HeldScene
from canopy_bench.methods.forest.features import Features, square_sides
from canopy_bench.methods.forest.growing import Coding, TrainingSet
from canopy_bench.methods.forest.trees import QuantileForest
from canopy_bench.methods.forest.tuning import Tuning
from canopy_bench.tasks import Role, load_task
from canopy_bench.tasks.settings import SplitSettings
from canopy_bench.tasks.splitting.folds import split_blocks
from canopy_evaluators.levels import STANDARD_LEVELS
from canopy_evaluators.statistics import mean_pinball
from tests.bench.io.raster_fixtures import write_raster
from tests.sites import gaussian_table, landscape, write_site

QUANTILES = [f"quantile_{level:g}" for level in STANDARD_LEVELS]


def grown(features, labels, trees, seed=0):
    coding, columns = Coding.of(features, labels), np.arange(features.shape[1])
    return coding, TrainingSet(features.copy(), columns, labels, coding).grow(range(seed, seed + trees), len(columns))


def tuned(features, labels, folds=3):
    """Gives the whole forest, those of the inner folds, and each label's inner fold. A block is ten rows."""
    frame = pd.DataFrame({"label": labels, "block": np.arange(len(labels)) // 10})
    fold = split_blocks(frame["block"].unique(), SplitSettings(), folds)[0]
    stored = SimpleNamespace(of=lambda rows, columns=slice(None): features[rows.index][:, columns])
    whole, *inner = map(QuantileForest, Tuning(frame, stored, fold, STANDARD_LEVELS, 0).forests())
    return whole, inner, fold.inner_of(frame["block"].to_numpy())


@pytest.fixture(scope="module")
def blended(tmp_path_factory, site):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CANOPY_BENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setattr("canopy_bench.report.figures.draw_figures", lambda *_: {})
        patch.setattr("canopy_bench.methods.blend.RIDGE_WEIGHTS", [0.1, 0.2])  # This site alone would give it none.
        return canopy_bench.run(site, "blend", out=tmp_path_factory.mktemp("blend"), shift=False, epochs=6, quiet=True)


@given(st.integers(0, 19), st.integers(0, 22), st.integers(0, 99))
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_when_features_are_summed_then_they_are_the_means_and_sds_of_the_data_in_each_square(row, col, seed):
    random = np.random.default_rng(seed)
    image = np.where(random.random((2, 3, 20, 23)) < 0.3, np.nan, random.normal(3000, 50, (2, 3, 20, 23))).astype("f4")
    found = Features((3, 7)).at(HeldScene.of_array(image, 2, 10), np.array([row]), np.array([col]))
    expected = [image[..., row, col]]
    for reach in (1, 3):
        square = image[..., max(row - reach, 0) : row + reach + 1, max(col - reach, 0) : col + reach + 1].astype("f8")
        expected += [np.nanmean(square, axis=(2, 3)), np.nanstd(square, axis=(2, 3))]
    np.testing.assert_allclose(found[0], np.ravel(expected), rtol=1e-5, atol=0.01)


def test_when_pixels_are_fine_then_the_squares_still_span_a_crown():
    assert (square_sides(30), square_sides(1), square_sides(0.1)[-1]) == ((3, 7, 15), (3, 7, 15), 127)


def test_when_labels_follow_a_known_law_then_the_forest_covers_and_scores_as_another_library_does():
    random = np.random.default_rng(0)
    features = random.random((6000, 4)).astype("f4")
    labels = np.maximum(30 * features[:, 0] - 5 + (1 + 4 * features[:, 1]) * random.normal(size=6000), 0)
    coding, trees = grown(features[:3000], labels[:3000], 100)
    ours = QuantileForest(coding.forest(trees, 5)).quantiles(features[3000:], STANDARD_LEVELS)
    other = ExtraTreesQuantileRegressor(100, min_samples_leaf=5, max_samples_leaf=None, random_state=0)
    theirs = other.fit(features[:3000], labels[:3000]).predict(features[3000:], list(STANDARD_LEVELS)).T
    new, tall = labels[3000:], features[3000:, 0] > 0.5
    assert np.mean(((ours[1] <= new) & (new <= ours[9]))[tall]) == pytest.approx(0.8, abs=0.04)
    assert (ours[:6, features[3000:, 0] < 0.03] == 0).all()
    scores = [mean_pinball(new, quantiles, STANDARD_LEVELS).mean() for quantiles in (ours, theirs)]
    assert scores[0] == pytest.approx(scores[1], rel=0.02)


@given(st.integers(0, 99), st.sampled_from([1e-3, 1, 3000]))
def test_when_rows_walk_the_stored_arrays_then_they_end_where_scikit_learn_puts_them(seed, scale):
    random = np.random.default_rng(seed)
    # Neighbouring float32 values, between which a float64 threshold has to be rounded the right way.
    features = np.float32(scale) + np.spacing(np.float32(scale)) * random.integers(0, 9, (60, 3)).astype("f4")
    features[random.random(features.shape) < 0.05] = np.nan
    coding, trees = grown(features, random.random(60), 12, seed)
    leaves = QuantileForest(coding.forest(trees, 5)).leaves(features)
    sizes = np.concatenate([np.where(tree.left_child < 0, tree.size, 0) for tree in trees])
    assert (np.bincount(leaves.ravel(), minlength=len(sizes)) == sizes).all()


@given(st.integers(0, 99), st.sampled_from([5, 10, 40, 500]))
def test_when_a_tree_is_cut_then_a_row_gets_the_labels_of_its_last_ancestor_with_enough(seed, leaf_labels):
    random = np.random.default_rng(seed)
    features, labels = random.random((200, 2)).astype("f4"), random.permutation(200) * 1.0
    coding, (tree,) = grown(features, labels, 1, seed)
    node, enough = 0, np.arange(200)
    while tree.left_child[node] >= 0:
        goes_right = features[:, tree.feature[node]] > tree.threshold[node]
        with_first = enough[goes_right[enough] == goes_right[0]]
        if len(with_first) < leaf_labels:
            break
        node, enough = (tree.right_child if goes_right[0] else tree.left_child)[node], with_first
    forest = QuantileForest(coding.forest([tree], leaf_labels))
    held = set(forest.quantiles(features[:1], np.linspace(0.005, 0.995, 100))[:, 0])
    assert held <= set(labels[enough])
    assert len(held) == min(len(enough), 16)


@pytest.mark.parametrize("folds", [1, 3])
def test_when_one_predictor_is_noisy_then_leaves_grow_until_the_forest_nearly_matches_the_truth(folds):
    random = np.random.default_rng(0)
    features = random.random((9000, 1)).astype("f4")
    labels = 2 * features[:, 0] + random.normal(size=9000)
    forest, _, _ = tuned(features[:6000], labels[:6000], folds)
    truth = 2 * features[6000:, 0] + norm.ppf(STANDARD_LEVELS)[:, None]
    found = forest.quantiles(features[6000:], STANDARD_LEVELS)
    ours, best = (mean_pinball(labels[6000:], each, STANDARD_LEVELS).mean() for each in (found, truth))
    assert forest.arrays["leaf_labels"] >= 40
    assert ours < 1.015 * best


@pytest.mark.parametrize("tree_labels", [20_000, 300])
def test_when_labels_are_noise_then_the_whole_forest_knows_every_inner_fold_and_each_other_all_but_its_own(
    monkeypatch, tree_labels
):
    monkeypatch.setattr("canopy_bench.methods.forest.tuning.TREE_LABELS", tree_labels)
    monkeypatch.setattr("canopy_bench.methods.forest.growing.TREE_LABELS", tree_labels)
    monkeypatch.setattr("canopy_bench.methods.forest.tuning._first_good", lambda _: 0)
    monkeypatch.setattr("canopy_bench.methods.forest.trees.TREES", 30)
    random = np.random.default_rng(0)
    features, labels = random.random((1350, 300)).astype("f4"), random.random(1350)
    whole, inner, inner_fold = tuned(features, labels)
    for left_out, forest in enumerate([*inner, whole]):
        medians = forest.quantiles(features, [0.5])[0]
        for part in range(-1, 3):
            is_known = np.corrcoef(medians[inner_fold == part], labels[inner_fold == part])[0, 1] > 0.2
            assert is_known == (part not in (-1, left_out))


def test_when_most_features_are_noise_then_the_forest_finds_the_one_that_is_not(monkeypatch):
    monkeypatch.setattr("canopy_bench.methods.forest.trees.TREES", 10)
    features = np.random.default_rng(0).random((1700, 600)).astype("f4")
    forest, _, _ = tuned(features[:1500], 30 * features[:1500, 555])
    assert np.abs(forest.quantiles(features[1500:], [0.5])[0] - 30 * features[1500:, 555]).mean() < 1.5


def test_when_a_blend_is_asked_for_then_it_is_the_weighted_mean_of_its_parts_and_pays_for_both(blended):
    assert {"blend", "blend+conformal", "forest", "forest+conformal", "quantile", "climatology"} <= set(blended)
    model = blended["blend"].record["model"]
    (weight,), (ridge_weight,) = model["head_weights"], model["ridge_weights"]
    head, forest, blend = (blended[name].predictions()[QUANTILES] for name in ("quantile", "forest", "blend"))
    moved = (blend - weight * head - (1 - weight) * forest)[blend.min(axis=1) > 0].to_numpy()
    assert ridge_weight > 0
    assert np.ptp(moved, axis=1).max() < 1e-4 < moved.std()
    wis = blended.table()["wis"]
    assert wis["blend"] < weight * wis["quantile"] + (1 - weight) * wis["forest"] < 0.6 * wis["climatology"]
    costs = {name: blended[name].record["cost"] for name in ("quantile", "forest", "blend")}
    assert costs["blend"]["params"] > costs["quantile"]["params"] + costs["forest"]["params"]
    assert costs["blend"]["inference_ms"] > costs["quantile"]["inference_ms"] > 0 < costs["forest"]["inference_ms"]


def test_when_the_backbone_is_a_plugin_file_then_a_blend_is_stored(bench, quick):
    Path("mine.py").write_text("from canopy_bench.backbones.local_unet import LocalUNet\nclass Mine(LocalUNet): ...")
    task = write_site(Path("site"), 96, tracks=False)
    results = canopy_bench.run(task, "blend", backbone="./mine.py:Mine", folds=1, epochs=1, head_epochs=1, out="out")
    assert (results["blend+Mine"].folder / "model.safetensors").is_file()


def test_when_ground_is_bare_then_a_blend_says_0_and_other_test_labels_change_none_of_its_predictions(bench, quick):
    height = landscape(96)[0]

    def blend(name, added):
        def change(frame):
            is_bare = height[frame["pixel_row"], frame["pixel_col"]] < 12
            return frame.assign(height=np.where(is_bare, 0, frame["height"].abs()) + added(frame))

        task = write_site(Path(name), 96, "[bins]\npixel_row = [5]\npixel_col = [5]", tracks=False, labels=change)
        options = {"folds": 2, "epochs": 1, "head_epochs": 1, "jobs": 1}
        return task, canopy_bench.run(task, "blend", out=f"{name}/out", **options)["blend"].predictions()

    path, first = blend("first", lambda _: 0)
    assert (first.loc[first["label"] == 0, "quantile_0.5"] == 0).mean() > 0.8
    assert (np.diff(first[QUANTILES]) >= 0).all()
    task = load_task(str(path), 2)
    tested = pd.MultiIndex.from_frame(task.sample(task.folds[0], Role.TEST)[["row", "col"]])
    _, second = blend("second", lambda frame: 5 * frame.set_index(["pixel_row", "pixel_col"]).index.isin(tested))
    assert first[QUANTILES][: len(tested)].equals(second[QUANTILES][: len(tested)])
    assert not first[QUANTILES].equals(second[QUANTILES])


@pytest.mark.parametrize(("name", "tolerance"), [("forest", 1e-4), ("climatology", 1e-4), ("blend", 0.5)])
def test_when_a_method_is_stored_then_its_map_gives_the_predictions_of_its_run(bench, site, blended, name, tolerance):
    assert bench("predict", blended[name].folder, "--task", site, "--raw", "--out", "map.tif").status == 0
    task = load_task(str(site))
    tested = task.sample(task.folds[0], Role.TEST)
    with rasterio.open("map.tif") as raster:
        mapped = raster.read()[:11, tested["row"], tested["col"]]
    assert np.abs(mapped.T - blended[name].predictions()[QUANTILES].to_numpy()).mean() < tolerance


def test_when_a_stored_tree_is_damaged_then_it_is_refused_and_never_walked(bench, site, quick):
    canopy_bench.run(site, "forest", out="out")
    arrays = safetensors.numpy.load_file("out/forest/model.safetensors")
    arrays["fold0.right_child"][0] = 10**9
    safetensors.numpy.save_file(arrays, "out/forest/model.safetensors")
    assert bench("predict", "out/forest", "--task", site, "--raw", "--out", "map.tif").refused("damaged")


@pytest.mark.parametrize("folds", [1, 3])
def test_when_held_out_labels_change_then_the_forest_does_not(bench, quick, tmp_path, monkeypatch, folds):
    task = load_task(str(write_site(tmp_path / "first", extra="[bins]\npixel_row = [5]\npixel_col = [5]")), folds)
    roles = [Role.TEST] if folds > 1 else [Role.TEST, Role.CALIBRATION]
    held_out = pd.MultiIndex.from_frame(task.sample(task.folds[0], *roles)[["row", "col"]])

    def spoil(frame):
        hidden = pd.MultiIndex.from_frame(frame[["pixel_row", "pixel_col"]]).isin(held_out)
        return frame.assign(height=frame["height"] + 9 * hidden)

    write_site(tmp_path / "second", labels=spoil)
    first = canopy_bench.run("first/task.toml", "forest", folds=folds, out="first/out")["forest"]
    # Nor does it matter whether all labels' features are kept.
    monkeypatch.setattr("canopy_bench.methods.forest.method._KEPT_LABELS", 0)
    monkeypatch.setenv("CANOPY_BENCH_CACHE", str(tmp_path / "other-cache"))
    second = canopy_bench.run("second/task.toml", "forest", folds=folds, out="second/out", jobs=1)["forest"]
    tested = task.count(task.folds[0], Role.TEST)
    assert first.predictions()[QUANTILES][:tested].equals(second.predictions()[QUANTILES][:tested])
    assert first.metrics["mae"].value < second.metrics["mae"].value


def test_when_trees_are_taller_in_hollows_then_the_forest_learns_it_from_the_dem_and_maps_only_with_one(bench, quick):
    elevation = landscape(160, seed=3)[0].astype("f4")

    def taller_in_hollows(frame):
        return frame.assign(height=frame["height"] / 2 + 25 - 0.7 * elevation[frame["pixel_row"], frame["pixel_col"]])

    task = write_site(Path("site"), labels=taller_in_hollows)
    write_raster(Path("site/dem.tif"), elevation)
    Path("site/flat.toml").write_text(task.read_text().replace('dem = "dem.tif"', ""))
    forest, blind = (
        canopy_bench.run(path, "forest", out=Path(path).stem)["forest"] for path in (task, "site/flat.toml")
    )
    assert forest.metrics["wis"].value < 0.7 * blind.metrics["wis"].value
    assert bench("predict", forest.folder, "--task", "site/flat.toml", "--out", "map.tif").refused("no DEM", "`dem`")
    image, loaded = landscape(160)[1][:, None], load_task(str(task))
    with pytest.raises(canopy_bench.InputError, match="`elevation`"):
        forest.predict(image)
    tested = loaded.sample(loaded.folds[0], Role.TEST)
    predicted = forest.predict(image, elevation=elevation, raw=True)[:, tested["row"], tested["col"]]
    assert np.abs(predicted.T - forest.predictions()[QUANTILES].to_numpy()).mean() < 0.05


def test_when_the_forest_was_not_asked_for_then_no_limit_judges_it_and_it_replaces_nothing(bench, site, quick):
    results = canopy_bench.run(site, "point", shift=False, out="out")
    assert {"forest", "forest+conformal"} < set(results)
    worst = results.table()["mae"].filter(like="point").min()
    assert results["forest"].metrics["mae"].value < worst
    assert bench("check", "out", "--at-least", f"mae={worst}").status == 0
    assert bench("check", "out", "--at-least", f"mae={worst}", "--only", "forest").status == 1
    mine = canopy_bench.score(gaussian_table(), name="forest", out="mine")
    assert "forest" not in canopy_bench.run(site, "point", shift=False, out="mine", overwrite=True)
    assert canopy_bench.load(Path("mine/forest")).metrics == mine.metrics
