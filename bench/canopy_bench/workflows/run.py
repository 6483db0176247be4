"""`bench run`: check the request, train on each fold, and store a result for each head and variant."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

import torch

from canopy_bench.core.cache import Cache
from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.core.storage import locked
from canopy_bench.methods.neural.cost.profiler import Profiler
from canopy_bench.methods.neural.evaluation import FoldEvaluator, Outcome
from canopy_bench.methods.neural.model import UnfitHead
from canopy_bench.methods.neural.plugins import DEFAULT_BACKBONE, BrokenPlugin, Component
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.methods.neural.stages import FoldTrainer, Variant
from canopy_bench.methods.neural.weights import GivenBackbone
from canopy_bench.results import Record, Result
from canopy_bench.results.folder import refuse_to_replace
from canopy_bench.results.provenance import without_folders
from canopy_bench.results.result import CONFORMAL
from canopy_bench.scoring.outputs import Output
from canopy_bench.tasks import Role, Task
from canopy_bench.tasks.settings import TrainingSettings
from canopy_bench.workflows.run_results import RunWriter
from canopy_heads.conformance import check_shapes

_COST_SECONDS = 0.4


def result_name(variant: Variant, train: str, backbone: Component) -> str:
    pretrained = "-pretrained" if backbone.options.get("pretrained") else ""
    other_backbone = "" if backbone.name == DEFAULT_BACKBONE else f"+{backbone.name}{pretrained}"
    return variant.name + "+full" * (train == "full") + other_backbone


@dataclass
class Run:
    task: Task
    heads: Sequence[Component]
    backbone: Component
    settings: TrainingSettings
    runtime: Runtime
    output: Output
    resamples: int
    train: str = "head"
    shift: bool | None = None
    """None runs each head both ways where the labels have tracks."""
    seed: int = 0
    given: GivenBackbone | None = None
    skip_unfit: bool = False
    """Leave out a head that cannot model the target, instead of refusing."""
    failures: list[InputError] = field(default_factory=list)

    def __post_init__(self) -> None:
        shared = (self.backbone, self.settings, self.seed, self.runtime, Cache(), self.given)
        self._trainers = [FoldTrainer(self.task, fold, *shared) for fold in self.task.folds]

    def check(self) -> list[Variant]:
        """Everything that can be refused before any training."""
        if self.shift and not self.task.tracks:
            raise InputError(
                f"--shift needs tracks, and the labels of {self.task.name} have none. Give them shot numbers, "
                "name a column with `track` under [labels], or leave out --shift."
            )
        if self.given:
            self.given.refuse_leak(self.task)
        width = self._trainers[0].check_backbone()
        shifts = [self.shift] if self.shift is not None else [False, True] if self.task.tracks else [False]
        variants = [Variant(head, shift) for head in self.heads if self._fits(head, width) for shift in shifts]
        if not variants:
            raise self.failures[0] if self.failures else InputError("No head can model this target.")
        self.runtime.share(lambda: self._check_output(variants))
        return variants

    def execute(self, variants: Sequence[Variant]) -> list[Result]:
        """The results, in the leading process. A head that fails joins `failures`, and the others go on."""
        blueprint, on_gpu = self._trainers[0].blueprint, self.runtime.device.type == "cuda"
        profiler = Profiler(blueprint, self.runtime, _COST_SECONDS, isolate=on_gpu)
        evaluators = [FoldEvaluator(trainer, self.train) for trainer in self._trainers]
        writer = RunWriter(self.task, self.output, self.resamples, evaluators)
        results: list[Result] = []
        # Frozen heads share each pass. Full models are large, so each is stored before the next is trained.
        for together in [variants] if self.train == "head" else [[variant] for variant in variants]:
            by_fold = [evaluator.outcomes(together) for evaluator in evaluators]
            for variant, outcomes in zip(together, zip(*by_fold, strict=True), strict=True):
                if error := next((outcome.error for outcome in outcomes if outcome.error), None):
                    self.failures.append(error)
                elif self.runtime.leads:
                    results += self._store(variant, outcomes, profiler, writer)
        if results:
            results += [writer.add_reference(self._reference(name)) for name in writer.references]
        return results

    def _store(
        self, variant: Variant, outcomes: Sequence[Outcome], profiler: Profiler, writer: RunWriter
    ) -> list[Result]:
        record = self._identity(variant)
        log.info(f"{record['name']}: measuring its cost and scoring.")
        with self._survived(variant.head):
            record["cost"] = profiler.cost(variant.head, self.train, self.settings.shift_radius * variant.shift)
        if "cost" not in record:
            return []
        record["model"] = {
            "head": variant.head.name,
            "shift": variant.shift,
            "train": self.train,
            "backbone": self.backbone.name,
        }
        return writer.add_trained(record | profiler.environment(), outcomes)

    def _fits(self, head: Component, width: int) -> bool:
        with self._survived(head):
            try:
                built = [trainer.blueprint.head(head, width) for trainer in self._trainers]
            except UnfitHead as error:
                if not self.skip_unfit or head.options:
                    raise
                log.warning(f"{error} It is left out.")
                return False
            with torch.random.fork_rng(devices=[]):
                check_shapes(built[0])
            return True
        return False

    @contextmanager
    def _survived(self, head: Component) -> Iterator[None]:
        try:
            yield
        except UnfitHead:
            raise
        except Exception as error:
            if head.built_in:
                raise
            self.failures.append(error if isinstance(error, BrokenPlugin) else BrokenPlugin(head.name, error))

    def _check_output(self, variants: Sequence[Variant]) -> None:
        assert self.output.folder is not None
        records = [self._identity(variant) for variant in variants]
        records += [{**record, "name": record["name"] + CONFORMAL} for record in records]
        for record in [*records, self._reference("climatology")]:
            refuse_to_replace(self.output.folder, record, overwrite=self.output.overwrite)
        with locked(self.output.folder):
            pass  # Fails now, and not after training, if the folder cannot be written.

    def _identity(self, variant: Variant) -> Record:
        settings: dict[str, Any] = {
            "head": {**variant.head.describe(), "spec": variant.head.spec.rpartition("/")[2]},
            "backbone": {**self.backbone.describe(), "spec": self.backbone.spec.rpartition("/")[2]},
            "backbone_weights": self.given and self.given.digest,
            **asdict(self.settings),
            "data": None if self.task.simulation else digest(self.task.patches.digests, self._training_labels()),
            "device": self.runtime.device.type,
            "precision": self.runtime.precision,
            "processes": self.runtime.size,
        }
        name = result_name(variant, self.train, self.backbone)
        return {"name": name, "task": self.task.describe(), "seed": self.seed, "settings": without_folders(settings)}

    def _reference(self, name: str) -> Record:
        settings = {"data": None if self.task.simulation else self._training_labels()}
        return {"name": name, "task": self.task.describe(), "seed": None, "settings": settings}

    def _training_labels(self) -> list[str]:
        return [self.task.digest_of(fold.rows(Role.TRAIN)) for fold in self.task.folds]
