"""Scenes of several years, scenes that overlap, and inputs that change during a run."""

import json
import logging
import os
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio

from canopy_bench.core.errors import InputError
from canopy_bench.tasks import load_task
from tests.bench.io.raster_fixtures import WEST, north_up, write_raster
from tests.sites import landscape, write_site

DRY_RUN = ("run", "--task", "task.toml", "--dry-run")
SMALL_BLOCKS = "[split]\nblock = 8\n"


def edit(old, new, name="task.toml"):
    Path(name).write_text(re.sub(old, new, Path(name).read_text()))


def give_years():
    edit(r'name = "(\d+)"', r'name = "\1"\nyear = \1')


def chips_task(rest="", imagery='[imagery]\nrasters = ["image/{chip}.tif"]\n', labels='"lidar/{chip}.tif"'):
    Path("task.toml").write_text(f"{imagery}[labels]\npath = {labels}\n{rest}{SMALL_BLOCKS}")
    return "task.toml"


def write_chip(name, height, bands, column=0, image="image", lidar="lidar", **options):
    place = {"transform": north_up(west=WEST + 10 * column), **options}
    write_raster(Path(image, f"{name}.tif"), bands, **place)
    write_raster(Path(lidar, f"{name}.tif"), height.astype("float32"), **place)


def test_when_scenes_of_two_years_give_no_year_then_it_asks(case, bench):
    case("two-years")
    assert bench(*DRY_RUN).refused("task.toml", "'2019' and '2023'", "3,000 labels", "`year`", "mosaic = true")


def test_when_scenes_give_their_years_then_each_label_meets_its_own(case, bench, quick):
    case("two-years")
    give_years()
    edit(r"\[split\]", "[bins]\nyear = []\n[split]")
    labels = load_task("task.toml").labels.frame()
    assert len(labels) == 3000
    assert (labels["year"].astype(int) == labels["scene"].map({0: 2019, 1: 2023})).all()
    assert labels.groupby([labels["row"] // 16, labels["col"] // 16])["block"].nunique().max() == 1
    ran = bench("run", "--task", "task.toml", "--head", "quantile", "--epochs", 4, "--head-epochs", 4, "--json")
    assert ran.records["quantile"]["metrics"]["mae"]["value"] < 3
    assert "3,000 labels in 256 blocks of 160 m (16 pixels)" in ran.err


def test_when_labels_have_no_year_and_their_scenes_have_two_then_it_asks(case, bench):
    case("two-years")
    give_years()
    pd.read_csv("labels.csv").drop(columns="year").to_csv("labels.csv", index=False)
    assert bench(*DRY_RUN).refused("3,000 labels have no year", "2019, 2023", "`year` under [labels]")
    edit(r"\[labels\]", "[labels]\nyear = 2023")
    assert set(load_task("task.toml").labels.frame()["scene"]) == {1}


def test_when_no_scene_is_of_a_labels_year_then_it_is_dropped_and_counted(case, bench):
    case("two-years")
    give_years()
    edit("year = 2023", "year = 2022")
    about = json.loads(bench(*DRY_RUN, "--json").out)
    assert about["labels"] == {"kept": 1500, "dropped": {"other_year": 1500}}
    edit("year = 2019", "year = 2018")
    assert bench(*DRY_RUN).refused("2019, 2023", "2018, 2022")


def test_when_its_years_scene_is_cloudy_then_a_label_does_not_meet_another_year(case):
    case("two-years")
    give_years()
    with rasterio.open("2023.tif", "r+") as raster:
        raster.nodata = 0
        raster.write(np.zeros((3, 128, 256), "uint16"), window=((0, 128), (0, 256)))
    task = load_task("task.toml")
    assert (task.labels.frame()["scene"] == 0).sum() == 1500
    assert task.dropped["nodata"] == 1500 - (task.labels.frame()["scene"] == 1).sum() > 600


def test_when_two_scenes_of_one_year_differ_then_it_asks_until_they_are_a_mosaic(case, bench):
    case("two-years")
    edit(r'name = "(\d+)"', r'name = "\1"\nyear = 2019')
    assert bench(*DRY_RUN).refused("1,500 labels", "`series`", "mosaic = true")
    edit(r"\A", "mosaic = true\n")
    assert load_task("task.toml").labels.frame()["scene"].tolist() == [0] * 1500


@pytest.mark.parametrize("change", ["one clearing", "bands exchanged", "second input"])
def test_when_overlapping_scenes_are_nearly_alike_then_it_still_asks(bench, tmp_path, change):
    write_site(tmp_path, side=64)
    bands = landscape(64)[1]
    cleared = bands.copy()
    cleared[:, :4, :4] = 0.3
    write_raster(tmp_path / "later.tif", cleared if change == "one clearing" else bands[::-1])
    first = '"dem.tif", ' if change == "second input" else ""
    scenes = "".join(f'[[imagery]]\nrasters = [{first}"{name}.tif"]\n' for name in ("image", "later"))
    edit(r"(?s)\[imagery\].*(?=\[labels\])", scenes)
    assert bench(*DRY_RUN).refused("different pixels")


def test_when_chips_overlap_with_the_same_pixels_then_each_place_counts_once(bench):
    height, bands = landscape(48)
    for name, columns in {"a": slice(0, 30), "b": slice(20, 48), "copy": slice(0, 30)}.items():
        write_chip(name, height[:, columns], bands[..., columns], columns.start)
    task = load_task(chips_task())
    assert (len(task.labels), task.dropped) == (48 * 48, {"duplicate": 48 * (10 + 30)})
    assert task.labels.frame().groupby("block").size().tolist() == [64] * 36


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("located", [True, False])
def test_when_a_chip_has_two_years_then_they_share_their_blocks(bench, located):
    place = {} if located else {"crs": None, "transform": None}
    for year in (2019, 2023):
        for number in range(2):
            height, bands = landscape(24, seed=year + number)
            write_chip(f"c{number}", height, bands, 1000 * number, f"image{year}", f"lidar{year}", **place)
    size = "" if located else "pixel_m = 10\n"
    table = '[[imagery]]\nname = "YEAR"\nyear = YEAR\nrasters = ["imageYEAR/{chip}.tif"]\n' + size
    imagery = table.replace("YEAR", "2019") + table.replace("YEAR", "2023")
    both = load_task(chips_task("", imagery, '"lidar{year}/{chip}.tif"'))
    places = both.labels.frame().groupby([both.labels.frame()["scene"] % 2, "row", "col"])
    assert (len(both.labels), places["block"].nunique().max(), both.labels.frame()["block"].nunique()) == (2304, 1, 18)
    assert places["east_m"].nunique().max() == 1


def test_when_a_chips_labels_are_centred_on_pixel_edges_then_all_take_the_same_side(bench):
    height, bands = landscape(80)
    write_raster(Path("image/plot.tif"), bands, transform=north_up(0.1))
    write_raster(Path("lidar/plot.tif"), height[::10, ::10].astype("float32"), transform=north_up(1.0))
    labels = load_task(chips_task()).labels.frame()
    assert set(labels["row"]) == set(labels["col"]) == set(range(5, 80, 10))


def test_when_two_years_have_other_pixel_sizes_then_each_survey_is_reduced_to_its_own(bench):
    lidar = {}
    for year, side in ((2019, 32), (2023, 16)):
        write_raster(Path(f"{year}.tif"), landscape(side)[1], transform=north_up(320 / side))
        lidar[year] = landscape(64, seed=year)[0].astype("float32")
        write_raster(Path(f"lidar_{year}.tif"), lidar[year], transform=north_up(5))
    imagery = "".join(f'[[imagery]]\nyear = {year}\nrasters = "{year}.tif"\n' for year in lidar)
    labels = load_task(chips_task("", imagery, '"lidar_{year}.tif"')).labels.frame()
    assert labels["scene"].value_counts().to_dict() == {0: 32**2, 1: 16**2}
    later = labels[labels["scene"] == 1]
    means = lidar[2023].reshape(16, 4, 16, 4).mean(axis=(1, 3))
    np.testing.assert_allclose(later["label"], means[later["row"], later["col"]], rtol=1e-5)


def test_when_label_rasters_of_several_years_give_no_year_then_it_asks(bench):
    write_raster(Path("image.tif"), landscape(32)[1])
    for year in (2019, 2021, 2023):
        write_raster(Path(f"lidar_{year}.tif"), landscape(32, seed=year)[0].astype("float32"))
    chips_task("", '[imagery]\nyear = 2021\nrasters = "image.tif"\n', '"lidar_*.tif"')
    assert bench(*DRY_RUN).refused("lidar_2019.tif", "same ground", 'year = "filename"')
    edit(r"\[labels\]", '[labels]\nyear = "filename"')
    task = load_task("task.toml")
    assert (len(task.labels), task.dropped) == (1024, {"other_year": 2048})


def test_when_tiles_of_lidar_overlap_then_each_place_counts_once(bench):
    height, bands = landscape(32)
    write_raster(Path("whole.tif"), bands)
    for name, columns in {"a": slice(0, 20), "b": slice(12, 32)}.items():
        height = height + 0.001  # as another export would round it
        write_chip(name, height[:, columns], bands[..., columns], columns.start)
    task = load_task(chips_task("", '[imagery]\nrasters = "whole.tif"\n', '"lidar/*.tif"'))
    assert (len(task.labels), task.dropped) == (1024, {"duplicate": 32 * 8})


def test_when_labels_lie_outside_the_mask_then_they_are_dropped_and_counted(bench, tmp_path):
    write_site(tmp_path, side=96)
    write_raster(tmp_path / "forest.tif", (np.mgrid[:96, :96][0] >= 32).astype("uint8"))
    edit(r"\[labels\]", 'mask = "forest.tif"\n[labels]')
    task = load_task("task.toml")
    assert (task.dropped, task.labels.frame()["row"].min()) == ({"outside_mask": 16 * 24}, 32)
    assert task.labels.frame()["patch"].nunique() == len(task.patches.corners) == 24


def replace_imagery(folder, side):
    original = (folder / "image.tif").read_bytes()
    write_raster(folder / "new.tif", landscape(side, seed=5)[1], nodata=np.nan, descriptions=("red", "green", "blue"))
    (folder / "image.tif").write_bytes((folder / "new.tif").read_bytes())
    return original


@pytest.mark.parametrize("gib", ["1", "0"])
def test_when_pixels_change_behind_the_same_date_then_the_new_ones_are_never_read(tmp_path, monkeypatch, gib):
    monkeypatch.setenv("CANOPY_BENCH_CACHE_GIB", gib)
    task = load_task(str(write_site(tmp_path, side=64)))
    prepared, status = task.patches.read(3), (tmp_path / "image.tif").stat()
    in_a_loader = pickle.loads(pickle.dumps(task.patches))
    monkeypatch.setattr("canopy_bench.io.rasters.file_pool._open", {})  # A new process has no file open.
    replace_imagery(tmp_path, 64)
    os.utime(tmp_path / "image.tif", ns=(status.st_atime_ns, status.st_mtime_ns))
    if gib == "0":
        with pytest.raises(InputError, match="The imagery of 'scene 1' changed"):
            in_a_loader.read(3)
    else:
        assert (in_a_loader.read(3) == prepared).all()
    assert (load_task(str(tmp_path / "task.toml")).patches.read(3) != prepared).all()


@pytest.mark.parametrize("name", ["image.tif", "dem.tif", "labels.csv"])
def test_when_any_file_changes_after_loading_then_the_task_refuses(tmp_path, name):
    task = load_task(str(write_site(tmp_path, side=64)))
    task.refuse_if_changed()
    with (tmp_path / name).open("ab") as file:
        file.write(b"\n")
    with pytest.raises(InputError, match=f"{name} changed"):
        task.refuse_if_changed()


def test_when_imagery_is_replaced_during_a_run_then_it_fails_and_poisons_nothing(bench, tmp_path, quick, monkeypatch):
    write_site(tmp_path, side=64)
    run = ("run", "--task", "task.toml", "--head", "quantile", "--json", "--out")
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("CANOPY_BENCH_CACHE", str(tmp_path / "other-cache"))
        undisturbed = bench(*run, "first").records["quantile"]["metrics"]
    originals = []

    def replace_once_running(record):
        if "Running on" in record.getMessage():
            originals.append(replace_imagery(tmp_path, 64))
        return True

    with monkeypatch.context() as meanwhile:
        meanwhile.setattr(logging.getLogger("canopy_bench"), "filters", [replace_once_running])
        assert bench(*run, "second").refused("changed while it was in use")
    (tmp_path / "image.tif").write_bytes(originals[0])
    assert bench(*run, "second").records["quantile"]["metrics"] == undisturbed
