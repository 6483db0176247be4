import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
import shapely

import canopy_bench
from canopy_bench.results.record import Cost
from canopy_bench.workflows.mapping.stored import StoredModel
from tests.bench.io.raster_fixtures import NORTH, WEST, north_up, write_raster
from tests.evaluators.stand_fields import smooth
from tests.sites import landscape, write_site
from tests.stands import on_grid, square_means, squares, write_polygons

STORED = Path(__file__).parents[2] / "stored" / "format-1"
HEIGHT, BANDS = landscape(160)
STANDS = on_grid(
    [shapely.box(10, 10, 30, 40), shapely.Point(80, 80).buffer(25).difference(shapely.box(70, 70, 85, 85))]
)
NUMBERS = ["mean", "low", "high", "area_ha", "mapped_ha", "above_ha", "above_low_ha", "above_high_ha", "nodata_share"]


def train(task, out, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CANOPY_BENCH_CACHE", str(out / "cache"))
        patch.setattr("canopy_bench.report.figures.draw_figures", lambda *_: {})
        patch.setattr("canopy_bench.methods.forest.method._patch_cost", lambda *_: Cost())
        patch.setattr("canopy_bench.methods.forest.trees.TREES", 10)
        return canopy_bench.run(task, "forest", out=out, quiet=True, **options)["forest"]


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    return write_site(tmp_path_factory.mktemp("site"), extra='[target]\nunit = "Mg/ha"\nbins = [10, 20]\n', dem=False)


@pytest.fixture(scope="module")
def forest(tmp_path_factory, task):
    return train(task, tmp_path_factory.mktemp("run"), folds=2)


@pytest.fixture
def stands(tmp_path):
    return write_polygons(tmp_path / "stands.gpkg", STANDS, attributes={"name": ["north", "ring"]})


@pytest.fixture
def estimate(bench, forest, task, stands):
    def call(*options, areas=stands, task=task, out="out.csv"):
        return bench("estimate", forest.folder, "--task", task, "--areas", areas, "--out", out, *options)

    return call


def imagery(folder, *scenes, **options):
    """A task file with a scene for each (bands, first column, further keys)."""
    tables = []
    for number, (bands, col, keys) in enumerate(scenes):
        placed = {"transform": north_up(west=WEST + 10 * col), "nodata": np.nan} | options
        write_raster(folder / f"{number}.tif", bands, descriptions=("red", "green", "blue"), **placed)
        tables.append(f'[[imagery]]\nrasters = ["{number}.tif"]\n{keys}\n')
    (folder / "imagery.toml").write_text("".join(tables))
    return folder / "imagery.toml"


def test_when_labels_are_noisy_then_stands_hold_the_true_height_and_follow_the_map(forest, task, tmp_path):
    rows = forest.estimate(task, write_polygons(tmp_path / "a.gpkg", on_grid(squares(160, 160, 10))), threshold=20)
    truth = square_means(HEIGHT, 10)
    assert ((rows["low"] <= truth) & (truth <= rows["high"])).mean() >= 0.9
    # One label's own 95% is 5 either way.
    assert (rows["high"] - rows["mean"]).mean() < 1
    assert rows["above_ha"].sum() == pytest.approx((HEIGHT > 20).sum() / 100, rel=0.05)
    with rasterio.open(forest.map(task, tmp_path / "map.tif")[0]) as raster:
        mean, unfamiliar = (raster.read(raster.descriptions.index(name) + 1) for name in ("mean", "unfamiliar"))
    assert np.abs(rows["mean"] - square_means(mean, 10)).mean() < 0.5
    np.testing.assert_allclose(rows["unfamiliar_share"], square_means(unfamiliar, 10), atol=1e-5)
    for total, of_mean in (("total", "mean"), ("total_low", "low"), ("total_high", "high")):
        np.testing.assert_allclose(rows[total], rows[of_mean] * 1.00064, rtol=1e-4)


def test_when_exact_labels_lie_in_a_stand_then_they_count_but_not_on_other_imagery(tmp_path):
    unseen = 3 * smooth(np.random.default_rng(5), 160, 4)
    truth = HEIGHT + 10 + unseen
    task = write_site(
        tmp_path / "site",
        dem=False,
        tracks=False,
        labels=lambda frame: frame.assign(height=truth[frame["pixel_row"], frame["pixel_col"]]).sample(
            1200, random_state=0
        ),
    )
    areas = write_polygons(tmp_path / "a.gpkg", on_grid(squares(160, 160, 10)))
    forest = train(task, tmp_path / "run", folds=2)
    rows, truth = forest.estimate(task, areas), square_means(truth, 10)
    assert 0.9 <= ((rows["low"] <= truth) & (truth <= rows["high"])).mean() <= 0.99
    assert np.std(rows["mean"] - truth) < 0.5 * np.std(square_means(unseen, 10))
    later = forest.estimate(imagery(tmp_path, (BANDS[:, ::-1], 0, "")), areas)
    assert (later["high"] - later["low"]).mean() > 2 * (rows["high"] - rows["low"]).mean()


def test_when_nothing_says_whether_labels_are_noisy_then_means_allow_for_both_and_a_threshold_asks(
    bench, stands, tmp_path
):
    task = write_site(
        tmp_path / "site", tracks=False, labels=lambda frame: frame.sample(900, random_state=0), dem=False
    )
    silent, text = train(task, tmp_path / "run", folds=2), task.read_text()
    command = ("estimate", silent.folder, "--task", task, "--areas", stands, "--out", "out.csv", "--overwrite")
    assert "noisy = true" in bench(*command).err
    either = pd.read_csv("out.csv")
    assert set(either["labels_are"]) == {"exact or noisy"}
    assert bench(*command, "--threshold", 20).refused("task.toml", "noisy = true", "noisy = false")
    for key, word in (("false", "exact"), ("true", "noisy")):
        task.write_text(text.replace("[labels]", f"[labels]\nnoisy = {key}"))
        assert bench(*command, "--threshold", 20).status == 0
        rows = pd.read_csv("out.csv")
        assert set(rows["labels_are"]) == {word}
        assert (rows["se"] <= 1.001 * either["se"]).all()
    told = train(task, tmp_path / "told", folds=2)
    assert told.estimate(imagery(tmp_path, (BANDS, 0, "")), stands, threshold=20)["labels_are"][0] == "noisy"
    task.write_text(text.replace("[labels]", "[labels]\nnoisy = false"))
    with pytest.raises(canopy_bench.InputError, match="says the opposite"):
        told.estimate(task, stands)
    assert told.estimate(task, stands, noisy_labels=False)["labels_are"][0] == "exact"


def test_when_a_level_is_given_then_intervals_follow_it_and_the_standard_error_stays(estimate, forest, task, stands):
    usual, half = forest.estimate(task, stands), forest.estimate(task, stands, level=0.5)
    assert (half["unit"][0], half["level"][0], usual["level"][0]) == ("Mg/ha", 0.5, 0.95)
    assert half["se"].tolist() == usual["se"].tolist()
    assert ((half["high"] - half["mean"]) / half["se"]).between(0.674, 0.82).all()
    assert ((usual["high"] - usual["mean"]) / usual["se"]).between(1.959, 4.31).all()
    assert estimate("--level", 95).refused("--level", "such as 0.9")


def test_when_the_command_writes_then_csv_geopackage_and_the_call_agree(estimate, forest, task, stands, tmp_path):
    in_degrees = write_polygons(tmp_path / "a.geojson", STANDS, to="EPSG:4326", attributes={"name": ["north", "ring"]})
    assert "2 with an interval" in estimate("--threshold", 20).out
    assert estimate("--threshold", 20, out="new/out.gpkg", areas=in_degrees).status == 0
    called = canopy_bench.estimate(forest.folder, task, stands, threshold=20)
    meta, table = pyogrio.read_arrow("new/out.gpkg")
    assert meta["crs"] == "EPSG:4326"
    assert shapely.get_num_interior_rings(shapely.from_wkb(table["geom"])).tolist() == [0, 1]
    for rows in (pd.read_csv("out.csv"), table.to_pandas()):
        assert rows["name"].tolist() == ["north", "ring"]
        np.testing.assert_allclose(rows[NUMBERS], called[NUMBERS], rtol=1e-3)


def test_when_some_polygons_are_unusable_then_each_is_named_and_the_others_are_estimated(estimate, tmp_path):
    holed = BANDS.copy()
    holed[:, 100:] = np.nan
    shapes = {
        "bow tie": shapely.Polygon([(0, 0), (10, 10), (10, 0), (0, 10)]),
        "good": shapely.box(10, 10, 30, 40),
        "beside": shapely.box(160, 0, 170, 10),
        "nothing": None,
        "road": shapely.LineString([(0, 0), (9, 9)]),
        "lake": shapely.box(0, 110, 10, 120),
        "shore": shapely.box(0, 92.5, 10, 102.5),
        "edge": shapely.box(150, 0, 170, 10),
    }
    areas = write_polygons(tmp_path / "a.gpkg", on_grid(list(shapes.values())), attributes={"name": list(shapes)})
    ran = estimate("--threshold", 20, "--quiet", areas=areas, task=imagery(tmp_path, (holed, 0, "")))
    rows = pd.read_csv("out.csv", index_col="name")
    problems = {"bow tie": "Self-intersection", "beside": "off the map", "nothing": "no geometry"}
    problems |= {"road": "LineString", "lake": "nodata"}
    assert ran.status == 0
    assert list(rows.index) == list(shapes)
    for name, words in problems.items():
        assert any(f"({name})" in line and words in line for line in ran.err.splitlines())
        assert words in rows.loc[name, "note"]
        assert rows.loc[name, ["mean", "low", "high", "total", "above_ha", "above_high_ha"]].isna().all()
    estimated = rows.drop(index=list(problems))
    assert estimated[NUMBERS].notna().all(axis=None)
    assert estimated["nodata_share"].tolist() == [0, 0.25, 0.5]
    np.testing.assert_allclose(estimated["total"], estimated["mean"] * [6, 0.75, 1], rtol=1e-3)


def test_when_attributes_look_like_formulas_or_our_columns_then_they_stay_the_users_text(estimate, tmp_path):
    attributes = {"Mean": ["=1+1", "Ähtäri, 007"], "mean_input": [-3, None], "fid": ["a", "a"], "geom": [1.5, 2.5]}
    areas = write_polygons(tmp_path / "a.geojson", STANDS, attributes=attributes)
    assert estimate(areas=areas).status == estimate(areas=areas, out="out.gpkg").status == 0
    header, first, second = Path("out.csv").read_text(encoding="utf-8").splitlines()
    assert header.startswith("Mean_input_input,mean_input,fid,geom,mean,low,high,")
    assert first.startswith("'=1+1,-3,a,1.5,")
    assert second.startswith('"Ähtäri, 007",,a,2.5,')
    stored = pyogrio.read_arrow("out.gpkg")[1].to_pydict()
    assert [stored[name] for name in ("Mean_input_input", "mean_input", "fid", "geom")] == list(attributes.values())


@pytest.mark.parametrize("out", ["out.csv", "out.gpkg"])
def test_when_out_exists_then_only_overwrite_replaces_it_and_never_the_polygons(estimate, stands, out):
    Path(out).write_text("mine")
    assert estimate(out=out).refused("holds no estimates", "--overwrite")
    assert Path(out).read_text() == "mine"
    assert estimate("--overwrite", out=out).status == estimate(out=out).status == 0
    assert estimate("--threshold", 5, out=out).refused("other estimates")
    assert estimate("--overwrite", out=stands).refused("would replace the polygons")
    assert {path.name for path in Path().iterdir()} == {out, stands.name}


def test_when_scenes_overlap_and_windows_cut_then_the_estimates_are_those_of_one_scene(
    forest, stands, tmp_path, monkeypatch
):
    whole = forest.estimate(imagery(tmp_path, (BANDS, 0, "")), stands, threshold=20)
    monkeypatch.setattr("canopy_bench.workflows.mapping.mapper.WINDOW", 32)
    windows, predict = [], StoredModel.predict
    monkeypatch.setattr(StoredModel, "predict", lambda *given: windows.append(given[1:]) or predict(*given))
    (tmp_path / "two").mkdir()
    tiles = imagery(tmp_path / "two", (BANDS[..., :90], 0, ""), (BANDS[..., 60:], 60, ""))
    np.testing.assert_allclose(forest.estimate(tiles, stands, threshold=20)[NUMBERS], whole[NUMBERS], rtol=0.02)
    folds = 2
    assert folds * len({(scene.name, window.row // 32, window.col // 32) for scene, window in windows}) == len(windows)
    assert sum(window.height * window.width for _, window in windows) < folds * 160**2 / 4


def test_when_two_years_cover_a_polygon_then_one_must_be_chosen(estimate, tmp_path):
    years = imagery(tmp_path, (BANDS, 0, "year = 2019"), (BANDS[:, ::-1], 0, "year = 2022"))
    assert estimate(task=years).refused("2019", "2022", "--year")
    assert estimate("--year", 2020, task=years).refused("2019, 2022")
    assert estimate("--year", 2022, task=years).status == 0
    assert pd.read_csv("out.csv")["mean"][0] == pytest.approx(HEIGHT[::-1][10:40, 10:30].mean(), abs=0.7)


def test_when_the_imagery_is_far_from_every_label_then_the_rows_say_so(forest, tmp_path):
    far = north_up(north=NORTH + 90_000)
    areas = write_polygons(tmp_path / "a.gpkg", on_grid([shapely.box(0, 0, 20, 20)], far))
    assert "within 20 km" in forest.estimate(imagery(tmp_path, (BANDS, 0, ""), transform=far), areas)["note"][0]


def test_when_nothing_can_be_placed_then_it_says_why(estimate, tmp_path):
    elsewhere = write_polygons(tmp_path / "a.gpkg", STANDS, "EPSG:32633")
    assert estimate(areas=elsewhere).refused("off the map", "Polygon 1", "CRS")
    assert estimate(areas="absent.shp").refused("does not exist")
    assert estimate(out="out.xlsx").refused(".csv or .gpkg")
    assert estimate("--threshold", "nan").refused("--threshold")
    write_raster(tmp_path / "chip-a.tif", BANDS, crs=None)
    (tmp_path / "chips.toml").write_text('[imagery]\npixel_m = 10\nrasters = ["chip-{chip}.tif"]')
    assert estimate(task="chips.toml").refused("no CRS")
    assert not Path("out.csv").exists()


def test_when_labels_are_too_few_then_there_is_a_mean_and_no_interval(stands, tmp_path, capsys):
    task = write_site(tmp_path / "site", labels=lambda frame: frame.sample(200, random_state=0))
    rows = train(task, tmp_path / "run").estimate(task, stands, threshold=20)
    assert rows["mean"][0] == pytest.approx(HEIGHT[10:40, 10:30].mean(), abs=2)
    assert rows[["low", "high", "above_low_ha", "above_high_ha"]].isna().all(axis=None)
    assert "total" not in rows
    assert "Too few labels" in rows["note"][0]
    assert "--folds" in capsys.readouterr().err


def test_when_a_result_is_of_format_1_then_it_estimates_all_but_the_unfamiliar_share(tmp_path):
    with rasterio.open(STORED / "image.tif") as raster:
        areas = write_polygons(tmp_path / "a.gpkg", [shapely.box(*raster.bounds)], raster.crs.to_string())
    result = shutil.copytree(STORED / "results" / "quantile+conformal", tmp_path / "quantile+conformal")
    (row,) = canopy_bench.estimate(result, STORED / "task.toml", areas).itertuples()
    assert row.low < pd.read_csv(STORED / "labels.csv")["height"].mean() < row.high < row.low + 4
    assert np.isnan(row.unfamiliar_share)
    (result / "predictions.parquet").unlink()
    with pytest.raises(canopy_bench.InputError, match=r"predictions\.parquet is missing"):
        canopy_bench.estimate(result, STORED / "task.toml", areas)
