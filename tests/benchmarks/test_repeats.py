"""Five repeats of a real site, on one core and on two."""

import os

import pytest

from canopy_bench.results import find_results
from tests.benchmarks.measuring import BENCH, whole_process


@pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="needs two cores")
def test_two_cores_against_one(benchmark, report, real_data, tmp_path, monkeypatch):
    def run(jobs):
        monkeypatch.setenv("CANOPY_BENCH_CACHE", str(tmp_path / f"cache-{jobs}"))
        whole_process(*BENCH, "prepare", "--task", "british-columbia")
        options = ("--task", "british-columbia", "--repeats", 5, "--jobs", jobs, "--out", tmp_path / str(jobs))
        return whole_process(*BENCH, "run", *options)

    one, two = run(1), benchmark.pedantic(run, (2,), rounds=1)
    report(one_core_s=one.seconds, two_cores_s=two.seconds, ratio=one.seconds / two.seconds, mib=one.mib)
    alone, spread = ({result.name: result.metrics for result in find_results(tmp_path / out)} for out in "12")
    assert spread == alone
    assert one.seconds >= 1.7 * two.seconds
    assert one.mib < 2048
