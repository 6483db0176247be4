"""Options that commands of several kinds have."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from canopy_bench.core.errors import InputError
from canopy_bench.workflows.requests.base import Options, Request, option

if TYPE_CHECKING:
    from canopy_bench.core.jobs import Executor

TASK = "NAME|FILE.toml"


class TaskOptions(Options):
    task: str | Path = option(TASK, "a task file, or a name from `bench tasks`", "demo")
    folds: int | None = option(
        "K", "test every label once, in K folds; 1 is a single split; a run of a small task takes 3", between=(1, 20)
    )


class JobOptions(Options, heading="jobs"):
    jobs: int | None = option("N", "the cores of this machine that share the work; default: all")
    scheduler: str | None = option("ADDRESS", "send the work to a Dask cluster that shares this file system")

    @property
    def executor(self) -> "Executor":
        from canopy_bench.core.jobs import Executor

        return Executor(self.jobs, self.scheduler)


class DeviceOptions(Options, heading="device"):
    device: str = option("DEVICE", "auto, cpu, cuda or cuda:N", "auto")
    precision: Literal["auto", "float32", "bfloat16"] = option("", "auto is bfloat16 where the hardware has it", "auto")


class WritesResults(Request, heading="results"):
    overwrite: bool = option("", "replace results that were made with other settings")
    resamples: int = option("N", "draws for calibration_error's interval", 1000, between=(200, 20_000))
    all_tables: bool = option("", "also print the tables by bin, after recalibration, and the rest", only_in="shell")
    json: bool = option("", "print the records as JSON", only_in="shell")

    def check(self) -> None:
        if self.json:
            self.refuse("all_tables", because="cannot go with --json")


class WritesTable(Request):
    out: Path | None
    overwrite: bool = option("", "replace a file that holds anything else", only_in="shell")

    def check(self) -> None:
        if self.out and self.out.suffix.lower() not in (".parquet", ".csv"):
            raise InputError(f"--out must end in .parquet or .csv, not be {self.out.name}.")
