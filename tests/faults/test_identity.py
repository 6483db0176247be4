"""Labels, training footprints, pixel sizes and folds are known by what they are, and not by how they are listed."""

import base64
import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
from pyproj import Transformer

import canopy_bench
from canopy_bench.core.errors import InputError
from canopy_bench.tasks import Role, load_task
from canopy_bench.tasks.footprint import MAP_TAG, Footprint
from canopy_bench.tasks.label_ids import LabelIds
from tests.bench.io.raster_fixtures import centres, north_up, write_raster
from tests.sites import landscape, write_site

STORED = Path(__file__).parents[1] / "stored"
LEARNT = (Role.TRAIN, Role.VALIDATION, Role.CALIBRATION)


def mae(ran):
    (record,) = ran.records.values()
    return record["metrics"]["mae"]["value"]


def scored(bench, table, task, *options):
    table.to_csv("model.csv", index=False)
    return bench("score", "model.csv", "--task", task, "--json", "--overwrite", "--resamples", 200, *options)


def changed(task, old, new):
    assert old in task.read_text()
    (path := task.with_name("changed.toml")).write_text(task.read_text().replace(old, new))
    return path


def off_by_one(task, **options):
    rows = canopy_bench.split(task, **options).query("role == 'test'")
    return rows.assign(mean=rows["label"] + 1, sd=1.0)


def test_when_the_patch_changes_then_a_saved_table_still_meets_its_labels(bench):
    task = write_site(Path("site"), side=96)
    table = off_by_one(task, folds=3)[["label_id", "mean", "sd"]]
    assert mae(scored(bench, table, changed(task, "patch = 16", "patch = 32"), "--folds", 3)) == pytest.approx(1)


def test_when_labels_are_shuffled_added_and_moved_then_the_others_keep_their_ids(bench):
    def twice(frame):
        return pd.concat([frame, frame[:50].assign(height=frame["height"][:50] + 3)])

    def more(frame):
        other_track = frame[:20].assign(track=999, height=1.5)
        return pd.concat([twice(frame), frame.assign(lon=frame["lon"] + 1e-4), other_track]).sample(frac=1)

    before = canopy_bench.split(write_site(Path("a"), side=96, labels=twice)).set_index("label_id")
    task = changed(write_site(Path("b"), side=96, labels=more), "block = 16", "block = 8")
    after = canopy_bench.split(task).set_index("label_id")
    assert (before.index.is_unique, after.index.is_unique) == (True, True)
    assert set(before.index.astype(str).str.len()) == {15}
    pd.testing.assert_frame_equal(after.loc[before.index, ["label", "lon", "lat"]], before[["label", "lon", "lat"]])


def test_when_a_plot_is_measured_in_another_year_too_then_the_first_keeps_its_id(bench):
    def years(*years):
        return lambda frame: pd.concat(frame.assign(year=year, height=frame["height"] + year % 2) for year in years)

    before, after = (
        canopy_bench.split(write_site(Path(name), side=96, labels=labels)).set_index("label_id")["label"]
        for name, labels in (("a", years(2020)), ("b", years(2021, 2020)))
    )
    pd.testing.assert_series_equal(after[before.index], before)


def test_when_values_or_last_digits_change_then_ids_do_not():
    random = np.random.default_rng(0)
    labels = pd.DataFrame(random.uniform(-80, 80, (20_000, 3)).round(7), columns=["lon", "lat", "label"])
    labels["track"] = None
    other = labels.assign(lon=np.nextafter(labels["lon"], 99), lat=np.nextafter(labels["lat"], -99), label=0.0)
    assert np.array_equal(LabelIds([labels]).of(labels), LabelIds([other]).of(other))


def test_when_ids_would_collide_then_each_label_gets_its_own_however_they_are_parted(monkeypatch):
    monkeypatch.setattr("canopy_bench.tasks.label_ids._IDS", 64 * 300)
    labels = pd.DataFrame(np.random.default_rng(0).uniform(0, 80, (5000, 3)), columns=["lon", "lat", "label"])
    labels["track"] = None
    whole, backwards = LabelIds([labels]).of(labels), labels[::-1]
    parted = LabelIds([backwards[:1234], backwards[1234:]])
    assert len(set(whole)) == 5000
    assert np.array_equal(np.hstack([parted.of(backwards[:1234]), parted.of(backwards[1234:], 1234)]), whole[::-1])


def write_chips(folder, names, first_seed=0):
    folder.mkdir()
    for seed, name in enumerate(names, first_seed):
        height, bands = landscape(16, seed)
        write_raster(folder / f"{name}_image.tif", bands, crs=None)
        write_raster(folder / f"{name}_height.tif", np.float32(height / 2), crs=None)
    imagery = '[imagery]\npixel_m = 10\nrasters = ["{chip}_image.tif"]\n'
    (folder / "task.toml").write_text(imagery + '[labels]\npath = "{chip}_height.tif"\n[split]\nblock = 16\n')
    return folder / "task.toml"


def test_when_chips_with_no_position_are_renamed_then_their_labels_keep_their_ids(bench):
    before, after = (
        canopy_bench.split(write_chips(Path(names), names)).set_index("label_id")["label"].sort_index()
        for names in ("abcdefgh", "zyxwvuts")
    )
    pd.testing.assert_series_equal(before, after)


def test_when_a_table_has_row_numbers_for_ids_then_only_its_labels_can_confirm_them(bench):
    task = write_site(Path("site"), side=96)
    old = off_by_one(task)[["label", "mean", "sd"]].rename_axis("label_id").reset_index()
    assert mae(scored(bench, old, task)) == pytest.approx(1)
    assert scored(bench, old, changed(task, "patch = 16", "patch = 32")).refused("disagrees", "bench split")
    assert scored(bench, old.drop(columns="label"), task).refused("row numbers", "bench split")
    assert scored(bench, old.assign(label=np.nan), task).refused("row numbers", "bench split")


@pytest.mark.parametrize(
    ("result", "folds"),
    [("format-1/results/quantile+conformal", ()), ("format-2/results/blend+conformal", ("--folds", 2))],
)
def test_when_stored_predictions_join_their_task_then_they_score_as_they_did(bench, result, folds):
    table = shutil.copy(STORED / result / "predictions.parquet", "old.parquet")
    joined = bench("score", table, "--task", STORED / "format-1" / "task.toml", "--json", *folds)
    assert mae(joined) == pytest.approx(mae(bench("score", table, "--json")))


def forest(bench, task, *options):
    ran = bench("run", "--task", task, "--head", "forest", "--out", "r", *options)
    assert ran.status == 0, ran.err
    return Path("r/forest")


def write_two_tiles(cut=50):
    """Sparse shots and lidar over two tiles, the second of which starts within a block."""
    height, bands = landscape(96)
    write_raster(Path("a.tif"), bands[..., :cut])
    west, north = centres(-0.5, cut - 0.5, to="EPSG:32616")
    write_raster(Path("b.tif"), bands[..., cut:], transform=north_up(10, west, north))
    write_raster(Path("lidar.tif"), np.float32(height), nodata=np.nan)
    rows, cols = np.divmod(np.random.default_rng(0).choice(96**2, 400, replace=False), 96)
    lon, lat = centres(rows, cols)
    pd.DataFrame({"lon": lon, "lat": lat, "label": height[rows, cols]}).to_csv("shots.csv", index=False)
    scenes = '[[imagery]]\nrasters = ["a.tif"]\n[[imagery]]\nrasters = ["b.tif"]\n'
    for name, path in (("shots", "shots.csv"), ("lidar", "lidar.tif")):
        Path(f"{name}.toml").write_text(f'{scenes}[labels]\npath = "{path}"\n[split]\nblock = 16\n')


def test_when_shots_lie_on_two_tiles_then_lidar_is_scored_in_exactly_their_test_blocks(bench, quick):
    write_two_tiles()
    source = forest(bench, "shots.toml")
    assert bench("transfer", source, "--task", "lidar.toml", "--out", "t", "--resamples", 200).status == 0
    tested = canopy_bench.split("shots.toml").query("role == 'test'")["block"]
    lidar = canopy_bench.split("lidar.toml")
    scored = canopy_bench.load("t/forest").predictions().dropna(subset="quantile_0.5")
    assert set(scored["label_id"]) == set(lidar["label_id"][lidar["block"].isin(tested)])


def test_when_blocks_are_not_square_in_degrees_and_cross_the_antimeridian_then_they_are_held_whole(bench):
    height, bands = landscape(96)
    grid = {"crs": "EPSG:4326", "transform": north_up(1e-4, 179.996, 62)}
    write_raster(Path("image.tif"), bands, **grid)
    write_raster(Path("lidar.tif"), np.float32(height), nodata=np.nan, **grid)
    write_raster(Path("shots.tif"), np.float32(np.where(bands[2] > 0.53, height, np.nan)), nodata=np.nan, **grid)
    for name in ("shots", "lidar"):
        text = f'[imagery]\nrasters = ["image.tif"]\n[labels]\npath = "{name}.tif"\n[split]\nblock_m = 130\n'
        Path(f"{name}.toml").write_text(text)
    shots, lidar = load_task("shots.toml"), load_task("lidar.toml")
    labels, learnt = lidar.labels.frame(), shots.sample(shots.folds[0], *LEARNT)["block"]
    assert np.array_equal(
        Footprint.of(shots, shots.folds[0], *LEARNT).holds(lidar, labels), labels["block"].isin(learnt)
    )


def test_when_chips_have_no_position_then_they_are_known_by_their_content_and_not_their_names(bench):
    source = load_task(str(write_chips(Path("source"), "abcdefgh")))
    footprint = Footprint.read(Footprint.of(source, source.folds[0], *LEARNT).text(), "weights")
    learnt = set(source.sample(source.folds[0], *LEARNT)["label"])

    def held(path):
        task = load_task(str(path))
        labels = task.labels.frame()
        return set(labels["label"][footprint.holds(task, labels)])

    assert held(write_chips(Path("renamed"), "zyxwvuts")) == learnt
    assert not held(write_chips(Path("others"), "abcdefgh", first_seed=100))
    later = write_chips(Path("later"), "abcdefgh")
    for seed, name in enumerate("abcdefgh", 200):
        write_raster(Path("later", f"{name}_image.tif"), landscape(16, seed)[1], crs=None)
    assert held(later) == learnt


def test_when_small_plots_are_mapped_then_the_tag_refuses_every_split_but_their_own(bench, quick):
    for number in range(12):
        height, bands = (values[..., 20:28, 20:28] for values in landscape(48, number))
        place = north_up(10, 500_030 + 410 * number, 1_500_070)
        write_raster(Path(f"{number}_image.tif"), bands, transform=place)
        write_raster(Path(f"{number}_height.tif"), np.float32(height / 2), transform=place)
    text = '[imagery]\nrasters = ["{chip}_image.tif"]\n[labels]\npath = "{chip}_height.tif"\n[split]\nblock = 32\n'
    Path("plots.toml").write_text(text)
    write_raster(
        Path("wide.tif"),
        landscape(480)[1][:, :8],
        transform=north_up(10, 500_030, 1_500_070),
    )
    Path("wide.toml").write_text('[imagery]\nrasters = ["wide.tif"]')
    ran = bench("predict", forest(bench, "plots.toml"), "--task", "wide.toml", "--out", "map.tif")
    assert ran.status == 0, ran.err
    with rasterio.open("map.tif") as raster:
        polygons = pd.concat(blocks.polygons for blocks in Footprint.read(raster.tags()[MAP_TAG], "a map").parts)
    assert set((polygons[["c", "f"]] % 320).stack()) == {0}
    score = ("score", "--map", "map.tif", "--task", "plots.toml", "--resamples", 200)
    assert bench(*score).status == 0
    assert bench(*score, "--folds", 2).refused("learnt from")


def test_when_format_2_kept_a_box_around_labels_then_its_whole_block_is_held(bench):
    west, north = centres(-0.5, -0.5, to="EPSG:32616")

    def boxes(*edges):
        return {"EPSG:32616": [np.add(edges, [west, north, west, north]).tolist()]}

    part = {"boxes": boxes(170, -30, 330, -10), "others": boxes(400, -90, 410, -80), "years": [0]}
    fields = {"grounds": [part | {"one_block": boxes(0, -160, 160, 0)}], "keys": []}
    text = base64.b64encode(zlib.compress(json.dumps(fields).encode())).decode()
    task = load_task(str(write_site(Path("site"), side=96)))
    labels = task.labels.frame()
    row, col = labels["row"], labels["col"]
    expected = (row < 16) & col.between(16, 31) | row.between(1, 2) & (col == 32)
    assert np.array_equal(Footprint.read(text, "weights").holds(task, labels), expected)
    with pytest.raises(InputError, match="damaged"):
        Footprint.read(Footprint.of(task, task.folds[0], *LEARNT).text()[:200], "weights")


def mapped(bench, source, crs, transform):
    write_raster(Path("new.tif"), landscape(96)[1], crs=crs, transform=transform)
    Path("new.toml").write_text('[imagery]\nrasters = ["new.tif"]')
    return bench("predict", source, "--task", "new.toml", "--out", "map.tif", "--overwrite")


def test_when_a_crs_is_not_in_true_metres_then_pixels_are_compared_on_the_ground(bench, quick):
    source = forest(bench, write_site(Path("site"), side=96, dem=False))
    x, y = Transformer.from_crs(4326, 3857, always_xy=True).transform(25, 60)
    assert mapped(bench, source, "EPSG:2263", north_up(10, 1e6, 2e5)).refused("3.05 m")
    assert mapped(bench, source, "EPSG:2263", north_up(32.8083, 1e6, 2e5)).status == 0
    assert mapped(bench, source, "EPSG:3857", north_up(10, x, y)).refused("5.01 by 5 m")
    assert mapped(bench, source, "EPSG:3857", north_up(20, x, y)).status == 0
    assert mapped(bench, source, "EPSG:4326", north_up(9e-5, 25, 60)).refused("5.02 by 10 m")


@pytest.mark.parametrize("result", ["format-1/results/quantile+conformal", "format-2/results/blend+conformal"])
def test_when_an_older_result_took_feet_for_metres_then_it_is_held_to_its_true_pixel_size(bench, result):
    folder = shutil.copytree(STORED / result, Path("old"))
    record = json.loads((folder / "result.json").read_text())
    record["model"]["input"]["pixel_m"] = 32.8083
    (folder / "result.json").write_text(json.dumps(record))
    assert mapped(bench, folder, "EPSG:32616", north_up(32.8083, 5e5, 15e5)).refused("trained on 10 m")


def test_when_one_fold_maps_then_it_is_the_model_that_the_split_tests_in_that_fold(bench, quick):
    task = write_site(Path("site"), side=96)
    source, tested = forest(bench, task, "--folds", 3), canopy_bench.split(task, folds=3).query("role == 'test'")
    wanted = tested[tested["fold"] == 1].set_index("label_id")
    assert bench("predict", source, "--task", task, "--fold", 1, "--raw", "--out", "map.tif").status == 0
    with rasterio.open("map.tif") as raster:
        median = raster.read(raster.descriptions.index("quantile_0.5") + 1)[wanted["row"], wanted["col"]]
    stored = canopy_bench.load(source).predictions().set_index("label_id").loc[wanted.index]
    np.testing.assert_allclose(median, stored["quantile_0.5"], atol=0.01)
    assert bench("predict", source, "--task", task, "--fold", 3, "--out", "other.tif").refused("counted from 0")

    assert bench("transfer", source, "--task", task, "--fold", 1, "--out", "t", "--resamples", 200).status == 0
    rows = canopy_bench.load("t/forest").predictions().dropna(subset="quantile_0.5")
    assert (set(rows["label_id"]), set(rows["fold"])) == (set(wanted.index), {1})
