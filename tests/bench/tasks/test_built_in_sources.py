"""Each built-in task, from its sources on a loopback server to its labels, which are also read here in another way."""

import csv
import hashlib
import lzma
import shutil
import struct
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pyproj import Transformer
from scipy.spatial import KDTree

from canopy_bench.io.imagery.scene import Window
from canopy_bench.tasks import load_task
from canopy_bench.tasks.built_in import building, catalogue
from canopy_bench.tasks.built_in.catalogue import REAL_TASKS
from canopy_bench.tasks.preparing.table import predictors_at
from tests.bench.io.raster_fixtures import north_up, write_raster

FINGERPRINTS = {
    "british-columbia": "cf185e371437",
    "finland": "84637ad45aca",
    "neon": "50681a8de464",
    "nicaragua": "843ecc9cd4cf",
}


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """This gives a call that serves a task's sources from a folder, and returns the list of what is asked for."""
    files, asked = {}, []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(files[self.path].read_bytes())

        def log_message(self, *_):
            pass

    def serve(name, folder):
        for file in REAL_TASKS[name].files():
            files[file.address.removeprefix(catalogue.BASE_ADDRESS)] = folder / file.name
        return asked

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setattr(catalogue, "BASE_ADDRESS", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(catalogue, "download_folder", lambda: tmp_path / "downloads")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("CANOPY_BENCH_DATA")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield serve
        server.shutdown()


@pytest.fixture
def made_up(tmp_path, monkeypatch):
    """This gives a call that writes small sources in a task's formats, and pins those in place of the real ones."""

    def make(name):
        folder, lines = tmp_path / "published" / name, ["file,github_repository,commit,path,sha256,bytes"]
        folder.mkdir(parents=True)
        write, _ = BUILT[name]
        write(folder, np.random.default_rng(0))
        for path in sorted(folder.iterdir()):
            sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
            lines.append(f"{path.name},someone/forests,{'a' * 40},{path.name},{sha256},{path.stat().st_size}")
        (tmp_path / f"{name}.csv").write_text("\n".join(lines))
        shutil.copy(REAL_TASKS[name].task_file, tmp_path)
        monkeypatch.setitem(REAL_TASKS, name, replace(REAL_TASKS[name], definitions=tmp_path))
        return folder

    return make


def write_potsdam(folder, random):
    np.savetxt(folder / "coordinates-po-cal.txt", random.uniform(0, 9000, (300, 2)) + np.array([4.52e6, 3.26e6]), "%f")
    np.savetxt(folder / "features-po-cal.txt", random.integers(-900, 3000, (300, 50)), "%d")
    np.savetxt(folder / "response-po-cal.txt", random.normal(6, 8, 300).clip(0), "%f")


def write_washington(folder, random):
    x, y = random.uniform(0, 2e5, (2, 300))
    biomass = random.normal(80, 150, 300).clip(0)
    plots = {"x": x - 2e6, "y": y + 2.9e6, "agb_live_mg_ha": biomass, "agb_live_c_mg_ha": biomass / 2}
    pd.DataFrame(plots | {"tcc_mean": random.uniform(0, 90, 300)}).to_csv(folder / "wa_unit_plots.csv", index=False)


def write_bonanza_creek(folder, random):
    columns = random.uniform([260, 1645, 1, 0, 0], [280, 1660, 35, 100, 1], (300, 5)).T
    content = b"RDX3\nX\n" + struct.pack(">4i", 3, 0x30600, 0x30500, 5) + b"UTF-8"
    content += struct.pack(">4i", 0x402, 1, 0x40009, 4) + b"BCEF" + struct.pack(">2i", 0x313, 5)
    content += b"".join(struct.pack(">2i300d", 0x2000E, 300, *column) for column in columns)
    (folder / "BCEF.rda").write_bytes(lzma.compress(content))
    table = pd.DataFrame(columns[:4].T * [1000, 1000, 1, 1], columns=["x", "y", "height", "tree_cover"])
    table.to_parquet(folder / "heights.parquet")


def write_cauaxi(folder, random):
    for year in (2012, 2014):
        heights = random.uniform(1, 40, (1, 100, 100)).astype(np.float32)
        write_raster(folder / f"ALS_CHM_CAU_{year}.tif", heights, crs=None, transform=north_up(1, 779170, 9585524))


def write_nicaragua(folder, random):
    rows, cols = np.indices((128, 128))
    for number in range(2):
        tile = random.uniform(0.02, 0.5, (28, 128, 128))
        lon = np.radians(-86.2237 + 9.14e-5 * (cols + 128 * number))
        tile[17:20] = 13.5461 - 9.14e-5 * rows, np.sin(lon), np.cos(lon)
        tile[:, :, 0] = 0
        is_shot = (rows % 16 == 8) & (cols % 16 == 8)
        # The first band is even around each shot, since resampling may put a neighbour's value under it.
        tile[0] = np.kron(random.uniform(0.02, 0.5, (8, 8)), np.ones((16, 16)))
        np.save(folder / f"X_tile_tile_1_{number}.npy", tile.astype(np.float32))
        shots = np.where(is_shot, random.uniform(2, 60, (3, 128, 128)).round(2), np.nan)
        np.save(folder / f"y_tile_tile_1_{number}.npy", shots.astype(np.float32))


def read_potsdam(folder):
    files = [
        (folder / f"{part}-po-cal.txt").read_text().splitlines() for part in ("coordinates", "response", "features")
    ]
    return "EPSG:3035", [" ".join(parts).split() for parts in zip(*files, strict=True)]


def read_washington(folder):
    plots = csv.DictReader((folder / "wa_unit_plots.csv").read_text().splitlines())
    return "EPSG:5070", [[plot[name] for name in ("x", "y", "agb_live_mg_ha", "tcc_mean")] for plot in plots]


def read_bonanza_creek(folder):
    """The real Parquet file was exported from the R file by other software, and rounded to 10 cm."""
    return "EPSG:3338", pd.read_parquet(folder / "heights.parquet")


def read_cauaxi(folder):
    before, after = (np.array(Image.open(folder / f"ALS_CHM_CAU_{year}.tif")) for year in (2012, 2014))
    rows, cols = np.indices(before.shape)
    return "EPSG:32722", np.reshape([779170.5 + cols, 9585523.5 - rows, after - before, before], (4, -1)).T


def read_nicaragua(folder):
    """This leaves the predictors out, since resampling may put a neighbour's values under a shot."""
    found = []
    for path in folder.glob("X_*.npy"):
        tile, heights = np.load(path).astype(float), np.load(folder / path.name.replace("X_", "y_"))[2]
        lon = np.degrees(np.arctan2(tile[18], tile[19]))
        x, y = Transformer.from_crs("EPSG:4326", "EPSG:32616", always_xy=True).transform(lon, tile[17])
        found.append(np.stack([x, y, heights], axis=-1)[np.isfinite(heights)])
    return "EPSG:32616", np.concatenate(found)


BUILT = {
    "bonanza-creek": (write_bonanza_creek, read_bonanza_creek),
    "cauaxi": (write_cauaxi, read_cauaxi),
    "nicaragua": (write_nicaragua, read_nicaragua),
    "potsdam": (write_potsdam, read_potsdam),
    "washington": (write_washington, read_washington),
}


def predictors(task, labels):
    if task.is_table:
        return predictors_at(task, labels).to_numpy()
    scene = task.patches.scenes[0]
    image = scene.read(Window(0, 0, scene.grid.height, scene.grid.width))
    return image[:, 0, labels["row"], labels["col"]].T


def assert_as_in_sources(task, folder):
    """Each row of the sources has one label at its place, with its value and with its predictors and no others."""
    _, read = BUILT[task.name]
    crs, rows = read(folder)
    rows, labels = np.array(rows, float), task.labels.frame()
    places = Transformer.from_crs("EPSG:4326", crs, always_xy=True).transform(labels["lon"], labels["lat"])
    metres, nearest = KDTree(rows[:, :2]).query(np.transpose(places))
    assert metres.max() < 0.25
    assert np.array_equal(np.sort(nearest), np.arange(len(rows)))
    np.testing.assert_allclose(labels["label"], rows[nearest, 2], rtol=1e-6, atol=1e-6)
    if rows.shape[1] > 3:
        np.testing.assert_allclose(predictors(task, labels), rows[nearest, 3:], rtol=1e-6)


@pytest.mark.parametrize("name", BUILT)
def test_when_small_sources_are_published_then_the_task_holds_their_labels(name, made_up, publish):
    folder = made_up(name)
    publish(name, folder)
    assert_as_in_sources(load_task(name, 3), folder)


def test_when_tiles_are_mosaicked_then_each_shot_lies_on_its_own_reflectance(made_up, publish):
    folder = made_up("nicaragua")
    publish("nicaragua", folder)
    task = load_task("nicaragua", 3)
    labels, pairs = task.labels.frame(), set()
    for path in folder.glob("X_*.npy"):
        heights = np.load(folder / path.name.replace("X_", "y_"))[2]
        shots = np.isfinite(heights)
        pairs |= set(zip(np.round(heights[shots] * 100), np.round(np.load(path)[0][shots] * 10_000), strict=True))
    assert set(zip(np.round(labels["label"] * 100), predictors(task, labels)[:, 0], strict=True)) == pairs


@pytest.mark.parametrize("name", list(REAL_TASKS))
def test_when_the_real_sources_are_published_then_the_task_has_its_known_labels(name, real_data, publish, monkeypatch):
    folder = real_data / name
    if absent := [file.name for file in REAL_TASKS[name].files() if not (folder / file.name).exists()]:
        pytest.skip(f"{absent[0]} is not in the folder of real data")
    asked = publish(name, folder)
    task = load_task(name, 3)
    assert len(asked) == len(REAL_TASKS[name].files())
    if name in BUILT:
        assert_as_in_sources(task, folder)
    if name in FINGERPRINTS:
        assert task.fingerprint[:12] == FINGERPRINTS[name]
    if REAL_TASKS[name].built_files():
        monkeypatch.setenv("CANOPY_BENCH_DATA", str(real_data))
        assert np.array_equal(load_task(name, 3).patches.digests, task.patches.digests)


def test_when_a_build_fails_halfway_then_the_next_use_builds_it_whole_and_once(made_up, publish, monkeypatch):
    folder, builder, builds = made_up("cauaxi"), building.BUILDERS["cauaxi"], []
    asked = publish("cauaxi", folder)

    def interrupted_once(sources, into):
        builder(sources, into)
        builds.append(into)
        if len(builds) == 1:
            (into / "change.tif").write_bytes(b"II*")
            raise KeyboardInterrupt

    monkeypatch.setitem(building.BUILDERS, "cauaxi", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        load_task("cauaxi")
    for _ in range(2):
        assert_as_in_sources(load_task("cauaxi"), folder)
    assert (len(builds), len(asked)) == (2, 2)


@pytest.mark.parametrize("name", ["cauaxi", "potsdam"])
def test_when_a_task_is_built_again_then_its_finished_repeats_are_kept(name, made_up, bench, tmp_path, monkeypatch):
    monkeypatch.setenv("CANOPY_BENCH_DATA", str(made_up(name).parent))
    options = ("run", "--task", name, "--head", "climatology", "--no-forest", "--repeats", 2, "--overwrite")
    assert bench(*options).status == 0
    monkeypatch.setenv("CANOPY_BENCH_CACHE", str(tmp_path / "emptied"))
    again = bench(*options).err
    assert f"Building {name}" in again
    assert "2 of 2 repeat(s) were finished" in again


def test_when_a_data_folder_is_given_then_nothing_is_built_in_it(made_up, monkeypatch):
    folder = made_up("cauaxi")
    monkeypatch.setenv("CANOPY_BENCH_DATA", str(folder.parent))
    before = sorted(folder.parent.rglob("*"))
    assert_as_in_sources(load_task("cauaxi"), folder)
    assert sorted(folder.parent.rglob("*")) == before
