"""Estimates and maps that once looked right and were not: of other imagery, and of stands that err as wholes."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
import shapely
from rasterio.features import rasterize
from scipy import ndimage

import canopy_bench
from tests.bench.io.raster_fixtures import centres, write_raster
from tests.bench.mapping.test_estimate import train
from tests.evaluators.stand_fields import smooth
from tests.stands import on_grid, write_polygons

STAND = np.s_[40:70, 40:70]


def imagery(height, random, noise=0.004):
    return np.stack([0.1 + height * k + random.normal(0, noise, height.shape) for k in (0.004, 0.006, 0.01)]).astype(
        "f4"
    )


def write_task(folder, image, labels, name="task"):
    folder.mkdir(exist_ok=True)
    write_raster(folder / f"{image[0]}.tif", image[1])
    text = f'[imagery]\nrasters = ["{image[0]}.tif"]\n'
    (folder / f"{name}.toml").write_text(text + (f'[labels]\npath = "{labels}"\n' if labels else ""))


def write_plots(path, height, count, random):
    rows, cols = np.unravel_index(random.choice(height.size, count, replace=False), height.shape)
    lon, lat = centres(rows, cols)
    pd.DataFrame({"lon": lon, "lat": lat, "label": height[rows, cols]}).to_csv(path, index=False)


def write_plain_site(folder, random):
    height = 20 + 5 * smooth(random, 128, 4)
    write_task(folder, ("image", imagery(height, random)), "labels.csv")
    write_plots(folder / "labels.csv", height, 3000, random)
    stands = on_grid([shapely.box(10, 10, 40, 30), shapely.box(60, 70, 100, 110)])
    truth = [height[10:30, 10:40].mean(), height[70:110, 60:100].mean()]
    write_polygons(folder / "stands.gpkg", stands, attributes={"truth": truth})


def write_felled(folder, random):
    """One stand of 28 m is felled to 1 m after the lidar was flown."""
    height, unseen = (17 + 9 * smooth(random, 128, 5)).clip(0.5, 45), 1.5 * smooth(random, 128, 4)
    height[STAND] = 28 + 2 * smooth(random, 30, 2)
    image = imagery(height + unseen, random)
    write_task(folder, ("before", image), "lidar.tif")
    image[:, *STAND] = imagery(1 + unseen[STAND], random)
    write_task(folder, ("after", image), None, "after")
    write_raster(
        folder / "lidar.tif", (height + random.normal(0, 0.5, (1, 128, 128))).clip(0.1).astype("f4"), nodata=np.nan
    )
    write_polygons(folder / "stand.gpkg", on_grid([shapely.box(40, 40, 70, 70)]))


def write_stands_that_err_alike(folder, random):
    """Each stand has an error of SD 1.5 m that the imagery does not show. Only the west has labels."""
    frame, seeds = shapely.box(0, 0, 384, 384), shapely.multipoints(random.uniform(0, 384, (300, 2)))
    cells = shapely.intersection(shapely.get_parts(shapely.voronoi_polygons(seeds, extend_to=frame)), frame)
    number, seen = rasterize(zip(cells, range(300), strict=True), (384, 384)), 20 + 4 * smooth(random, 384, 4)
    truth = seen + random.normal(0, 1.5, 300)[number] + random.normal(0, 1, number.shape)
    write_task(folder, ("image", imagery(seen, random, 0.002)), "west.csv")
    write_plots(folder / "west.csv", truth[:, :192], 2000, random)
    attributes = {"truth": ndimage.mean(truth, number, range(300)), "east": shapely.bounds(cells)[:, 0] > 222}
    write_polygons(folder / "stands.gpkg", on_grid(cells), attributes=attributes)


@pytest.fixture(scope="module")
def fault_cases(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("cases"), np.random.default_rng(0)
    write_plain_site(root / "site", random)
    write_felled(root / "felled", random)
    write_stands_that_err_alike(root / "stands-err-alike", random)
    return root


@pytest.fixture(scope="module")
def forest_of(fault_cases, tmp_path_factory):
    trained = {}

    def of(name, folds=2):
        if (name, folds) not in trained:
            trained[name, folds] = train(fault_cases / name / "task.toml", tmp_path_factory.mktemp("run"), folds=folds)
        return trained[name, folds]

    return of


def changed(source, change, keys=""):
    """Writes a task of one raster, which is `source` after `change`."""
    with rasterio.open(source) as raster:
        write_raster(Path("changed.tif"), change(raster.read()))
    Path("changed.toml").write_text(f'[imagery]\nrasters = ["changed.tif"]\n{keys}')
    return "changed.toml"


def boxes(*corners):
    return write_polygons(Path("boxes.gpkg"), on_grid([shapely.box(*each) for each in corners]))


def mapped_mean(result, task):
    with rasterio.open(result.map(task, "map.tif", overwrite=True)[0]) as raster:
        return raster.read(raster.descriptions.index("mean") + 1)


def held(rows):
    return (rows["low"] <= rows["truth"]) & (rows["truth"] <= rows["high"])


def test_when_a_stand_was_felled_after_the_lidar_then_the_lidar_does_not_correct_it(case, forest_of):
    case("felled")
    forest = forest_of("felled")
    (before,), (after,) = (forest.estimate(task, "stand.gpkg").itertuples() for task in ("task.toml", "after.toml"))
    with rasterio.open("lidar.tif") as lidar:
        assert before.mean == pytest.approx(lidar.read(1)[STAND].mean(), abs=0.05)
    assert (before.labels_are, before.note) == ("exact", "")
    assert after.mean == pytest.approx(mapped_mean(forest, "after.toml")[STAND].mean(), abs=1e-3)
    assert after.low < 1 < after.high < 8
    assert after.estimator == "map"
    assert "other imagery" in after.note


def test_when_four_pixels_changed_then_only_the_polygons_on_them_lose_their_labels(case, forest_of):
    case("felled")

    def gap(bands):
        bands[:, 50:52, 50:52] -= 0.005
        return bands

    areas = boxes((40, 40, 70, 70), (80, 80, 100, 100), (0, 0, 128, 128))
    before, after = (forest_of("felled").estimate(task, areas) for task in ("task.toml", changed("before.tif", gap)))
    assert before["estimator"].tolist() == ["composite", "composite", "model-assisted"]
    assert after["estimator"].tolist() == ["map", "composite", "map"]
    assert after["mean"][1] == pytest.approx(before["mean"][1], abs=1e-4)
    assert np.isnan(after["low"][2])
    assert "labels of its own imagery" in after["note"][2]


def test_when_the_same_pixels_are_of_another_year_then_the_labels_do_not_correct_them(case, tmp_path):
    case("site")
    Path("task.toml").write_text(Path("task.toml").read_text().replace("[imagery]", "[imagery]\nyear = 2019"))
    forest = train("task.toml", tmp_path / "run", folds=2)
    for year, corrects in ((2019, True), (2024, False)):
        rows = forest.estimate(changed("image.tif", np.asarray, f"year = {year}"), "stands.gpkg")
        assert ((rows["estimator"] != "map") == corrects).all()


@pytest.mark.parametrize("folds", [2, None])
def test_when_stands_err_as_wholes_then_intervals_hold_near_labels_and_far_from_them(case, forest_of, folds):
    """One site has too few stands to tell 0.98 from 0.95, so the width is judged by the law of its errors."""
    case("stands-err-alike")
    rows = forest_of("stands-err-alike", folds).estimate("task.toml", "stands.gpkg")
    assert rows["low"].notna().all()
    assert held(rows).groupby(rows["east"]).mean().min() >= 0.9
    # One split tests only some 40 stands, and a site's standard errors are then off by a fifth.
    assert rows["se"][rows["east"]].mean() == pytest.approx(1.5, rel=0.25 if folds else 0.4)


def test_when_no_stand_of_the_file_holds_a_label_then_each_is_still_taken_to_err_as_a_whole(case, forest_of):
    case("stands-err-alike")
    meta, table = pyogrio.read_arrow("stands.gpkg", where="east")
    shapes = shapely.from_wkb(table["geom"])
    areas = write_polygons(Path("east.gpkg"), shapes, meta["crs"], attributes={"truth": table["truth"]})
    rows = forest_of("stands-err-alike").estimate("task.toml", areas)
    assert held(rows).mean() >= 0.9
    assert rows["se"].mean() == pytest.approx(1.5, rel=0.2)


def test_when_labels_lie_in_half_of_a_site_then_only_that_half_gets_an_interval(case, forest_of):
    case("stands-err-alike")
    areas = boxes((0, 0, 384, 384), (0, 0, 190, 384))
    whole, west = forest_of("stands-err-alike").estimate("task.toml", areas).itertuples()
    assert np.isnan([whole.low, whole.high, whole.se]).all()
    assert "clustered" in whole.note
    assert (west.estimator, west.note) == ("model-assisted", "")
    assert 0 < west.se < 0.1


@pytest.mark.parametrize("change", [lambda bands: bands + np.float32(0.1), lambda bands: bands[::-1]])
def test_when_most_of_the_imagery_is_unfamiliar_then_it_asks(bench, fault_cases, forest_of, change):
    """One change adds an offset, and the other puts the bands in another order."""
    forest, task = forest_of("site"), changed(fault_cases / "site" / "image.tif", change)
    areas = shutil.copy(fault_cases / "site" / "stands.gpkg", ".")
    mapping = ("predict", forest.folder, "--task", task, "--out", "map.tif")
    estimating = ("estimate", forest.folder, "--task", task, "--areas", areas, "--out", "out.csv")
    for command in (mapping, estimating):
        assert bench(*command).refused("changed.tif", "band 1 is about", "--allow-unfamiliar")
    with rasterio.open("changed.tif") as raster:
        image = raster.read()[:, None]
    for call in (
        lambda: forest.map(task, "map.tif"),
        lambda: forest.estimate(task, areas),
        lambda: forest.predict(image),
    ):
        with pytest.raises(canopy_bench.InputError, match="allow_unfamiliar"):
            call()
    assert not [path for path in Path().iterdir() if "map" in path.name or "out" in path.name]
    assert forest.predict(image, allow_unfamiliar=True).shape[1:] == (128, 128)
    assert bench(*mapping, "--allow-unfamiliar").status == bench(*estimating, "--allow-unfamiliar").status == 0
    rows = pd.read_csv("out.csv")
    assert rows[["low", "high", "se"]].isna().all(axis=None)
    assert rows["note"].str.contains("unlike the training's").all()


@pytest.mark.parametrize("columns", [22, 8, 4, 1])
def test_when_part_of_one_stand_is_unfamiliar_then_its_interval_alone_widens_or_is_withheld(case, forest_of, columns):
    case("site")

    def haze(bands):
        bands[:, 10:30, 10 : 10 + columns] += 0.1
        return bands

    hazy, clear = forest_of("site").estimate(changed("image.tif", haze), "stands.gpkg").itertuples()
    if columns > 15:
        assert np.isnan(hazy.low)
        assert "unlike the training's" in hazy.note
    else:
        assert hazy.low < hazy.truth < hazy.high < hazy.low + 2.5 * columns
    assert clear.mean == pytest.approx(clear.truth, abs=0.05)
    assert clear.low < clear.mean < clear.high
