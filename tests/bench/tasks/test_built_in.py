"""The built-in real tasks. Every download here is from a server that the test starts on loopback."""

import hashlib
import json
import re
import shutil
import socket
import threading
import time
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

import pytest

from canopy_bench.core.errors import InputError
from canopy_bench.tasks import load_scenes, load_task
from canopy_bench.tasks.built_in import catalogue
from canopy_bench.tasks.built_in.catalogue import REAL_TASKS, RealTask
from canopy_bench.tasks.built_in.fetching import fetch
from canopy_evaluators.intervals import MIN_BLOCKS
from tests.sites import write_site

FILES = ("image.tif", "dem.tif", "labels.csv")
PLACE = f"someone/forests/{'a' * 40}"
DRY_RUN = ("run", "--task", "tiny", "--dry-run")


@pytest.fixture(autouse=True)
def downloads(tmp_path, monkeypatch):
    """The folder for downloads, whose address is a loopback port on which nothing listens."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(catalogue, "BASE_ADDRESS", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setattr(catalogue, "download_folder", lambda: tmp_path / "downloads")
        monkeypatch.setattr("canopy_bench.io.catalogues.web.PAUSES_S", (0,))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("CANOPY_BENCH_DATA", raising=False)
        yield tmp_path / "downloads"


@pytest.fixture
def published(tmp_path, monkeypatch):
    """The files of a small built-in task named tiny."""
    folder = write_site(tmp_path / "published" / "tiny", side=64).parent
    shutil.copy(folder / "task.toml", tmp_path / "tiny.toml")
    lines = ["file,github_repository,commit,path,sha256,bytes"]
    for name in FILES:
        content = (folder / name).read_bytes()
        lines.append(
            f"{name},someone/forests,{'a' * 40},my data/{name},{hashlib.sha256(content).hexdigest()},{len(content)}"
        )
    (tmp_path / "tiny.csv").write_text("\n".join(lines))
    monkeypatch.setitem(REAL_TASKS, "tiny", RealTask("tiny", "A small site", "MIT", tmp_path))
    return folder


@pytest.fixture
def server(published, downloads, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = unquote(self.path).removeprefix(f"/{PLACE}/my data/")
            served.asked.append(name)
            content, fault = (published / name).read_bytes(), served.faults.get(name)
            if status := served.limits.pop(name, None):
                self.send_response(status)
                self.send_header("Retry-After", "1")
            else:
                self.send_response(404 if fault == "gone" else 200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write({"cut off": content[:100], "corrupt": content[::-1]}.get(fault, content))

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as served:
        served.asked, served.faults, served.limits = [], {}, {}
        monkeypatch.setattr(catalogue, "BASE_ADDRESS", f"http://127.0.0.1:{served.server_port}")
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()


@pytest.fixture
def shared_data(real_data, monkeypatch):
    monkeypatch.setenv("CANOPY_BENCH_DATA", str(real_data))
    return real_data


def test_when_a_task_is_first_used_then_it_is_downloaded_once_and_outlives_the_cache(server, published, bench):
    assert load_task("tiny").fingerprint == load_task(str(published / "task.toml")).fingerprint
    assert bench("cache", "--clear").status == 0
    assert len(load_scenes("tiny")) == 1
    assert server.asked == list(FILES)


@pytest.mark.parametrize(("fault", "words"), [("cut off", "cut off"), ("corrupt", "SHA-256"), ("gone", "404")])
def test_when_a_download_fails_then_nothing_of_it_stays_and_the_next_goes_on(server, downloads, bench, fault, words):
    server.faults["dem.tif"] = fault
    assert bench(*DRY_RUN).refused("dem.tif", words)
    assert [path.name for path in (downloads / "tiny").iterdir()] == ["image.tif"]
    server.faults.clear()
    load_task("tiny")
    assert server.asked == ["image.tif", *["dem.tif"] * (3 if fault == "cut off" else 2), "labels.csv"]


def test_when_the_server_limits_the_rate_then_downloads_wait_as_asked_and_go_on(server):
    server.limits = {"image.tif": 429, "labels.csv": 403}
    start = time.monotonic()
    fetch(REAL_TASKS["tiny"])
    assert time.monotonic() - start >= 2
    assert server.asked == ["image.tif", "image.tif", "dem.tif", "labels.csv", "labels.csv"]


def test_when_a_downloaded_file_is_damaged_later_then_it_is_downloaded_again(server, downloads):
    fingerprint = load_task("tiny").fingerprint
    (downloads / "tiny" / "labels.csv").write_text("lon,lat,height\n")
    assert (load_task("tiny").fingerprint, server.asked[3:]) == (fingerprint, ["labels.csv"])


def test_when_there_is_no_network_then_the_message_says_what_to_fetch_and_where_to_put_it(published, downloads, bench):
    address = f"{catalogue.BASE_ADDRESS}/{PLACE}/my%20data/image.tif"
    assert bench(*DRY_RUN).refused("no connection", address, str(downloads / "tiny" / "image.tif"), "2 more")
    shutil.copytree(published, downloads / "tiny", dirs_exist_ok=True)
    assert len(load_task("tiny").labels) == 512


def test_when_a_data_folder_is_given_then_hashes_are_checked_and_nothing_is_downloaded(
    server, published, bench, monkeypatch
):
    monkeypatch.setenv("CANOPY_BENCH_DATA", str(published.parent))
    assert len(load_task("tiny").labels) == 512
    (published / "labels.csv").write_text("mine")
    assert bench(*DRY_RUN).refused("labels.csv", "SHA-256", "CANOPY_BENCH_DATA")
    (published / "dem.tif").unlink()
    assert bench(*DRY_RUN).refused("dem.tif does not exist")
    assert (server.asked, (published / "labels.csv").read_text()) == ([], "mine")


def test_when_a_stray_file_would_join_a_built_in_task_then_it_is_refused(published, tmp_path, bench, monkeypatch):
    monkeypatch.setenv("CANOPY_BENCH_DATA", str(published.parent))
    (tmp_path / "tiny.toml").write_text((published / "task.toml").read_text().replace("labels.csv", "labels*.csv"))
    shutil.copy(published / "labels.csv", published / "labels (1).csv")
    assert bench(*DRY_RUN).refused("labels (1).csv is no part")


def test_when_a_test_does_not_choose_an_address_then_it_cannot_download(monkeypatch):
    monkeypatch.undo()
    assert catalogue.given_folder() is not None


def test_when_a_name_is_misspelt_then_the_near_one_is_suggested():
    with pytest.raises(InputError, match="Did you mean 'british-columbia'"):
        load_task("British_Columbia")


def test_when_tasks_are_listed_then_each_has_credit_licence_size_and_whether_it_is_here(bench):
    listed = {task["name"]: task for task in json.loads(bench("tasks", "--json").out)}
    assert list(listed) == ["demo", "change", *REAL_TASKS]
    assert [task["here"] for task in listed.values()] == [True] * 2 + [False] * 8
    assert all(task["credit"] and task["licence"] for task in listed.values())
    for name in REAL_TASKS:
        assert all(re.search("/[0-9a-f]{40}/", file["address"]) for file in listed[name]["files"])
    text = bench("tasks").out
    assert (text.count("downloaded on first use"), text.count("Licence: ")) == (8, 10)
    assert max(map(len, text.splitlines())) <= 100


@pytest.mark.parametrize("name", list(REAL_TASKS))
def test_when_a_task_is_built_in_then_it_has_no_settings_for_its_split_or_training(name):
    assert not {"split", "training"} & set(tomllib.loads(REAL_TASKS[name].task_file.read_text()))


def test_when_nicaragua_is_built_in_then_it_is_the_task_of_its_own_file(shared_data):
    assert load_task("nicaragua", 5).fingerprint[:12] == "276b0ac1b110"


def test_when_british_columbia_names_only_imagery_and_labels_then_it_has_blocks_for_intervals(
    shared_data, bench, tmp_path
):
    folder = (shared_data / "british-columbia").as_posix()
    text = f'[imagery]\nseries = "{folder}/Landsat_BAP_*.tif"\n[labels]\npath = "{folder}/ALS_metrics_p95.tif"'
    (tmp_path / "task.toml").write_text(text)
    ran = bench("run", "--task", "task.toml", "--folds", 3, "--dry-run")
    blocks = re.search(r"Blocks: +(\d+) of 240 m \(8 pixels\)", ran.out)
    assert int(blocks[1]) >= MIN_BLOCKS
    masked = load_task("british-columbia", 3)
    assert len(masked.labels) + masked.dropped["outside_mask"] + masked.dropped.get("outside_raster", 0) == 8643
    assert (masked.layout.dates, "slope" in masked.labels) == (3, True)


def test_when_two_neon_plots_are_the_same_ground_then_only_one_is_in_any_split(shared_data):
    task = load_task("neon", 3)
    plots = task.labels.frame().groupby(task.labels.frame()["scene"].map(lambda scene: task.patches.scenes[scene].name))
    assert (len(plots), task.dropped, set(plots.size())) == (84, {"duplicate": 400}, {400})
    assert len({"OSBS_16", "OSBS_35"} & set(plots.groups)) == 1
    assert plots["block"].nunique().max() == 1


def test_when_finland_is_loaded_then_it_has_twelve_dates_and_keeps_its_true_zeros(shared_data):
    task = load_task("finland", 3)
    assert (len(task.labels), len(task.layout.bands), task.layout.dates) == (196_608, 15, 12)
    assert (task.labels.frame()["label"] == 0).mean() == pytest.approx(0.28, abs=0.005)
    assert (task.block_m, task.labels.frame()["block"].nunique(), task.scheme.unit) == (320, 192, "Mg/ha")
