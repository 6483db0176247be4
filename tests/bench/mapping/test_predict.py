from pathlib import Path

import numpy as np
import pytest
import rasterio
from filelock import FileLock

from canopy_bench.io.imagery.scene import Window
from canopy_bench.methods.neural.tiling import Tiling
from canopy_bench.results import load_result
from canopy_bench.tasks import Role, load_scenes, load_task
from canopy_bench.workflows.mapping import mapper
from tests.bench.io.raster_fixtures import north_up, write_raster
from tests.sites import landscape, seam_ratio, values

BANDS = landscape(160)[1]


def imagery(bands=BANDS, **profile):
    write_raster(Path("new.tif"), bands, nodata=np.nan, **profile)
    Path("new.toml").write_text('[imagery]\nrasters = ["new.tif"]')
    return "new.toml"


def read(path):
    with rasterio.open(path) as raster:
        return raster.read()


def test_when_a_map_is_written_then_it_is_a_described_cog_on_the_imagerys_grid(bench, trained):
    holed = BANDS[:, :150, :131].copy()
    holed[:, 20:70, 30:90] = np.nan
    assert bench("predict", trained[0] / "quantile", "--task", imagery(holed), "--out", "map.tif").status == 0
    with rasterio.open("map.tif") as found, rasterio.open("new.tif") as source:
        assert (found.crs, found.transform, found.shape) == (source.crs, source.transform, source.shape)
        assert found.descriptions[10:] == ("quantile_0.95", "width_0.8", "mean", "unfamiliar")
        assert found.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert found.units == ("m",) * 13 + (None,)
        assert np.isnan(found.nodata)
    bands = read("map.tif")
    assert (np.isnan(bands) == np.isnan(holed[0])).all()
    assert not (np.diff(bands[:11], axis=0) < 0).any()
    np.testing.assert_allclose(bands[11], bands[9] - bands[1], atol=1e-4)
    assert sorted(path.name for path in Path().iterdir()) == ["map.png", "map.tif", "new.tif", "new.toml"]


@pytest.mark.parametrize(("options", "name"), [((), "quantile+shift+conformal"), (("--raw",), "quantile+shift")])
def test_when_a_map_is_scored_then_it_agrees_with_the_run_and_has_no_seams(bench, site, trained, options, name):
    bench("predict", trained[0] / "quantile+shift", "--task", site, "--out", "map.tif", *options)
    found = values(bench("score", "--map", "map.tif", "--task", site, "--json").records["map"])
    of_run = values(load_result(trained[0] / name).record.to_json())
    # Tiles of 16 pixels are mostly edge, so blending gains more here than at real sizes.
    assert found["mae"] == pytest.approx(of_run["mae"], rel=0.1)
    assert found["mpiw_0.8"] == pytest.approx(of_run["mpiw_0.8"], rel=0.05)
    assert seam_ratio(read("map.tif")[5], 8) < 1.1


def test_when_a_map_would_be_tested_on_labels_that_it_learnt_from_then_that_shows(bench, site, trained):
    bench("predict", trained[0] / "point", "--task", site, "--out", "map.tif")
    assert bench("score", "--map", "map.tif", "--task", site, "--folds", 2).refused("learnt from")
    on_file = ("score", "--map", "map.tif", "--height", "height", "--json", "--labels")
    counts, task = bench(*on_file, site.parent / "labels.csv").records["map"]["labels"], load_task(str(site))
    tested = task.count(task.folds[0], Role.TEST)
    assert (counts["scored"], counts["dropped"]) == (tested, {"on_training_ground": len(task.labels) - tested})
    task.sample(task.folds[0], Role.TRAIN).rename(columns={"label": "height"})[["lon", "lat", "height"]].to_csv("t.csv")
    assert bench(*on_file, "t.csv").refused("all these labels", "bench transfer")


def test_when_a_model_sees_each_pixel_alone_then_blending_gives_its_output_back(bench):
    tiling, window = Tiling(load_scenes(imagery())[0], 32), Window(7, 100, 150, 60)
    blended = tiling.blend(window, lambda tiles: 2 * tiles[:, :, 0], 3)
    np.testing.assert_allclose(blended, 2 * BANDS[:, 7:157, 100:], rtol=1e-6)


def test_when_interrupted_then_it_resumes_and_redoes_only_windows_that_are_missing_or_stale(
    bench, trained, monkeypatch
):
    options = ("predict", trained[0] / "point", "--task", "new.toml", "--out")
    changed = BANDS.copy()
    changed[:, :8, :8] += 0.1
    imagery(changed)
    bench(*options, "whole.tif")
    monkeypatch.setattr(mapper, "WINDOW", 80)
    imagery()
    with monkeypatch.context() as patch:
        patch.setattr(mapper.Mapper, "assemble", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        assert bench(*options, "map.tif").status == 130
    assert not Path("map.tif").exists()
    imagery(changed)
    Path(".map.tif.canopy-bench/part-80-80.npz").write_bytes(b"PK damaged")
    assert "2 of 4 windows" in bench(*options, "map.tif").err
    np.testing.assert_allclose(read("map.tif"), read("whole.tif"), atol=1e-3)


@pytest.mark.parametrize(
    ("profile", "words"),
    [
        ({"bands": BANDS[:2]}, "2 band(s)"),
        ({"descriptions": ("green", "red", "blue")}, "Band 1 of the imagery is 'green'"),
        ({"bands": BANDS * 10_000}, "scale and offset"),
        ({"bands": BANDS / 10_000}, "scale and offset"),
        ({"transform": north_up(30.0)}, "pixels of 30 m"),
    ],
)
def test_when_the_imagery_is_not_like_the_trainings_then_it_is_refused(bench, trained, profile, words):
    assert bench("predict", trained[0] / "quantile", "--task", imagery(**profile), "--out", "map.tif").refused(words)


def test_when_the_imagery_has_other_dates_then_it_is_refused(bench, trained):
    Path(imagery()).write_text('[imagery]\nseries = ["new.tif", ""]')
    assert bench("predict", trained[0] / "quantile", "--task", "new.toml", "--out", "map.tif").refused("2 date(s)")


def test_when_the_output_is_another_file_or_in_use_then_it_is_left_alone(bench, trained):
    options = ("predict", trained[0] / "quantile", "--task", imagery(BANDS[:, :20, :20]), "--out")
    assert bench(*options, "new.tif").refused("--overwrite")
    assert [bench(*options, "map.tif").status for _ in range(2)] == [0, 0]
    assert bench(*options, "map.tif", "--raw").refused("--overwrite")
    imagery(BANDS[:, 20:40, :20])
    assert bench(*options, "map.tif").refused("--overwrite")
    with FileLock(".map.tif.canopy-bench/lock"):
        assert bench(*options, "map.tif").refused("Another process")


def test_when_a_scene_has_a_mask_then_the_map_is_blank_outside_it_and_the_same_inside(bench, trained, monkeypatch):
    monkeypatch.setattr(mapper, "WINDOW", 24)
    options = ("predict", trained[0] / "quantile", "--task", imagery(BANDS[:, :48, :48]), "--out")
    bench(*options, "whole.tif")
    inside = np.zeros((48, 48), bool)
    inside[5:40, 3:20] = True
    write_raster(Path("mask.tif"), inside[None].astype(np.uint8))
    Path("new.toml").write_text('[imagery]\nrasters = ["new.tif"]\nmask = "mask.tif"')
    assert bench(*options, "whole.tif").refused("--overwrite")
    assert bench(*options, "map.tif").status == 0
    np.testing.assert_array_equal(read("map.tif"), np.where(inside, read("whole.tif"), np.nan))


def test_when_a_raster_changes_while_it_is_mapped_then_no_map_is_written(bench, trained, monkeypatch):
    predict = mapper.Mapper.predict

    def predict_and_change(self, window):
        reused = predict(self, window)
        imagery(BANDS[:, :40, :40] + 0.01)
        return reused

    monkeypatch.setattr(mapper, "WINDOW", 20)
    monkeypatch.setattr(mapper.Mapper, "predict", predict_and_change)
    ran = bench("predict", trained[0] / "quantile", "--task", imagery(BANDS[:, :40, :40]), "--out", "map.tif")
    assert ran.refused("new.tif changed")
    assert not Path("map.tif").exists()


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_when_chips_have_no_crs_then_each_has_a_map_of_its_name_and_a_few_have_pictures(bench, trained):
    chips = {f"plot{number}": BANDS[:, 16 * number : 16 * number + 16, :16] for number in range(5)}
    chips["water"] = BANDS[:, :16, :16] / 10 + 3
    for name, bands in chips.items():
        with rasterio.open(f"{name}_image.tif", "w", "GTiff", 16, 16, 3, dtype="float32") as raster:
            raster.write(bands)
    Path("chips.toml").write_text('[imagery]\npixel_m = 10\nrasters = ["{chip}_image.tif"]')
    for _ in range(2):
        assert bench("predict", trained[0] / "quantile", "--task", "chips.toml", "--out", "maps/h.tif").status == 0
    assert sorted(path.stem for path in Path("maps").glob("*.tif")) == [f"h-{name}" for name in chips]
    assert len(list(Path("maps").glob("*.png"))) == 3
    assert np.corrcoef(read("maps/h-plot3.tif")[5].ravel(), chips["plot3"][0].ravel())[0, 1] > 0.7
    assert read("maps/h-water.tif")[13].all()


def test_when_scenes_are_tables_then_their_maps_are_numbered(bench, trained):
    Path(imagery(BANDS[:, :16, :16])).write_text('[[imagery]]\nrasters = ["new.tif"]\n' * 2)
    assert bench("predict", trained[0] / "quantile", "--task", "new.toml", "--out", "map.tif").status == 0
    assert sorted(map(str, Path().glob("map*"))) == ["map-1.png", "map-1.tif", "map-2.png", "map-2.tif"]
