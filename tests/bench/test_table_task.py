import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import rasterio
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Transformer
from scipy.stats import norm

import canopy_bench
from canopy_bench.backbones import InputShape
from canopy_bench.backbones.mlp import RowMLP
from canopy_bench.io.imagery.features import Feature
from canopy_bench.io.tables import frame_table
from canopy_bench.results.record import Cost
from canopy_bench.tasks import Role, load_task
from canopy_bench.tasks.footprint import Footprint
from canopy_evaluators.levels import STANDARD_LEVELS, column_of
from tests.bench.io.raster_fixtures import write_raster
from tests.conftest import call_bench

UTM = "EPSG:32632"
QUANTILES = list(map(column_of, STANDARD_LEVELS))


def plots(rows=3000, seed=0, west=500_000, extent=20_000):
    """Heights follow the logarithm of a skewed predictor, a category, and whether a predictor is missing."""
    random = np.random.default_rng(seed)
    logarithm, cover, has_gap = random.normal(size=rows), random.uniform(0, 100, rows), random.random(rows) < 0.2
    soil = random.choice(["clay", "sand", "=peat"], rows)
    truth, sd = 20 + 3 * logarithm + 6 * (soil == "clay") - 8 * has_gap, 0.5 + cover / 50
    skewed = np.where(random.random(rows) < 0.002, 1e9, np.exp(3 * logarithm))
    x, y = random.uniform(0, extent, (2, rows)).round(1) + np.array([[west], [5_500_000]])
    columns = {"x": x, "y": y, "Skewed": skewed.astype("f4"), "cover": np.where(has_gap, np.nan, cover.round(1))}
    return pd.DataFrame(columns | {"soil": soil, "truth": truth, "sd": sd, "height": random.normal(truth, sd).round(2)})


def write_task(folder, frame, features=("skewed", "cover", "soil"), keys=f'crs = "{UTM}"', name="plots", **csv):
    frame.to_csv(Path(folder, f"{name}.csv"), index=False, **csv)
    path = Path(folder, f"{name}.toml")
    path.write_text(
        f'[labels]\npath = "{name}.csv"\nheight = "height"\nfeatures = {json.dumps(list(features))}\n{keys}'
    )
    return path


def run_quickly(folder, task, *options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CANOPY_BENCH_CACHE", str(folder / "cache"))
        patch.setattr("canopy_bench.report.figures.draw_figures", lambda *_: {})
        patch.setattr("canopy_bench.methods.neural.cost.profiler.Profiler.cost", lambda *_: Cost())
        patch.setattr("canopy_bench.methods.forest.method._patch_cost", lambda *_: Cost())
        patch.setattr("canopy_bench.methods.forest.trees.TREES", 20)
        return call_bench("run", "--task", task, "--out", folder / "results", "--json", *options).records


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The folder of a run on the plots, and its records."""
    folder = tmp_path_factory.mktemp("table")
    return folder, run_quickly(folder, write_task(folder, plots()), "--head", "blend", "--folds", 1)


def pinball(frame, quantiles):
    errors = frame["height"].to_numpy()[:, None] - np.asarray(quantiles)
    return np.maximum(STANDARD_LEVELS * errors, (np.array(STANDARD_LEVELS) - 1) * errors).mean()


def test_when_a_table_is_gated_then_it_passes_its_baseline_and_narrower_intervals_fail(bench, tmp_path):
    run_quickly(tmp_path, write_task(tmp_path, plots(1000)), "--head", "forest", "--folds", 3)
    results = tmp_path / "results"
    assert bench("baseline", results, "--only", "forest+conformal", "--out", "baseline").status == 0
    assert bench("check", results, "--baseline", "baseline").status == 0
    table = pq.read_table(results / "forest+conformal" / "predictions.parquet")
    for name in QUANTILES:
        halfway = (table[name].to_numpy() + table["quantile_0.5"].to_numpy()) / 2
        table = table.set_column(table.schema.get_field_index(name), name, [halfway])
    pq.write_table(table, "narrow.parquet")
    assert bench("score", "narrow.parquet", "--name", "forest+conformal", "--out", "narrow").status == 0
    assert bench("check", "narrow", "--baseline", "baseline").status == 1


def test_when_a_table_is_run_then_each_method_gets_a_row_with_no_border(run):
    _, records = run
    assert set(records) >= {"quantile", "quantile+conformal", "forest", "blend+conformal", "climatology"}
    for record in records.values():
        assert record["task"]["kind"] == "table"
        assert "border" not in record["bins"]


def test_when_predictors_are_skewed_missing_or_text_then_the_network_nears_the_true_quantiles(run):
    new = plots(seed=1)
    predicted = canopy_bench.load(run[0] / "results/quantile").predict(new, raw=True)
    true = norm.ppf(STANDARD_LEVELS, new[["truth"]], new[["sd"]])
    assert pinball(new, predicted[QUANTILES]) < 1.15 * pinball(new, true)
    # Only the spread follows the cover.
    widths = predicted["width_0.8"]
    assert widths[new["cover"] > 80].median() > 2 * widths[new["cover"] < 20].median()


@pytest.mark.parametrize("name", ["quantile", "blend"])
def test_when_rows_are_shuffled_or_alone_then_no_prediction_changes(run, name):
    model, new = canopy_bench.load(run[0] / "results" / name), plots(1500, seed=2)
    predicted = model.predict(new)
    pd.testing.assert_frame_equal(predicted[new.columns], new)
    pd.testing.assert_frame_equal(model.predict(new.sample(frac=1, random_state=0)).sort_index(), predicted, rtol=1e-5)
    pd.testing.assert_frame_equal(model.predict(new[7:8]), predicted[7:8], rtol=1e-5)


def test_when_the_task_itself_is_predicted_then_its_test_rows_get_what_was_scored(run, bench):
    folder, _ = run
    assert bench("predict", folder / "results/blend", "--task", folder / "plots.toml", "--out", "a.parquet").status == 0
    predicted, scored = (
        pd.read_parquet("a.parquet"),
        pd.read_parquet(folder / "results/blend+conformal/predictions.parquet"),
    )
    x, y = Transformer.from_crs(4326, UTM, always_xy=True).transform(scored["lon"], scored["lat"])
    at_labels = predicted.set_index(["x", "y"]).loc[list(zip(x.round(1), y.round(1), strict=True))]
    np.testing.assert_allclose(at_labels[QUANTILES], scored[QUANTILES], atol=0.02)


def test_when_a_csv_is_predicted_then_its_rows_and_columns_stay_and_text_stays_text(run, bench):
    Path("new.csv").write_text(
        "Plot;SOIL;cover;skewed;mean;shot\n007;Clay ;50,5;1;-2,5;23330000300212345678\n"
        "008;=peat;-9999;1;NA;1\n009;loam;50;1;3;2\n010;clay;50;;4;3\n"
    )
    predict = ("predict", run[0] / "results/quantile", "--task", "new.csv", "--out")
    assert bench(*predict, "out.csv").status == bench(*predict, "out.csv").status == 0
    out = pd.read_csv("out.csv", dtype={"Plot": str, "shot": str})
    assert list(out)[:6] == ["Plot", "SOIL", "cover", "skewed", "mean", "shot"]
    assert out["Plot"].tolist() == ["007", "008", "009", "010"]
    assert (out["SOIL"][1], out["mean"][0], out["shot"][0]) == ("'=peat", -2.5, "23330000300212345678")
    np.testing.assert_allclose(out["predicted_mean"][:2], [26, 12], atol=1)
    assert 19 < out["predicted_mean"][2] < 27
    assert out["unfamiliar"].tolist() == [0, 0, 1, 1]
    assert bench(*predict, "out.csv", "--raw").refused("--overwrite")
    assert bench(*predict, "new.csv", "--overwrite").refused("is the table to predict")


def test_when_a_table_lacks_a_predictor_or_has_another_unit_then_it_is_refused(run):
    model, new = canopy_bench.load(run[0] / "results/forest"), plots(100, seed=3)
    with pytest.raises(canopy_bench.InputError, match="lacks the predictor 'soil'"):
        model.predict(new.drop(columns="soil"))
    for factor in (100, 0.01):
        with pytest.raises(canopy_bench.InputError, match=r"'cover' is about .* Check its unit"):
            model.predict(new.assign(cover=new["cover"] * factor))
    assert model.predict(new.assign(cover=new["cover"] * 100), allow_unfamiliar=True)["unfamiliar"].mean() > 0.7


def test_when_a_skewed_percentage_is_given_as_a_fraction_then_it_is_refused(tmp_path):
    frame = plots(400)
    frame["cover"] = frame["cover"] ** 3 / 10_000  # Its median is 12%.
    run_quickly(tmp_path, write_task(tmp_path, frame), "--head", "forest")
    with pytest.raises(canopy_bench.InputError, match=r"'cover' is about .* Check its unit"):
        canopy_bench.load(tmp_path / "results/forest").predict(frame.assign(cover=frame["cover"] / 100))


@pytest.mark.parametrize(("name", "value"), [("soil", "loam"), ("Skewed", np.nan)])
def test_when_most_rows_are_unfamiliar_then_predicting_stops_and_names_the_predictor(run, name, value):
    model, new = canopy_bench.load(run[0] / "results/forest"), plots(100, seed=3)
    new.loc[:40, name] = value
    assert model.predict(new)["unfamiliar"][:41].all()
    new.loc[:60, name] = value
    with pytest.raises(canopy_bench.InputError, match=f"unlike the rows of training.*'{name.lower()}' differs most"):
        model.predict(new)
    assert model.predict(new, allow_unfamiliar=True)["unfamiliar"][:61].all()


def test_when_a_file_to_predict_is_of_another_kind_then_the_message_says_so(run, bench):
    Path("new.geojson").write_text('{"type": "FeatureCollection", "features": []}')
    predict = ("predict", run[0] / "results/forest", "--task")
    assert bench(*predict, "new.geojson", "--out", "a.csv").refused("is JSON", "CSV")
    assert bench(*predict, run[0] / "plots.csv", "--out", "a.tif").refused("is a table", "F.csv")


def test_when_a_raster_has_the_predictors_in_any_order_then_its_map_equals_its_table(bench, tmp_path):
    run_quickly(tmp_path, write_task(".", plots(600), ("skewed", "cover")), "--epochs", 1, "--head-epochs", 1)
    pixels = plots(35 * 50, seed=4)
    # Training had gaps in `cover` but none in `skewed`. Embeddings are as negative as a reflectance with two offsets.
    pixels.loc[0, "cover"], pixels.loc[:9, "Skewed"], pixels["embedding"] = np.nan, np.nan, -pixels["sd"] / 30
    bands = pixels[["cover", "embedding", "Skewed", "embedding"]].to_numpy("f4").T.reshape(4, 35, 50)
    write_raster(Path("image.tif"), bands, nodata=np.nan, descriptions=("COVER", "other", "skewed", "further"))
    for name in ("quantile", "forest"):
        assert bench("predict", f"results/{name}", "--task", "image.tif", "--out", f"{name}.tif").status == 0
        with rasterio.open(f"{name}.tif") as raster:
            mapped = raster.read(list(range(1, 12)), masked=True).filled(np.nan).reshape(11, -1).T
        assert np.isnan(mapped[:10]).all()
        expected = canopy_bench.load(f"results/{name}").predict(pixels)[QUANTILES]
        np.testing.assert_allclose(mapped[10:], expected[10:], atol=1e-3)
    write_raster(Path("other.tif"), bands[:2], nodata=np.nan, descriptions=("cover", "other"))
    assert bench("predict", "results/forest", "--task", "other.tif", "--out", "a.tif").refused("no bands", "'skewed'")
    bands[2] = np.nan
    write_raster(Path("cloud.tif"), bands[:3], nodata=np.nan, descriptions=("cover", "other", "skewed"))
    assert bench("predict", "results/forest", "--task", "cloud.tif", "--out", "a.tif").refused("no data", "'skewed'")


def test_when_training_never_met_a_category_then_it_counts_as_none():
    network, rows = RowMLP(InputShape(3, 1, 1, 1)), torch.eye(3)[:, :, None, None, None]
    network(rows[:2])
    known, _, unmet = network.eval()(rows)
    assert torch.equal(unmet, network(0 * rows)[2])
    assert not torch.equal(known, unmet)


def test_when_a_result_is_transferred_then_it_keeps_its_own_scaling_and_leaves_out_its_training_blocks(
    run, bench, quick
):
    source = run[0] / "results/quantile"
    far = plots(1500, seed=5, west=600_000).query("Skewed > 1 and soil != 'clay'")
    task = write_task(".", far, ("soil", "sd", "cover", "skewed"))
    bench("transfer", source, "--task", task, "--out", "far", "--json").records  # noqa: B018
    scored = pd.read_parquet("far/quantile+conformal/predictions.parquet")
    expected = canopy_bench.load(source).predict(far)["quantile_0.5"]
    np.testing.assert_allclose(np.sort(scored["quantile_0.5"]), np.sort(expected), atol=1e-3)
    home = bench("transfer", source, "--task", run[0] / "plots.toml", "--out", "home", "--json").records["quantile"]
    assert home["labels"]["scored"] == run[1]["quantile"]["labels"]["scored"]


def test_when_a_transfer_has_new_gaps_or_another_unit_then_they_are_marked_or_confirmed(run, bench, quick):
    far, transfer = plots(600, seed=5, west=600_000), ("transfer", run[0] / "results/forest", "--task")
    far.loc[:99, "Skewed"] = np.nan
    assert bench(*transfer, write_task(".", far), "--out", "gaps").status == 0
    scored = pd.read_parquet("gaps/forest/predictions.parquet")
    assert 100 <= (scored["familiarity"] == "unfamiliar").sum() < 120
    bare = write_task(".", far.assign(cover=far["cover"] / 100), name="bare")
    assert bench(*transfer, bare, "--out", "bare").refused("Check its unit", "--allow-unfamiliar")
    assert bench(*transfer, bare, "--out", "bare", "--allow-unfamiliar").status == 0


def test_when_only_one_side_of_a_transfer_has_a_crs_then_it_is_refused(run, bench, tmp_path):
    plain = write_task(tmp_path, plots()[:400], keys="")
    assert bench("transfer", run[0] / "results/forest", "--task", plain).refused("Only one", "`crs`")
    run_quickly(tmp_path, plain, "--head", "forest")
    assert bench("transfer", tmp_path / "results/forest", "--task", run[0] / "plots.toml").refused("train again")


def test_when_a_split_is_predicted_elsewhere_then_it_is_scored_on_the_same_task(run, bench):
    task = run[0] / "plots.toml"
    rows = canopy_bench.split(task, folds=1, features=True)
    assert sorted(rows["feature_cover"].dropna()) == pytest.approx(sorted(plots()["cover"].dropna()))
    mean = 20 + np.log(rows["feature_skewed"]).clip(upper=9) + 6 * (rows["feature_soil"] == "clay")
    rows[["label_id"]].assign(mean=mean - 8 * rows["feature_cover"].isna(), sd=1.6).to_csv("own.csv", index=False)
    own = bench("score", "own.csv", "--task", task, "--folds", 1, "--json").records["own"]
    assert own["task"]["fingerprint"] == run[1]["forest"]["task"]["fingerprint"]
    assert own["metrics"]["mae"]["value"] < 1.4


@pytest.mark.parametrize("extent", [300, 18_000, 500_000])
@pytest.mark.parametrize("keys", [f'crs = "{UTM}"', "", 'lon = "x"\nlat = "y"'])
def test_when_a_table_has_any_extent_then_its_blocks_suit_it_and_are_its_footprint(tmp_path, extent, keys):
    frame = plots(700, extent=extent)
    task = load_task(str(write_task(tmp_path, pd.concat([frame, frame.assign(height=frame["height"] + 1)]), keys=keys)))
    labels, fold = task.labels.frame(), task.folds[0]
    assert 64 <= labels["block"].nunique() <= 4 * 64
    assert extent / 17 < task.block_m < extent / 6
    assert labels.groupby(["east_m", "north_m"])["block"].nunique().max() == 1
    held = Footprint.read(Footprint.of(task, fold, Role.TRAIN).text(), "").holds(task, labels)
    np.testing.assert_array_equal(held, fold.roles_of(labels["block"].to_numpy()) == Role.TRAIN)


def test_when_a_table_is_saved_in_other_ways_then_the_task_is_the_same(tmp_path):
    frame, features = plots(400).assign(wet=lambda rows: rows["sd"] > 1.5), ("skewed", "cover", "soil", "wet")
    lon, lat = Transformer.from_crs(UTM, 4326, always_xy=True).transform(frame["x"], frame["y"])
    points = [
        json.dumps({"geodesic": False, "type": "Point", "coordinates": [*at]}) for at in zip(lon, lat, strict=True)
    ]
    exported = frame.drop(columns=["x", "y"]).assign(**{"system:index": range(400), ".geo": points})
    untidy = frame.assign(soil=frame["soil"].str.upper(), cover=frame["cover"].fillna(-9999), wet=frame["wet"] * 1)
    tasks = [
        write_task(tmp_path, frame, features, name="clean"),
        write_task(tmp_path, exported, features, "", "exported", na_rep="NA"),
        write_task(tmp_path, untidy[::-1].rename(columns=str.upper), features, name="untidy", sep=";", decimal=","),
    ]
    clean, *others = (load_task(str(path)) for path in tasks)
    for other in others:
        assert (other.fingerprint, other.layout) == (clean.fingerprint, clean.layout)
        np.testing.assert_array_equal(other.patches.read(0), clean.patches.read(0))
    assert load_task(str(write_task(tmp_path, frame, ["cover"]))).fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    ("name", "values", "words"),
    [
        ("height", None, "is the label itself"),
        ("rh", lambda frame: frame["height"], "copy of the label"),
        ("number", lambda frame: frame.index + 5, "is an id"),
        ("plot_id", lambda frame: frame.index // 2 * 97, "is an id"),
        ("cn", lambda frame: 345933415489998 + frame.index // 9, "is an id"),
        ("system:index", lambda frame: frame.index.map("{}_0".format), "too many different texts"),
        ("slope", lambda frame: frame["sd"].astype(str).mask(frame.index == 250, "n.d."), "'n.d.' (line 252"),
        ("share", lambda frame: frame.index.map("{}%".format), "'0%'"),
        ("blank", lambda _: -9999, "has no values"),
        ("covers", None, "Did you mean 'cover'"),
    ],
)
def test_when_a_feature_cannot_be_learnt_from_then_it_is_refused(bench, name, values, words):
    frame = plots(300)
    task = write_task(".", frame.assign(**{name: values}) if values else frame, ["cover", name])
    assert bench("split", "--task", task, "--out", "split.csv").refused(words)


def test_when_a_table_is_given_what_needs_pixels_then_it_is_refused(bench):
    task = write_task(".", plots(300))
    assert "Features: 3 (skewed, cover, soil)" in bench("run", "--task", task, "--dry-run").out
    assert bench("run", "--task", task, "--backbone", "local").refused("rows have none")
    assert bench("run", "--task", write_task(".", plots(300), keys="[split]\npatch = 32")).refused("no pixels")
    leaking = write_task(".", plots(300), ["sd"], 'sd = "sd"')
    assert bench("run", "--task", leaking).refused("label's own SD")
    degrees = plots(300).assign(x=np.linspace(9, 10, 300), y=50)
    assert bench("run", "--task", write_task(".", degrees, keys="")).refused("may be degrees")


@given(st.lists(st.floats(-900, 900, width=32), min_size=1, max_size=60))
def test_when_numbers_are_scaled_then_their_order_stays(values):
    (batch,) = frame_table(pd.DataFrame({"a": sorted(values)})).batches(["a"])
    (scaled,) = Feature.of("a", batch["a"]).encoded(batch["a"])
    assert np.isfinite(scaled).all()
    assert (np.diff(scaled) >= 0).all()


def test_when_a_fill_lies_between_other_values_then_it_is_a_value():
    (batch,) = frame_table(pd.DataFrame({"db": [-1800, -999, -400, -9999]})).batches(["db"])
    np.testing.assert_array_equal(Feature.of("db", batch["db"]).numbers(batch["db"]), [-1800, -999, -400, np.nan])


def test_when_a_table_is_prepared_then_its_folder_holds_the_labels_and_their_predictors(bench):
    folder = Path(json.loads(bench("prepare", "--task", write_task(".", plots(300)), "--json").out)["folder"])
    assert len(pd.read_parquet(folder / "labels")) == len(pd.read_parquet(folder / "predictors.parquet")) == 300
