"""What can be asked for, from a box to a map, and what is refused."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from rasterio.warp import transform, transform_bounds

import canopy_bench
from canopy_bench.tasks.loading import load_task
from tests.bench.fetching.conftest import files_of
from tests.bench.fetching.services import NAME, PASSWORD, TOKEN, Reply
from tests.bench.io.gedi_files import write_label_raster
from tests.sites import DOCS, code_blocks

WIDER = ("--bbox", 11.992, 47.625, 12.03, 47.655)


def task_of(folder="site"):
    return tomllib.loads(Path(folder, "task.toml").read_text())


def own_labels(path="plots.csv", **columns):
    lon, lat = np.meshgrid(np.linspace(11.995, 12.01, 8), np.linspace(47.636, 47.644, 8))
    pd.DataFrame({"lon": lon.ravel(), "lat": lat.ravel(), "rh98": np.linspace(3, 35, 64), **columns}).to_csv(path)
    return path


def split_of(bench):
    ran = bench("split", "--task", "site/task.toml", "--out", "split.parquet")
    assert ran.status == 0, ran.err
    return pd.read_parquet("split.parquet")


@pytest.mark.slow
def test_when_the_readme_is_followed_then_a_box_becomes_a_map(services, bench, quick, monkeypatch):
    monkeypatch.setattr("canopy_bench.methods.neural.schedule._EPOCH_RANGE", (1, 1))
    block = next(block for block in code_blocks("../README.md", "sh") if "bench fetch" in block)
    commands = [shlex.split(line, comments=True)[1:] for line in block.splitlines() if line.startswith("bench ")]
    fetch, run, predict = commands[:3]
    assert (fetch[0], run[0], predict[0]) == ("fetch", "run", "predict")
    for command in ([*fetch, "--catalog", services.front], run, predict):
        ran = bench(*command)
        assert ran.status == 0, (command, ran.err)
    with rasterio.open(predict[predict.index("--out") + 1]) as raster:
        box = list(map(float, fetch[fetch.index("--bbox") + 1 :][:4]))
        np.testing.assert_allclose(raster.bounds, transform_bounds(4326, raster.crs, *box), atol=10)
        heights = raster.read()
    assert np.isfinite(heights).mean() > 0.9
    assert 10 < np.nanmedian(heights) < 30  # The shots' is 17 m.


def test_when_years_are_added_then_each_is_a_scene_with_its_own_shots_and_only_the_new_is_fetched(
    fetch, services, bench
):
    assert fetch(*WIDER, "--year", 2022).status == 0
    services.reset()
    ran = fetch(*WIDER, "--year", 2021, 2022)
    assert "no VV descending or VH descending" in ran.err
    assert {re.sub("_.*", "", Path(asked.path).name) for asked in services.requests(".tif")} == {
        "dec31-east",
        "up-2021",
    }
    assert [scene["year"] for scene in task_of()["imagery"]] == [2021, 2022]
    counts = split_of(bench).groupby("scene").size().to_numpy()
    good = list(map(int, re.findall(r"(\d+) good shots", ran.err)))
    np.testing.assert_allclose(counts, good, rtol=0.05)
    assert good[1] > 1.5 * good[0] > 100


def test_when_polygons_give_the_place_then_they_mask_the_task(fetch, bench):
    triangle = shapely.Polygon([(11.992, 47.625), (12.03, 47.625), (12.03, 47.655)])
    Path("stand.geojson").write_text(shapely.to_geojson(triangle))
    assert fetch("--areas", "stand.geojson").status == 0
    with rasterio.open("site/mask.tif") as raster:
        corners = transform(4326, raster.crs, *triangle.exterior.xy)
        assert raster.read().sum() * 100 == pytest.approx(shapely.Polygon(np.transpose(corners)).area, rel=0.02)
    labels = split_of(bench)
    assert len(labels) > 100
    assert shapely.contains_xy(triangle.buffer(0.0003), labels["lon"], labels["lat"]).all()


def test_when_biomass_is_asked_for_then_the_task_has_l4a_with_its_errors_as_an_option(fetch):
    assert fetch(*WIDER, "--height", "agbd", "--label-option", "power_beams=true").status == 0
    assert task_of()["target"]["unit"] == "Mg/ha"
    assert task_of()["labels"]["noisy"] is True
    assert not load_task("site/task.toml").has_label_sd
    Path("site/task.toml").write_text(Path("site/task.toml").read_text().replace("# sd =", "sd ="))
    shots = pd.read_parquet("site/2022/gedi_l4a.parquet").query("l4a_quality_flag_rel3 == 1")
    np.testing.assert_allclose(shots["agbd_se"], 5 + shots["agbd"] / 32, rtol=1e-5)
    power = shots[shots["shot_number"] // 10**11 % 100 >= 5]
    labels = load_task("site/task.toml").labels.frame()
    np.testing.assert_allclose(labels["label_sd"], 5 + labels["label"] / 32, rtol=1e-5)
    assert 0.8 * len(power) < len(labels) <= len(power)
    assert np.isin(labels["label"].astype("f4"), power["agbd"]).all()


def test_when_a_label_option_is_nan_or_infinite_then_task_and_manifest_keep_it(fetch, bench):
    options = ("--labels", own_labels(), "--label-option", "nodata=nan", "--label-option", "valid_range=[0, inf]")
    assert fetch(*options, "--without", "dem", "--without", "sentinel-1").status == 0
    assert str([task_of()["labels"][key] for key in ("nodata", "valid_range")]) == "[[nan], [0.0, inf]]"
    assert len(split_of(bench)) == 64
    written = Path("site/task.toml").read_text()
    assert fetch("--manifest", "site/manifest.json", "--labels", "plots.csv").status == 0
    assert Path("site/task.toml").read_text() == written


@pytest.mark.parametrize("kind", ["table", "lidar"])
def test_when_labels_are_given_then_nasa_is_not_asked(fetch, services, bench, monkeypatch, kind):
    monkeypatch.delenv("EARTHDATA_USERNAME")
    if kind == "table":
        plots = pd.read_csv(own_labels())
        x, y = transform(4326, 32632, plots["lon"], plots["lat"])
        pd.DataFrame({"x": x, "y": y, "rh98": plots["rh98"]}).to_csv("my plots.csv", sep=";")
        options, count = ["my plots.csv", "--crs", "EPSG:32632"], 64
    else:
        heights = np.random.default_rng(0).gamma(6, 3, (400, 400)).astype("f4")
        grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(2, 0, 274_600, 0, -2, 5_281_000)}
        options, count = [write_label_raster(Path("chm.tif"), heights, **grid)], 6400
    assert fetch("--labels", *options).status == 0
    assert not services.requests("/cmr/|/login/")
    assert len(split_of(bench)) == count


def test_when_a_colleague_has_the_manifest_then_the_files_are_the_same_with_no_search(fetch, services, undisturbed):
    shutil.copy(undisturbed / "manifest.json", "theirs.json")
    assert fetch("--manifest", "theirs.json", "--out", "copy").status == 0
    assert not services.requests("/search|/cmr/")
    assert files_of(Path("copy")) == files_of(undisturbed)


def test_when_a_manifest_is_damaged_or_sends_the_login_elsewhere_then_it_is_refused(fetch, services, undisturbed):
    text = (undisturbed / "manifest.json").read_text()
    for changed, words in (
        (text[:500], "not a manifest"),
        (text.replace('"baseline": 4.0,', ""), "no baseline"),
        (text.replace(f"{services.front}/protected", f"{services.store}/protected"), "login is not sent"),
    ):
        Path("theirs.json").write_text(changed)
        assert fetch("--manifest", "theirs.json").refused(words)
    assert fetch("--manifest", "theirs.json", "--labels", own_labels()).refused("not the labels")
    assert fetch("--manifest", "theirs.json", "--year", 2021).refused("--year cannot go with --manifest")
    assert services.asked == []


def test_when_the_folder_holds_something_else_then_nothing_of_it_is_lost(fetch, undisturbed):
    shutil.copytree(undisturbed, "site")
    with Path("site/task.toml").open("a") as file:
        file.write("\n[split]\nseed = 4\n")
    before = files_of(Path("site"))
    assert fetch().status == 0
    assert fetch("--height", "rh95").refused("task.toml was changed")
    assert fetch(*WIDER).refused("another place")
    assert files_of(Path("site")) == before
    Path("site/task.toml").unlink()
    assert fetch("--height", "rh95").status == 0
    assert task_of()["labels"]["height"] == "rh95"
    Path("site/manifest.json").unlink()
    assert fetch().refused("no manifest.json")


def test_when_the_size_is_said_then_it_bounds_the_download_and_a_dry_run_writes_nothing(fetch, services):
    said = fetch(*WIDER, "--dry-run").out
    assert not services.requests("/files/|/login/")
    assert not Path("site").exists()
    assert fetch(*WIDER).err.startswith(said)
    megabytes = float(re.search(r"Sentinel-1 (\d+) MB", said)[1])
    assert 0.1 * megabytes < services.sent_bytes("_v[vh]") / 1e6 < megabytes


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--bbox", 12.01, 47.63, 11.99, 47.65), ["West (12.01) is not less"]),
        (("--bbox", 11.99, 47.65, 12.01, 47.63), ["South (47.65) is not less"]),
        (("--bbox", 13.6, -86.3, 13.7, -86.2), ["swapped"]),
        (("--bbox", 47.63, 11.99, 47.65, 12.01, "--without", "labels"), ["12.00 N, 47.64 E", "longitude comes first"]),
        (("--bbox", 274000, 5280000, 275000, 5281000), ["not in degrees"]),
        (("--bbox", "nan", 47, 12, 48), ["not in degrees"]),
        (("--bbox", 11, 47, 12, 48), ["2,500 km2", "in parts"]),
        (("--bbox", 25.0, 62.0, 25.1, 62.1), ["51.6", "--labels"]),
        (("--year", 2023), ["no shots of 2023", "April 2024", "--labels"]),
        (("--bbox", 47.63, 11.99, 47.65, 12.01, "--year", 2023), ["12.00 N, 47.64 E", "longitude comes first"]),
        (("--year", 2022, 2023), ["no shots of 2023"]),
        (("--year", 22), ["from 2015"]),
        (("--height", "rh101"), ["rh0 to rh100"]),
        (("--label-option", "nigth=true"), ["Did you mean 'night'"]),
        (("--label-option", "min_sensitivity=95"), ["fraction"]),
        (("--labels", "absent.csv"), ["absent.csv is not a file"]),
        (("--labels", "dated.csv"), ["are of 2019", "year=2022"]),
        (("--labels", "plots.csv", "--year", 2021, 2022), ["have no year"]),
        (("--labels", "plots.csv", "--bbox", 47.63, 11.99, 47.65, 12.01), ["None of the 64", "swapped"]),
        (("--labels", "plots.csv", "--height", "top"), ["top"]),
        (("--areas", "plots.csv"), ["not a file of polygons"]),
        (("--areas", "a.gpkg", *WIDER), ["one of --bbox"]),
        (("--catalog", "catalog.json"), ["not an http"]),
    ],
)
def test_when_a_request_cannot_work_then_one_message_says_why_before_any_download(fetch, services, options, words):
    own_labels()
    own_labels("dated.csv", date="2019-07-01")
    ran = fetch(*options)
    assert ran.refused(*words), ran.err
    assert not services.requests("/files/")
    assert not Path("site").exists()


def test_when_no_shot_is_good_then_no_imagery_is_fetched_and_the_folder_can_be_used_again(fetch, services):
    assert fetch("--label-option", "min_sensitivity=1").refused("no good shots", "low_sensitivity", "--labels")
    assert not services.requests(".tif")
    assert fetch("--bbox", 12.0, 47.64, 12.005, 47.645).status == 0


def test_when_the_login_is_absent_or_wrong_then_the_message_says_where_it_goes(fetch, services, monkeypatch):
    monkeypatch.setenv("EARTHDATA_PASSWORD", "SECRET-wrong")
    ran = fetch()
    assert ran.refused("HTTP 401", "name and password")
    assert len(services.requests("/login/")) == 1  # Earthdata locks an account after a few wrong tries.
    monkeypatch.delenv("EARTHDATA_PASSWORD")
    assert fetch().refused("Earthdata login", "EARTHDATA_TOKEN", "--labels")
    for token, words in (("SECRET-old", "EARTHDATA_TOKEN, which expires"), ("SECRET\ntwo lines", "line break")):
        monkeypatch.setenv("EARTHDATA_TOKEN", token)
        refused = fetch()
        assert refused.refused(words)
        assert "SECRET" not in ran.err + refused.err
    monkeypatch.setenv("EARTHDATA_TOKEN", TOKEN)
    services.fail("/protected/", lambda _: Reply(200, b"<html>", {"Content-Type": "text/html"}), times=float("inf"))
    assert fetch().refused("login page")
    assert not services.requests("/files/")


def test_when_the_archives_terms_are_not_accepted_then_the_message_has_their_page(fetch, services):
    page = f"{services.front}/login/approve_app?client_id=abc"
    refusal = {"status_code": 403, "error_description": "EULA Acceptance Failure", "resolution_url": page}
    services.fail("/protected/", lambda _: Reply(403, json.dumps(refusal).encode()), times=float("inf"))
    assert fetch().refused("HTTP 403", f"Accept the archive's terms at {page} and")
    refusal["resolution_url"] = "https://\x1b[2J"
    assert fetch().refused("HTTP 403", "name and password")


def test_when_the_login_is_in_netrc_then_it_is_used(fetch, services, monkeypatch):
    monkeypatch.delenv("EARTHDATA_USERNAME")
    Path("netrc").write_text(f"machine 127.0.0.1 login {NAME} password {PASSWORD}\n")
    assert fetch().status == 0


def test_when_the_extra_is_absent_then_fetch_says_what_to_install_and_all_else_imports(tmp_path):
    program = """if True:
        import importlib, json, pkgutil, sys
        sys.modules.update(dict.fromkeys(["pystac", "pystac_client", "planetary_computer"]))
        import canopy_bench, canopy_bench.cli as cli
        commands = [module.name for module in pkgutil.iter_modules(cli.__path__) if module.name != "fetch"]
        [importlib.import_module(f"canopy_bench.cli.{name}") for name in commands]
        print(json.dumps([cli.main(line.split()) for line in sys.argv[1:]] + [callable(canopy_bench.fetch)]))
    """
    lines = ["tasks", "fetch --out site"]
    ran = subprocess.run([sys.executable, "-c", program, *lines], cwd=tmp_path, capture_output=True, text=True)
    assert json.loads(ran.stdout.splitlines()[-1]) == [0, 2, True], ran.stderr
    assert 'pip install ".[fetch]"' in ran.stderr
    assert "fetch = [" in (DOCS.parent / "pyproject.toml").read_text()


def test_when_python_gets_an_unknown_keyword_then_it_names_the_nearest(tmp_path):
    with pytest.raises(canopy_bench.InputError, match="Did you mean 'year'"):
        canopy_bench.fetch(out=tmp_path, years=[2020])
