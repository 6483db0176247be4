"""Preparing here against another checkout, in turns: `python -m tests.benchmarks.preparing_against FOLDER [ROUNDS]`.

The series are those of the benchmarks. The one in JPEG 2000 has two dates, or it would take minutes.
"""

import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tests.benchmarks import large_sites
from tests.benchmarks.measuring import BENCH, whole_process


def prepare(checkout, task, cache):
    os.environ["PYTHONPATH"] = os.pathsep.join(str(checkout / part) for part in ("bench", "evaluators", "heads"))
    os.environ["CANOPY_BENCH_CACHE"] = str(cache)
    spent = whole_process(*BENCH, "prepare", "--task", task)
    shutil.rmtree(cache)
    return spent


def main(other, rounds=2):
    checkouts = Path(__file__).parents[2], Path(other).resolve()
    for layout in large_sites.LAYOUTS:
        with TemporaryDirectory() as folder:
            dates = 2 if layout == "jpeg-2000" else large_sites.DATES
            task = large_sites.write_series(Path(folder, layout), layout, dates=dates)
            turns = [[prepare(each, task, Path(folder, "cache")) for each in checkouts] for _ in range(int(rounds))]
        for name, (seconds, mib, cpu_seconds) in zip(("here", "other"), np.min(turns, axis=0), strict=True):
            print(f"{layout:10} {name:6} {seconds:6.1f} s {cpu_seconds:6.1f} CPU s {mib:6.0f} MiB", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
