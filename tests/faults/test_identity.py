"""Labels, training footprints, pixel sizes and folds are known by what they are, and not by how they are listed."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import canopy_bench
from canopy_bench.tasks.label_ids import LabelIds
from tests.bench.io.raster_fixtures import write_raster
from tests.sites import landscape, write_site

STORED = Path(__file__).parents[1] / "stored"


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
        write_raster(folder / f"{name}_height.tif", np.float32(height), crs=None)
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
