from pathlib import Path

import numpy as np
import pandas as pd

from canopy_bench.results import load_result
from tests.benchmarks.measuring import BENCH, whole_process

PREDICTORS = [f"band_{number}" for number in range(64)]


def write_task(name, rows):
    """Two predictors give the height, with noise of SD 2."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.random((rows, len(PREDICTORS)), np.float32), columns=PREDICTORS)
    height = 10 + 20 * frame["band_0"] * frame["band_1"] + random.normal(0, 2, rows).clip(-9, 9)
    frame = frame.assign(lon=random.uniform(10, 11, rows), lat=random.uniform(50, 51, rows), label=height)
    frame.to_parquet(f"{name}.parquet")
    Path(f"{name}.toml").write_text(f'[labels]\npath = "{name}.parquet"\nfeatures = {PREDICTORS}\n')
    return *BENCH, "run", "--task", f"{name}.toml", "--jobs", 1


def test_a_table_of_a_million_rows(benchmark, report, scratch):
    """The quantile head and the forest, from an empty cache and in one process."""
    tenth = whole_process(*write_task("tenth", 100_000))
    whole = benchmark.pedantic(whole_process, write_task("whole", 1_000_000), rounds=1)
    record, ratio = load_result(Path("results/whole/quantile")).record, whole.cpu_seconds / tenth.cpu_seconds
    report(tenth_cpu_s=tenth.cpu_seconds, cpu_s=whole.cpu_seconds, ratio=ratio, tenth_mib=tenth.mib, mib=whole.mib)
    assert record.labels.scored == 1_000_000
    assert record.metrics["rmse"].value < 2.1
    assert whole.mib < 3 * 1024
    assert ratio <= 12
