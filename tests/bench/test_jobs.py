"""Results do not depend on where jobs run: in this process, in others, or on a Dask cluster that loses a worker."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio

from canopy_bench.core.errors import InputError
from canopy_bench.core.jobs import Executor
from canopy_bench.tasks import load_task
from canopy_bench.tasks.preparing import decoding
from canopy_bench.workflows.mapping import mapper
from tests.sites import code_blocks, write_site

posix = pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """`dask scheduler` and two workers, on loopback. Each worker has a nanny, which replaces it when it dies."""
    distributed, folder = pytest.importorskip("distributed"), tmp_path_factory.mktemp("cluster")
    file = folder / "scheduler.json"
    private = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file)
    commands = [("scheduler", "--port", "0"), ("worker", "--nworkers", "2", "--nthreads", "1", "--memory-limit", "0")]
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *command, *private], cwd=folder, stderr=subprocess.DEVNULL)
        for command in commands
    ]
    try:
        while not file.exists():
            assert processes[0].poll() is None
            time.sleep(0.1)
        with distributed.Client(scheduler_file=file, set_as_default=False) as client:
            yield client
    finally:
        for process in reversed(processes):
            process.terminate()
            process.wait()


class Killer(threading.Thread):
    """It kills one worker as soon as `has_begun()` is true and the worker has a job."""

    def __init__(self, client, has_begun):
        super().__init__(daemon=True)
        client.wait_for_workers(2, timeout=120)
        self.client, self.has_begun, self.pids = client, has_begun, client.run(os.getpid)
        self.killed, self.ended = False, threading.Event()

    def run(self):
        while not self.killed and not self.ended.wait(0.005):
            if self.has_begun() and (busy := [worker for worker, jobs in self.client.processing().items() if jobs]):
                os.kill(self.pids[busy[0]], signal.SIGKILL)
                self.killed = True

    def __enter__(self):
        self.start()

    def __exit__(self, failure, *_):
        self.ended.set()
        self.join()
        assert self.killed or failure


def test_when_jobs_are_short_then_no_process_is_started(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")
    assert set(Executor().map("", lambda _: os.getpid(), range(50))) == {os.getpid()}


@pytest.mark.parametrize("can_fork", [False, True])
def test_when_jobs_run_in_processes_then_they_keep_their_order_folder_and_cache(tmp_path, monkeypatch, can_fork):
    for folder in (tmp_path, tmp_path.parent):
        monkeypatch.chdir(folder)
        monkeypatch.setenv("CANOPY_BENCH_CACHE", str(folder))
        table = np.arange(300_000)

        def job(number, table=table):
            return table[number], os.getpid(), Path.cwd(), os.environ["CANOPY_BENCH_CACHE"]

        values, pids, folders, caches = zip(*Executor(jobs=2).map("", job, range(20), can_fork=can_fork), strict=True)
        assert (values, set(folders), set(caches)) == (tuple(range(20)), {folder}, {str(folder)})
        assert os.getpid() not in pids


def test_when_a_job_has_jobs_of_its_own_then_it_does_them_itself():
    def job(_):
        return set(Executor(jobs=2).map("", lambda _: os.getpid(), range(2))) == {os.getpid()}

    assert list(Executor(jobs=2).map("", job, range(2))) == [True, True]


@posix
@pytest.mark.parametrize("can_fork", [False, True])
def test_when_a_process_is_killed_then_the_error_names_the_remedy(can_fork):
    def job(number):
        if number == 7:
            os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(InputError, match="smaller --jobs"):
        list(Executor(jobs=2).map("", job, range(200), can_fork=can_fork))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_when_the_command_is_killed_then_its_workers_end(tmp_path):
    program = """import os, time, pathlib
from canopy_bench.core.jobs import Executor
list(Executor(2).map("", lambda _: (pathlib.Path(str(os.getpid())).touch(), time.sleep(100)), range(2)))"""

    def is_alive(pid):
        status = Path(f"/proc/{pid}/status")
        return status.exists() and "zombie" not in status.read_text()

    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, stderr=subprocess.DEVNULL) as command:
        while len(pids := [path.name for path in tmp_path.iterdir()]) < 2 and command.poll() is None:
            time.sleep(0.05)
        command.kill()
    deadline = time.monotonic() + 30
    while any(map(is_alive, pids)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert [is_alive(pid) for pid in pids] == [False, False]


def test_when_no_scheduler_is_there_then_the_error_says_what_to_give(bench, site):
    assert bench("prepare", "--task", site, "--scheduler", "nonsense://127.0.0.1").refused("dask scheduler")


def test_when_a_job_fails_on_the_cluster_then_its_message_comes_back(bench, cluster, tmp_path):
    path = write_site(tmp_path, 48, labels=lambda frame: frame.assign(height="tall"))
    assert bench("prepare", "--task", path, "--scheduler", cluster.scheduler.address).refused("labels.csv")


@posix
def test_when_a_cluster_loses_a_worker_then_it_prepares_the_same_task(cluster, site, private_cache, monkeypatch):
    monkeypatch.setattr(decoding, "JOB_BYTES", 3000)
    with Killer(cluster, lambda: any(private_cache.glob("*/pixels/*"))):
        spread = load_task(str(site), 3, Executor(scheduler=cluster.scheduler.address))
    monkeypatch.setenv("CANOPY_BENCH_CACHE", str(private_cache / "another"))
    local = load_task(str(site), 3, Executor(jobs=1))
    pd.testing.assert_frame_equal(spread.labels.frame(), local.labels.frame(), check_exact=True)
    assert (spread.fingerprint, spread.patches.rereading) == (local.fingerprint, None)
    manifests = [json.loads((task.patches.scenes.folder / "manifest.json").read_text()) for task in (spread, local)]
    assert manifests[0]["files"]["pixels.parquet"] == manifests[1]["files"]["pixels.parquet"]
    for patch in range(len(local.patches.corners)):
        np.testing.assert_array_equal(spread.patches.read(patch), local.patches.read(patch))


@posix
@pytest.mark.slow
def test_when_a_cluster_loses_workers_then_folds_and_a_map_of_a_plugin_equal_the_local_ones(
    bench, cluster, quick, tmp_path, private_cache, monkeypatch
):
    monkeypatch.setattr(mapper, "WINDOW", 16)
    Path("my_head.py").write_text(code_blocks("plugins.md", "python")[0])
    task, head = ("--task", write_site(tmp_path, 64)), ("--head", "./my_head.py:Laplace", "--device", "cpu")
    brief = ("--epochs", 1, "--head-epochs", 1, "--no-shift", "--no-forest")
    run = ("run", *task, *head, *brief, "--folds", 2, "--repeats", 2, "--json", "--out")
    scheduler = ("--scheduler", cluster.scheduler.address)
    with Killer(cluster, lambda: any(private_cache.glob("*.canopy"))):
        spread = bench(*run, "spread", *scheduler)
    assert not any(words in spread.err for words in (": training", "taken from the cache"))
    with Killer(cluster, lambda: any(Path().glob(".spread.tif*/part-*"))):
        assert bench("predict", "spread/Laplace", *task, *head, "--out", "spread.tif", *scheduler).status == 0

    monkeypatch.setenv("CANOPY_BENCH_CACHE", str(private_cache / "another"))
    local = bench(*run, "local", "--jobs", 1)
    assert "taken from the cache" not in local.err
    for name, record in local.records.items():
        assert spread.records[name]["metrics"] == record["metrics"]
        tables = [pd.read_parquet(f"{out}/{name}/predictions.parquet") for out in ("spread", "local")]
        pd.testing.assert_frame_equal(*tables, check_exact=True)
    assert bench("predict", "local/Laplace", *task, *head, "--out", "local.tif", "--jobs", 1).status == 0
    with rasterio.open("spread.tif") as one, rasterio.open("local.tif") as other:
        np.testing.assert_array_equal(one.read(), other.read())
