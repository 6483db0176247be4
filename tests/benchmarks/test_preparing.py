"""Preparing and streaming. Each needs up to 7 GB of disk, and a machine that does nothing else."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from canopy_bench.core.cache import Cache
from canopy_bench.core.jobs import Executor
from canopy_bench.tasks import Role, load_task
from tests.bench.neural.test_distributed import torchrun
from tests.benchmarks import large_sites
from tests.benchmarks.measuring import BENCH, fastest, whole_process

WATCHED = Path(__file__).with_name("watched.py")
ONE_EPOCH = ("--epochs", 1, "--head-epochs", 1)
DECODE = """import glob, sys, rasterio
with rasterio.Env(GDAL_NUM_THREADS="1"):
    for path in glob.glob(sys.argv[1] + "/*.tif") + glob.glob(sys.argv[1] + "/*.jp2"):
        with rasterio.open(path) as raster:
            raster.read()"""


two_cores = pytest.mark.skipif(len(getattr(os, "sched_getaffinity", lambda _: ())(0)) < 2, reason="needs two cores")


def on_one_core_and_two(task, rounds):
    """Seconds from an empty cache, in turns, since the machine drifts."""

    def prepare(cores):
        Cache().trim(0)
        return whole_process(*BENCH, "prepare", "--task", task, "--jobs", cores).seconds

    os.sync()
    return np.min([(prepare(1), prepare(2)) for _ in range(rounds)], axis=0)


@two_cores
@pytest.mark.parametrize("layout", large_sites.LAYOUTS)
def test_preparing_against_decoding(benchmark, report, scratch, layout):
    task, rounds = large_sites.write_series(Path(layout), layout), 1 if layout == "jpeg-2000" else 3
    one, two = benchmark.pedantic(on_one_core_and_two, (task, rounds), rounds=1)
    decode = fastest(lambda: whole_process("-c", DECODE, layout), rounds)
    report(decode_s=decode, one_core_s=one, two_cores_s=two, over_decoding=two / decode, two_cores=one / two)
    assert two <= 2 * decode
    assert one / two >= 1.6 or layout != "jpeg-2000"  # The others end too soon to tell: see the next.


@two_cores
@pytest.mark.parametrize("layout", ["striped", "per-band"])
def test_two_cores_against_one(benchmark, report, scratch, layout):
    """On three times the rows. Starting, which one core does, is a sixth or more of the shorter series' time."""
    task = large_sites.write_series(Path(layout), layout, rows=3 * large_sites.ROWS)
    one, two = benchmark.pedantic(on_one_core_and_two, (task, 2), rounds=1)
    report(one_core_s=one, two_cores_s=two, ratio=one / two)
    assert one / two >= 1.3  # The target is 1.6, which docs/performance.md compares with what was measured.


def test_rates_for_the_papers_scale(benchmark, report, scratch, monkeypatch):
    """What the estimate in docs/performance.md rests on. Half of these samples fit the cache."""

    def each(read, numbers):
        return fastest(lambda: [len(read(number)) for number in numbers], 2) / len(numbers)

    monkeypatch.setenv("CANOPY_BENCH_CACHE_GIB", "2")
    path = str(large_sites.write_paper_samples(Path("paper"), 80))
    decode = each(lambda number: dict(np.load(f"paper/samples/T/T_{number}.npz")), range(40))
    patches = benchmark.pedantic(load_task, (path, None, Executor(jobs=1)), rounds=1).patches
    kept, streamed = each(patches.read, range(30)), each(patches.read, range(50, 80))
    dense = large_sites.write_one_scene("dense", 2000, "table")
    label = fastest(lambda: load_task(dense, executor=Executor(jobs=1)), 1) / 2000**2
    prepare = benchmark.stats["min"] / 80
    report(decode_s=decode, prepare_s=prepare, kept_s=kept, streamed_s=streamed, label_us=label * 1e6)
    assert prepare <= 2 * decode
    assert kept <= streamed / 2


@pytest.mark.parametrize("labels", ["raster", "table"])
def test_memory_of_preparing_ten_times_the_labels(benchmark, report, scratch, labels):
    """Without torch, whose own memory would hide any growth."""

    def prepare(name, side):
        return whole_process(*BENCH, "prepare", "--task", large_sites.write_one_scene(name, side, labels))

    one, ten = prepare("one", 1000), benchmark.pedantic(prepare, ("ten", 3170), rounds=1)
    report(one_mib=one.mib, ten_mib=ten.mib, ratio=ten.mib / one.mib, one_s=one.cpu_seconds, ten_s=ten.cpu_seconds)
    assert ten.mib <= 1.3 * one.mib


@pytest.mark.parametrize("labels", ["raster", "table"])
def test_memory_with_ten_times_the_labels(benchmark, report, scratch, labels):
    def run(name, side):
        return whole_process(*BENCH, "run", "--task", large_sites.write_one_scene(name, side, labels), *ONE_EPOCH)

    one, ten = run("one", 1000), benchmark.pedantic(run, ("ten", 3170), rounds=1)
    assert len(load_task("ten.toml").labels) > 10_000_000
    report(one_mib=one.mib, ten_mib=ten.mib, ratio=ten.mib / one.mib, one_s=one.seconds, ten_s=ten.seconds)
    assert ten.mib <= min(1.3 * one.mib, 2048)


@pytest.mark.parametrize("layout", ["one scene", "chips"])
def test_second_start_with_ten_times_the_patches(benchmark, report, scratch, layout):
    def first_step(task):
        return whole_process(WATCHED, "stepping", "run", "--task", task).seconds

    if layout == "chips":
        tasks = [large_sites.write_chips("one", 1000), large_sites.write_chips("ten", 10_000)]
    else:
        tasks = [
            large_sites.write_one_scene(name, side, "table", 16, 8) for name, side in (("one", 1600), ("ten", 5072))
        ]
    first = benchmark.pedantic(lambda: list(map(first_step, tasks)), rounds=1)
    one, ten = np.min([list(map(first_step, tasks)) for _ in range(3)], axis=0)
    report(first_one_s=first[0], first_ten_s=first[1], one_s=one, ten_s=ten, ratio=ten / one)
    assert ten <= 1.5 * one


def test_a_hundred_thousand_patches_under_two_processes(benchmark, report, scratch):
    path = large_sites.write_one_scene("many", 5072, "table", patch=16, step=8)
    Path("decoded").mkdir()
    options = ("--task", path, *ONE_EPOCH, "--batch-size", 32, "--device", "cpu")
    benchmark.pedantic(torchrun, (WATCHED, "decoding", "run", *options), rounds=1)
    task, codes = load_task(path), np.concatenate([np.fromfile(file, np.int64) for file in Path("decoded").iterdir()])
    report(patches=len(task.patches.corners), decoded=len(codes), run_s=benchmark.stats["min"])
    assert len(codes) == len(set(codes)) == len(task.patches.corners) >= 100_000
    tested = task.sample(task.folds[0], Role.TEST)["label_id"].tolist()
    for name in ("quantile", "quantile+conformal", "forest"):
        table = pd.read_parquet(f"results/many/{name}/predictions.parquet")
        assert table["label_id"].tolist() == tested
        assert (table["label"] - table["quantile_0.5"]).abs().mean() < table["label"].std() / 4
