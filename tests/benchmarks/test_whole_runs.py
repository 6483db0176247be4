"""Whole runs from a cold cache, on default threads: against a release, on two cores, and beside a busy one."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest

from tests.benchmarks.measuring import BENCH, whole_process

SITE = ("--task", "british-columbia", "--folds", 3, "--no-forest")


@pytest.fixture
def cold_run(tmp_path, monkeypatch):
    """Gives the folder of `bench run OPTIONS`, and what it cost."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    folders = (tmp_path / str(number) for number in count())

    def run(*options):
        folder = next(folders)
        monkeypatch.setenv("CANOPY_BENCH_CACHE", str(folder / "cache"))
        return folder / "out", whole_process(*BENCH, "run", *options, "--device", "cpu", "--out", folder / "out")

    return run


def record_in(out):
    return json.loads((out / "quantile" / "result.json").read_text())


@contextmanager
def on_cores(wanted):
    if not hasattr(os, "sched_getaffinity") or len(cores := os.sched_getaffinity(0)) < wanted:
        pytest.skip(f"this needs Linux, and {wanted} cores")
    os.sched_setaffinity(0, sorted(cores)[:wanted])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


@pytest.mark.parametrize(("head", "most"), [("quantile", 1 / 2), ("all", 1 / 3)])
def test_cpu_time_a_network_against_the_release(benchmark, report, real_data, cold_run, monkeypatch, head, most):
    if not (release := os.environ.get("CANOPY_BENCH_RELEASE")):
        pytest.skip("set CANOPY_BENCH_RELEASE to a checkout of 658fe6c")

    def per_network():
        out, spent = cold_run(*SITE, "--head", head)
        networks = sum(map(len, record_in(out)["model"]["best_epochs"]))
        return spent.cpu_seconds / networks, spent.mib

    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # The release's threads would count their waiting as CPU time.
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # It has no jobs, so neither side starts any.
    ours, mib = benchmark.pedantic(per_network, rounds=1)
    packages = (str(Path(release, part).resolve()) for part in ("bench", "evaluators", "heads"))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(packages))
    released, _ = per_network()
    report(released_cpu_s=released, cpu_s=ours, ratio=ours / released, mib=mib)
    assert ours <= most * released
    assert mib < 2048


def test_repeats_on_two_cores_against_one(benchmark, report, real_data, cold_run):
    options = (*SITE, "--repeats", 5)
    with on_cores(2):
        two_out, two = benchmark.pedantic(cold_run, options, rounds=1)
    with on_cores(1):
        one_out, one = cold_run(*options)
    report(one_core_s=one.seconds, two_cores_s=two.seconds, ratio=one.seconds / two.seconds, mib=max(one.mib, two.mib))
    assert record_in(one_out)["metrics"] == record_in(two_out)["metrics"]
    assert one.seconds >= 1.7 * two.seconds
    assert two.mib < 2048


def test_demo_beside_a_busy_core(benchmark, report, cold_run):
    with on_cores(2):
        _, quiet = cold_run()
        with subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]) as load:
            try:
                _, busy = benchmark.pedantic(cold_run, rounds=1)
            finally:
                load.kill()
    report(quiet_s=quiet.seconds, busy_s=busy.seconds, ratio=busy.seconds / quiet.seconds)
    assert busy.seconds <= 2 * quiet.seconds
