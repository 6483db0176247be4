"""Run by the Python of an install with no extra: it must be small, gate a table, and say what else to install."""

import os
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

import canopy_bench

MOST_MEGABYTES = 600


def bench(line: str, status: int = 0, says: str = "") -> None:
    command = [sys.executable, "-m", "canopy_bench", *line.split()]
    ran = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if ran.returncode != status or says not in ran.stdout + ran.stderr or "Traceback" in ran.stderr:
        sys.exit(
            f"bench {line}: status {ran.returncode}, where {status} and '{says}' are due\n{ran.stdout}{ran.stderr}"
        )
    print(f"bench {line}: status {status}")


def write_tables() -> None:
    random = np.random.default_rng(0)
    lon, lat, mean = random.uniform(11, 12, 6000), random.uniform(47, 48, 6000), random.uniform(8, 30, 6000)
    columns = {"lon": lon, "lat": lat, "label": random.normal(mean, 2), "mean": mean}
    csv.write_csv(pa.table({**columns, "sd": np.full(6000, 2.0)}), "honest.csv")
    parquet.write_table(pa.table({**columns, "sd": np.full(6000, 1.4)}), "narrow.parquet")


def main() -> None:
    files = [path for path in Path(sys.prefix).rglob("*") if path.is_file() and not path.is_symlink()]
    megabytes = sum(path.stat().st_size for path in files) / 1e6
    print(f"The install takes {megabytes:.0f} MB.")
    if megabytes >= MOST_MEGABYTES:
        sys.exit(f"That is not under {MOST_MEGABYTES} MB.")
    write_tables()
    bench("score honest.csv --name model --recalibrate --out honest", says="PICP")
    bench("score narrow.parquet --name model --recalibrate --out narrow")
    bench("baseline honest --out baseline")
    bench("check honest --baseline baseline")
    bench("check narrow --baseline baseline", status=1)
    bench("leaderboard honest --out leaderboard")
    bench("leaderboard --check --out leaderboard")
    canopy_bench.assert_calibrated(canopy_bench.score("honest.csv"), within={"picp_0.8": 0.03})
    bench("run --head quantile", status=2, says="[train]")
    bench("run --task british-columbia --head forest", status=2, says="[train]")
    bench("predict honest/model --task british-columbia --out map.tif", status=2, says="[train]")
    bench("estimate honest/model --task british-columbia --areas a.gpkg --out a.csv", status=2, says="[train]")
    bench("transfer honest/model --task british-columbia", status=2, says="[train]")
    bench("profile", status=2, says="[train]")
    bench("score --map map.tif --labels honest.csv", status=2, says="[geo]")
    bench("prepare --task british-columbia", status=2, says="[geo]")
    bench("fetch --bbox 11.97 47.62 12.03 47.66 --year 2022 --out site", status=2, says="[fetch]")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        os.environ["CANOPY_BENCH_CACHE"] = os.environ["CANOPY_BENCH_DATA"] = str(Path(folder, "cache"))
        os.environ.pop("GITHUB_STEP_SUMMARY", None)
        with chdir(folder):
            main()
