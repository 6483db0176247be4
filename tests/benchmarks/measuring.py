"""Time and memory of calls and of whole processes."""

import subprocess
import sys
import time
from typing import NamedTuple

import pytest

BENCH = ("-m", "canopy_bench")
# A process inherits its parent's peak memory, so a small one starts the measured one.
LAUNCHER = """import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), usage.ru_utime + usage.ru_stime)
sys.exit(os.waitstatus_to_exitcode(status))"""


class Spent(NamedTuple):
    seconds: float
    mib: float
    cpu_seconds: float
    """With those of its workers."""


def whole_process(*arguments):
    """The time and peak resident memory of `python ARGUMENTS`."""
    start = time.perf_counter()
    command = [sys.executable, "-S", "-c", LAUNCHER, sys.executable, *map(str, arguments)]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    peak, cpu_seconds = map(float, ran.stdout.split())
    return Spent(time.perf_counter() - start, peak / 2**20, cpu_seconds)


def fastest(call, rounds):
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def cold_demo(tmp_path_factory, *options):
    """The folder of a demo run from an empty cache, and what the run cost."""
    out = tmp_path_factory.mktemp("demo")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CANOPY_BENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        return out, whole_process("-m", "canopy_bench", "run", *options, "--out", out)
