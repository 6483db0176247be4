import errno
import json
import multiprocessing
import os
import random
import shutil
import signal
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import pytest
import rasterio

from canopy_bench import score
from canopy_bench.core.cache import Cache
from canopy_bench.core.digests import digest
from canopy_bench.results import find_results, load_result
from tests.bench.killable import exit_status, fork_bench
from tests.sites import gaussian_table, write_site

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals and resource limits")
KILLS = 10


@cache
def launcher():
    """A process that has imported torch and used nothing of it. Python's own fork server may be serving others."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def start(folder, *arguments, largest_file=None):
    """`bench` in a process of its own."""
    folder.mkdir(exist_ok=True)
    return launcher().submit(fork_bench, folder, list(map(str, arguments)), largest_file).result()


def finish(process):
    return launcher().submit(exit_status, process).result(240)


def metrics_in(folder):
    """Of every result that opens, each checked against its own predictions."""
    results = [load_result(path.parent) for path in folder.glob("*/result.json")]
    for result in results:
        assert score(result.folder / "predictions.parquet").metrics == result.metrics
    return {result.name: result.metrics for result in results}


def map_in(folder):
    if not (folder / "map.tif").exists():
        return {}
    with rasterio.open(folder / "map.tif") as raster:
        return {"map": digest(raster.read()), "picture": (folder / "map.png").read_bytes()}


def survive_kills(tmp_path, arguments, outcome):
    assert finish(start(tmp_path / "warm", "cache")) == 0
    began = time.monotonic()
    assert finish(start(tmp_path / "whole", *arguments)) == 0
    length, whole, moments, cut_short = time.monotonic() - began, outcome(tmp_path / "whole"), random.Random(0), 0
    for number in range(KILLS):
        process = start(folder := tmp_path / str(number), *arguments)
        time.sleep(moments.uniform(0, length))
        os.kill(process, signal.SIGKILL)
        cut_short += finish(process) != 0
        assert all(whole[name] == value for name, value in outcome(folder).items())
        assert finish(start(folder, *arguments)) == 0
        assert outcome(folder) == whole
    assert whole
    assert cut_short


@posix
@pytest.mark.slow
def test_when_a_run_is_killed_at_random_then_nothing_partial_opens_and_it_resumes_exactly(tmp_path, site):
    arguments = ("run", "--task", site, "--shift", "--batch-size", 3, "--no-forest", "--device", "cpu", "--out", "out")
    survive_kills(tmp_path, arguments, lambda folder: metrics_in(folder / "out"))


@posix
def test_when_a_map_is_killed_at_random_then_nothing_partial_opens_and_it_resumes_exactly(tmp_path, site, trained):
    survive_kills(
        tmp_path, ("predict", trained[0] / "quantile", "--task", site, "--device", "cpu", "--out", "map.tif"), map_in
    )


@posix
def test_when_two_runs_share_a_cache_and_a_folder_then_both_end_right(tmp_path, site):
    arguments = ("run", "--task", site, "--no-forest", "--device", "cpu", "--out", "out")
    assert finish(start(tmp_path / "alone", *arguments)) == 0
    assert [finish(process) for process in [start(tmp_path / "both", *arguments) for _ in range(2)]] == [0, 0]
    assert metrics_in(tmp_path / "both/out") == metrics_in(tmp_path / "alone/out")


@posix
def test_when_the_disk_fills_then_the_error_is_clear_and_earlier_work_is_whole(tmp_path, site, trained):
    shutil.copytree(trained[0], tmp_path / "out")
    before = metrics_in(tmp_path / "out")
    arguments = ("run", "--task", site, "--no-forest", "--device", "cpu", "--out", "out", "--overwrite")
    assert finish(start(tmp_path, *arguments, largest_file=50_000)) == 2
    assert metrics_in(tmp_path / "out") == before
    mapping = ("predict", "out/quantile", "--task", site, "--device", "cpu", "--out", "map.tif")
    assert finish(start(tmp_path, *mapping, largest_file=600_000)) == 2
    assert not (tmp_path / "map.tif").exists()


def test_when_a_result_has_other_settings_then_it_is_replaced_only_on_request_and_keeps_the_users_files(
    bench, site, quick
):
    options = ("run", "--task", site, "--no-shift", "--out", "out")
    bench(*options)
    Path("out/quantile/notes.txt").write_text("mine")
    assert bench(*options).status == 0
    refused = bench(*options, "--seed", 1, "--epochs", 3)
    assert refused.refused("differs in its seed, epochs", "--overwrite")
    assert "Backbone" not in refused.err
    assert bench(*options, "--seed", 1, "--overwrite").status == 0
    assert (load_result(Path("out/quantile")).record.to_json()["seed"], Path("out/quantile/notes.txt").read_text()) == (
        1,
        "mine",
    )


def test_when_a_folder_of_that_name_is_not_a_result_then_even_overwrite_leaves_it(bench, cases):
    Path("out/scores").mkdir(parents=True)
    Path("out/scores/predictions.parquet").write_text("mine")
    assert bench("score", cases / "scores.csv", "--out", "out", "--overwrite").refused("not a result folder")


def test_when_killed_between_the_two_renames_then_the_old_result_comes_back(tmp_path):
    old = score(gaussian_table(), out=tmp_path)
    (tmp_path / ".canopy-bench/old").mkdir()
    old.folder.rename(tmp_path / ".canopy-bench/old" / old.name)
    assert [result.metrics for result in find_results(tmp_path)] == [old.metrics]


@pytest.mark.parametrize("damage", [lambda stored: stored[:-9], lambda stored: stored[:-9] + b"\x7f" + stored[-8:]])
def test_when_cache_entries_are_damaged_then_the_result_is_still_right(bench, site, quick, private_cache, damage):
    options = ("run", "--task", site, "--no-shift", "--json")
    first = bench(*options).records["quantile"]["metrics"]
    for path in filter(Path.is_file, private_cache.rglob("*")):
        path.write_bytes(damage(path.read_bytes()))
    again = bench(*options)
    assert (again.records["quantile"]["metrics"], "taken from the cache" in again.err) == (first, False)


def test_when_the_cache_cannot_be_written_then_the_run_goes_on_and_nothing_is_written_beside_the_input(
    bench, tmp_path, quick, monkeypatch
):
    path = write_site(tmp_path / "input")
    before = {file: file.stat().st_mtime_ns for file in [path.parent, *path.parent.iterdir()]}
    monkeypatch.setenv("CANOPY_BENCH_CACHE", str(path / "under a file"))
    ran = bench("run", "--task", path, "--no-shift")
    assert (ran.status, ran.err.count(os.strerror(errno.ENOTDIR))) == (0, 1)
    assert {file: file.stat().st_mtime_ns for file in [path.parent, *path.parent.iterdir()]} == before


def test_when_the_cache_is_full_or_cleared_then_only_its_own_oldest_entries_go(bench, private_cache, monkeypatch):
    monkeypatch.setenv("CANOPY_BENCH_CACHE_GIB", f"{10_000 / 2**30:.12f}")
    (private_cache / "thesis.canopy").write_text("mine")
    cache = Cache()
    for number in range(30):
        cache.put(digest(number), bytes(900))
        os.utime(private_cache / f"{digest(number)}.canopy", (number, number))
        assert sum(entry.size for entry in cache.entries()) <= 10_000
    assert (cache.get(digest(29)), cache.get(digest(0))) == (bytes(900), None)
    assert "0 entries" in bench("cache", "--clear").out
    assert [path.name for path in private_cache.iterdir()] == ["thesis.canopy"]


@pytest.mark.parametrize(
    ("file", "change", "words"),
    [
        ("result.json", lambda stored: json.dumps({**json.loads(stored), "format": 4}).encode(), "has format 4"),
        ("result.json", lambda stored: stored[:100], "damaged"),
        ("sums.npz", lambda stored: stored[:100], "damaged"),
    ],
)
def test_when_a_result_is_newer_or_damaged_then_it_is_refused_by_name(bench, file, change, words):
    path = score(gaussian_table(), out="out").folder / file
    path.write_bytes(change(path.read_bytes()))
    assert bench("leaderboard", "out").refused(words, "predictions")
