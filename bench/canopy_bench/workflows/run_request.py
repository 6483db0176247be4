"""What `bench run` is asked to do, and its dry run. Neither needs torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, get_type_hints

from pydantic import TypeAdapter, ValidationError

from canopy_bench.core.errors import InputError
from canopy_bench.core.jobs import Executor
from canopy_bench.core.pictures import is_our_picture
from canopy_bench.core.progress import log
from canopy_bench.core.storage import write_whole
from canopy_bench.report.dry_run import describe_task, split_picture
from canopy_bench.results.folder import default_out
from canopy_bench.tasks import Task, load_task
from canopy_bench.tasks.settings import MAX_FOLDS, MAX_SEED, TrainingSettings, require_between
from canopy_evaluators.bootstrap import RESAMPLES, check_resamples


@dataclass(frozen=True)
class RunRequest:
    """The options of `bench run`. None leaves a choice to the task."""

    task: str | Path = "demo"
    heads: Sequence[str] = ("quantile",)
    out: str | Path | None = None
    head_options: Mapping[str, object] = field(default_factory=dict)
    backbone: str | None = None
    backbone_options: Mapping[str, object] = field(default_factory=dict)
    backbone_weights: str | Path | None = None
    pretrained: bool = False
    train: Literal["head", "full"] = "head"
    shift: bool | None = None
    forest: bool = True
    folds: int | None = None
    seed: int = 0
    overwrite: bool = False
    resamples: int = RESAMPLES
    epochs: int | None = None
    head_epochs: int | None = None
    patience: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    shift_radius: int | None = None
    workers: int | None = None
    device: str = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    compile: bool = False
    jobs: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        for name, kind in get_type_hints(RunRequest).items():
            try:
                object.__setattr__(self, name, TypeAdapter(kind).validate_python(getattr(self, name)))
            except ValidationError as error:
                raise InputError(f"{name} cannot be {getattr(self, name)!r}. {error.errors()[0]['msg']}.") from None
        require_between("--seed", self.seed, 0, MAX_SEED)
        require_between("--folds", 2 if self.folds is None else self.folds, 2, MAX_FOLDS)
        require_between("--workers", self.workers or 0, 0, 256)
        check_resamples(self.resamples)
        TrainingSettings(**self.training)
        Executor(self.jobs)

    def folder(self, task: Task) -> Path:
        return Path(self.out or default_out(task.name, self.seed))

    @property
    def executor(self) -> Executor:
        return Executor(self.jobs, self.scheduler)

    @property
    def training(self) -> dict[str, Any]:
        values = {setting.name: getattr(self, setting.name) for setting in fields(TrainingSettings)}
        return {name: value for name, value in values.items() if value is not None}


def dry_run(request: RunRequest) -> dict[str, Any]:
    task = load_task(str(request.task), request.folds, request.executor)
    picture = request.folder(task) / "split.png"
    if picture.exists() and not request.overwrite and not is_our_picture(picture):
        raise InputError(f"{picture} exists and was not drawn here. Choose another --out, or pass --overwrite.")
    write_whole(picture, split_picture(task))
    log.info(f"The split is drawn in {picture}.")
    return describe_task(task)
