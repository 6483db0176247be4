"""The commands that train, measure and apply models."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from canopy_bench.core.errors import InputError
from canopy_bench.workflows.requests.base import Options, Request, option
from canopy_bench.workflows.requests.shared import TASK, DeviceOptions, JobOptions, TaskOptions, WritesResults

REAL = "real"


class HeadOptions(Options, heading="model"):
    head_options: Mapping[str, Any] = option("[HEAD.]KEY=VALUE", "see `bench heads`", flags=("--head-option",))


class ModelOptions(HeadOptions, DeviceOptions, heading="model"):
    heads: Sequence[str] = option("NAME", "a name, all, or ./file.py:Class; repeats", ("quantile",), flags=("--head",))
    backbone: str | None = option(
        "NAME", "local (default), mlp (tables), small, unet3d, timm:MODEL, frozen:MODEL or ./file.py:Class"
    )
    backbone_options: Mapping[str, Any] = option("KEY=VALUE", "for its constructor", flags=("--backbone-option",))
    pretrained: bool = option("", "start a timm encoder from its published weights")
    compile: bool = option("", "use torch.compile")


class TrainingOptions(Options, heading="training (defaults: the task file's, else chosen by the task's size)"):
    epochs: int | None = option("N", "of the backbone")
    head_epochs: int | None = option("N", "of each head")
    patience: int | None = option("N", "epochs without a better validation loss before stopping")
    batch_size: int | None = option("N", "patches a step, for each process")
    learning_rate: float | None = option("RATE", "of every stage")
    shift_radius: int | None = option("PIXELS", "how far the shift loss may move a track")


class RunRequest(TaskOptions, ModelOptions, TrainingOptions, JobOptions, WritesResults):
    """Train heads on a task and evaluate them."""

    task: Sequence[str | Path] = option(  # type: ignore[assignment]
        TASK, f"a task file, a name from `bench tasks`, or {REAL} for all the real ones; repeats", (TaskOptions.task,)
    )
    out: Path | None = option("DIR", "for the results, or DIR/TASK for several tasks; default: results/TASK[-seedN]")
    repeats: int | None = option("R", "pool R cross-validations, each with its own deal and seed", between=(1, 100))
    name: str | None = option("NAME", "of the head's results, to keep its variants apart")
    validate: bool = option("", "to tune: score on inner folds, and read no test label of the first fold")
    train: Literal["head", "full"] = option("", "head keeps the backbone frozen", "head")
    shift: bool | None = option("", "train with the shift loss; default: both ways, given tracks")
    forest: bool = option("", "show the forest beside the heads of a real task; default: yes", True)
    backbone_weights: Path | None = option("PATH", "a result folder or the authors' checkpoint")
    seed: int = option("N", "of training; the task has its own", 0, between=(0, 2**32 - 1))
    workers: int | None = option("N", "processes that read files; default: 4 on CUDA, 0 on a CPU", between=(0, 256))
    dry_run: bool = option("", "check the task and draw its split, without training", only_in="shell")

    @property
    def training(self) -> dict[str, Any]:
        return self.given(*TrainingOptions.options)

    @property
    def is_suite(self) -> bool:
        return len(self.task) > 1 or REAL in self.task

    def check(self) -> None:
        from canopy_bench.tasks.settings import TrainingSettings

        super().check()
        if not self.task:
            raise InputError("Name one or more tasks.")
        if self.name is not None and not self.name.strip():
            raise InputError("--name is empty. Give one, or leave it out.")
        TrainingSettings(**self.training)  # It has the limits, which hold for task files too.


class ProfileRequest(ModelOptions, Request):
    """Measure memory, latency and operations."""

    shape: str | None = option("BxDxHxW", "default: 16x12x256x256 for unet3d, else 16x12x64x64")
    train: Literal["head", "full"] | None = option("", "default: both")
    shift: bool = option("", "take the step with the shift loss; default: yes", True)
    seconds: float = option("S", "of timed calls for each figure", 2.0, between=(0, 3600))
    json: bool = option("", "print the records as JSON")
    out: Path | None = option("DIR", "store the records, for `bench leaderboard`")
    overwrite: bool = option("", "replace the profile in --out")

    def check(self) -> None:
        if not self.out:
            self.refuse("overwrite", because="is for --out")


class HeadsRequest(HeadOptions, Request):
    """List heads, or check one against the contract."""

    to_check: Sequence[str] | None = option(
        "HEAD", "run the conformance suite; default: on all", flags=("--check",), nargs="*"
    )

    def check(self) -> None:
        if self.to_check is None:
            self.refuse("head_options", because="is for --check")


class LoadingOptions(DeviceOptions, heading="the stored model"):
    fold: int | None = option("N", "use only the model of this fold, from 0 as in `bench split`; default: all")
    head: str | None = option("FILE.py:CLASS", "the result's head, if that is a plugin file")
    backbone: str | None = option("FILE.py:CLASS", "the result's backbone, if that is a plugin file")
    head_options: Mapping[str, Any] = option("KEY=PATH", "a file that the head reads", flags=("--head-option",))
    backbone_options: Mapping[str, Any] = option(
        "KEY=PATH", "one that the backbone reads", flags=("--backbone-option",)
    )
    allow_unfamiliar: bool = option("", "go on although most of the imagery is unlike the training's")


class AppliesModel(LoadingOptions, Request):
    result: Path = option("DIR/NAME", "a trained result", positional=True)
    raw: bool = option("", "do not recalibrate the quantiles")


class PredictRequest(JobOptions, AppliesModel):
    """Map imagery with a trained result, or predict a table."""

    task: str | Path = option(TASK, "whose imagery or table to predict, or that one file; no labels", required=True)
    out: Path = option("MAP.tif|F.csv|F.parquet", "several scenes give MAP-1.tif, or MAP-CHIP.tif", required=True)
    overwrite: bool = option("", "replace a file that is not this map")

    def check(self) -> None:
        if self.out.suffix.lower() not in (".tif", ".tiff", ".csv", ".parquet"):
            raise InputError(f"--out must be a GeoTIFF's name, such as map.tif, or a .csv or .parquet, not {self.out}.")


class EstimateRequest(AppliesModel):
    """Give each polygon's mean, total and area above a threshold, with intervals."""

    task: str | Path = option(TASK, "whose imagery the polygons lie on; it needs no labels", required=True)
    areas: Path = option("POLYGONS", "a GeoPackage, GeoJSON, shapefile or KML, in any CRS", required=True)
    layer: str | None = option("NAME", "of a GeoPackage that has several")
    crs: str | None = option("EPSG:N", "of polygons whose file names none")
    threshold: float | None = option("VALUE", "also give the area above this, in the target's unit")
    level: float = option("SHARE", "how often an interval should hold the truth", 0.95)
    year: int | None = option("YEAR", "whose scenes to use, where several years cover the same place")
    noisy_labels: bool | None = option(
        "", "whether labels scatter about the truth, as GEDI's do; default: `noisy` under the task's [labels]"
    )
    out: Path | None = option("F.csv|F.gpkg", "the table to write", required=True)
    overwrite: bool = option("", "replace a file that holds anything else")

    def check(self) -> None:
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise InputError("--threshold must be a number, in the target's unit.")
        if not 0 < self.level < 1:
            raise InputError(f"--level is {self.level:g}. Give a share between 0 and 1, such as 0.9.")


class TransferRequest(LoadingOptions, WritesResults):
    """Score a trained result on another task's labels."""

    result: Path = option("DIR/NAME", "a trained result, or a run's folder for all of its results", positional=True)
    task: str | Path = option(TASK, "whose imagery and labels to score it on", required=True)
    out: Path | None = option("DIR", "for the results; default: results/SOURCE-to-TASK")
