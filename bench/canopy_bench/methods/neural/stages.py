"""The two stages on one fold: the backbone with the point head, then each head on it."""

import copy
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from canopy_bench.backbones import InputShape
from canopy_bench.core.cache import FEATURES_SHARE, Cache
from canopy_bench.core.digests import derived_seed, digest
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.core.row_file import RowFile
from canopy_bench.io.imagery.orientation import picture_sides
from canopy_bench.methods.base import Split
from canopy_bench.methods.neural.examples import Examples, PatchLabels
from canopy_bench.methods.neural.inference import BatchPredictor, border_predictor, predict_labels, quantile_predictor
from canopy_bench.methods.neural.loader import FrozenBackbone, Loader, SplitLoader
from canopy_bench.methods.neural.loop import fit
from canopy_bench.methods.neural.model import Encoder, Model, ModelFactory, channels_last, state_of
from canopy_bench.methods.neural.optimism import optimism, with_unseen_errors
from canopy_bench.methods.neural.plugins import TABLE_BACKBONE, BrokenPlugin, Component
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.methods.neural.schedule import Schedule, Stage, schedule_of
from canopy_bench.methods.neural.source_code import training_code_digest
from canopy_bench.methods.neural.train_state import Diverged, Losses, TrainState
from canopy_bench.methods.neural.weights import GivenBackbone
from canopy_bench.tasks import Fold, Role, Task
from canopy_bench.tasks.footprint import Footprint
from canopy_bench.tasks.settings import TrainingSettings
from canopy_evaluators.levels import column_of
from canopy_evaluators.statistics import LABEL_SD
from canopy_heads import Head, SparseLabels, Target
from canopy_heads.point import PointHead

_SIGNED_SHARE = 0.1
_OPTIMISM_LABELS = 100_000
BORDER = "+border"  # not a name that a head can have


@dataclass(frozen=True)
class Variant:
    head: Component
    shift: bool

    @property
    def name(self) -> str:
        return f"{self.head.name}+shift" if self.shift else self.head.name


@dataclass(frozen=True)
class TrainedBackbone:
    encoder: Encoder
    point: PointHead
    key: str
    """Follows the weights themselves: the same settings give others on another number of threads."""
    curve: list[Losses]


@dataclass(frozen=True)
class TrainedHead:
    name: str
    model: Model
    members: list[TrainState]
    backbone: TrainedBackbone
    """The fold's shared one."""
    predicted: RowFile
    """`FoldTrainer.predict` writes the tables `name` and `BORDER`. Heads that were trained together share the file."""

    @property
    def error(self) -> InputError | None:
        return next((state.error for state in self.members if state.error), None)

    def predictor(self, runtime: Runtime, frozen: bool) -> BatchPredictor:
        predict = quantile_predictor(Model([], self.model.head) if frozen else self.model, runtime)

        def guarded(inputs: Tensor, labels: SparseLabels) -> dict[str, Tensor]:
            with self.members[0].guarded():
                return predict(inputs, labels)
            return {}

        return guarded


@dataclass
class FoldTrainer:
    """It trains and predicts on one fold, or on one inner fold of it."""

    task: Task
    fold: Fold
    backbone: Component
    settings: TrainingSettings
    seed: int
    runtime: Runtime
    cache: Cache = field(default_factory=Cache)
    given: GivenBackbone | None = None
    loader: Loader | None = None
    """The run's, which all folds share."""
    inner_fold: int | None = None

    def members(self) -> list["FoldTrainer"]:
        """Gives a trainer for each inner fold, with a seed of its own, or this one if there are none."""
        if self.fold.inner is None:
            return [self]
        splits = [Split.of(self.task, member) for member in self.fold.members]
        return [
            replace(self, task=each.task, fold=each.fold, seed=derived_seed(self.seed, "inner", n), inner_fold=n)
            for n, each in enumerate(splits)
        ]

    def examples(self, role: Role) -> Examples:
        return Examples(self.task, self.fold, role, self.settings.batch_size)

    def radius(self, variant: Variant) -> int:
        return self.settings.shift_radius if variant.shift else 0

    @property
    def inherited_footprint(self) -> Footprint:
        return self.given.footprint if self.given else Footprint()

    @cached_property
    def factory(self) -> ModelFactory:
        scheme, layout, side = self.task.scheme, self.task.layout, self.task.patches.side
        statistics = self.task.statistics(self.fold)
        # Lidar heights dip below 0 now and then; this many negative labels are a signed target.
        signed = scheme.signed or statistics.negative_share > _SIGNED_SHARE
        target = Target(scheme.levels, statistics.mean, statistics.sd or 1.0, scheme.unit, signed)
        return ModelFactory(
            self.backbone, InputShape(len(layout.bands), layout.dates, side, side), target
        ).for_backbone()

    def check_backbone(self) -> int:
        """Refuses a backbone that breaks its contract or does not suit the task, and gives its feature width."""
        encoder, shape = self.factory.encoder().eval(), self.factory.shape
        self.runtime.choose_threads(encoder)
        if self.task.is_table and encoder.backbone.crop != 1:
            raise InputError(
                f"The backbone {self.backbone.name} looks at a pixel's neighbours, and a table's rows have none. "
                f"Use {TABLE_BACKBONE}, or one of your own with crop = 1."
            )
        if not self.task.is_table and self.backbone.name == TABLE_BACKBONE:
            raise InputError(f"The backbone {TABLE_BACKBONE} is for tables, and {self.task.name} has imagery.")
        if not self.backbone.built_in:
            try:
                with torch.no_grad():
                    found = tuple(encoder(torch.zeros(1, *shape)).shape)
            except Exception as error:
                raise BrokenPlugin(self.backbone.name, error) from error
            if found != (wanted := (1, encoder.backbone.width, shape.height, shape.width)):
                raise BrokenPlugin(self.backbone.name, f"its features have shape {found}, not {wanted}.")
        return encoder.backbone.width

    @cached_property
    def shared(self) -> TrainedBackbone:
        """Every head stands on this backbone, or starts from it."""
        return self._pretrain(0)

    @cached_property
    def frozen(self) -> FrozenBackbone:
        return FrozenBackbone(self.shared.encoder, self.shared.key, self.cache, int(self.cache.limit * FEATURES_SHARE))

    def train_frozen(self, variants: Sequence[Variant]) -> list[TrainedHead]:
        train, validation = self._loader(Role.TRAIN, self.frozen), self._loader(Role.VALIDATION, self.frozen)
        if self.factory.target.pixelwise:
            train.examples = self._without_optimism(train, validation)
        shared, rows, trained = self.shared, RowFile(len(self.task.labels)), []
        schedule = self._schedule("heads", shared.encoder, train)
        for variant in variants:
            head = self._head(variant)
            states = [
                self._train_state(variant, number, Model([], member), shared, schedule)
                for number, member in enumerate(head.members())
            ]
            trained.append(TrainedHead(variant.name, Model([shared.encoder], head), states, shared, rows))
        states = [state for head in trained for state in head.members]
        fit(self._title("Heads"), states, train, validation, schedule, self.cache)
        return trained

    def train_full(self, variant: Variant) -> TrainedHead:
        """Each member goes on from a backbone of its own, pretrained from its own seed."""
        train, validation, head = self._loader(Role.TRAIN), self._loader(Role.VALIDATION), self._head(variant)
        schedule, encoders, states = self._schedule("full", self.shared.encoder, train), [], []
        for number, member in enumerate(head.members()):
            start = self._pretrain(number) if number else self.shared
            encoders.append(copy.deepcopy(start.encoder))
            states.append(self._train_state(variant, number, Model(encoders[-1:], member), start, schedule))
            fit(self._title(states[-1].name), states[-1:], train, validation, schedule, self.cache)
        return TrainedHead(variant.name, Model(encoders, head), states, self.shared, RowFile(len(self.task.labels)))

    def predict(self, heads: list[TrainedHead], frozen: bool) -> list[TrainedHead]:
        """Predicts all labels but those of training, for heads that were trained together, and gives them back.

        The table `BORDER` comes from the shared backbone, so all heads have the same border labels. A table has none.
        """
        rows, failed = heads[0].predicted, set[str]()
        point, step = Model([], self.shared.point), self.task.scheme.border_step
        border = {} if self.task.is_table else {BORDER: border_predictor(point, step)}
        for role in (Role.VALIDATION, Role.CALIBRATION, Role.TEST):
            if not self.fold.holds(role).any():
                continue
            predictors = {head.name: head.predictor(self.runtime, frozen) for head in heads if not head.error}
            if not frozen:
                failed |= predict_labels(self._loader(role), predictors, rows)
            failed |= predict_labels(self._loader(role, self.frozen), predictors | border if frozen else border, rows)
        for head in heads:
            if head.name in failed and not head.error:
                head.members[0].error = Diverged(head.name)
        return heads

    @cached_property
    def _key(self) -> str:
        """It covers all that every model of this fold depends on."""
        runtime = self.runtime
        return digest(
            self.task.statistics(self.fold).learnt_from,
            repr([picture_sides(scene.grid) for scene in self.task.patches.scenes]),
            [self.backbone.describe(), asdict(self.factory.target), self.settings.batch_size],
            [runtime.device.type, runtime.precision, runtime.size, runtime.compile],
            [torch.__version__, training_code_digest()],
        )

    def _loader(self, role: Role, frozen: FrozenBackbone | None = None) -> SplitLoader:
        return SplitLoader(self.examples(role), self.runtime, frozen, self.loader)

    def _pretrain(self, number: int) -> TrainedBackbone:
        seed = derived_seed(self.seed, "backbone", number)
        torch.manual_seed(seed)
        encoder = self.factory.encoder()
        if self.task.tracks:
            encoder.backbone.stay_in_place()
        point = channels_last(PointHead(encoder.backbone.width, self.factory.target))
        statistics = self.task.statistics(self.fold)
        mean, sd = statistics.band_mean, statistics.band_sd
        if encoder.backbone.caches:
            encoder.backbone.cache = self.cache
            mean, sd = self.task.patches.band_statistics(np.ones(len(self.task.patches.corners), bool))
        encoder.mean.copy_(torch.from_numpy(mean))
        encoder.sd.copy_(torch.from_numpy(sd))
        model = Model([encoder], point)
        curve: list[Losses] = []
        if self.given:
            self.given.load_into(encoder, point)
            model.to(self.runtime.device).eval()
        else:
            curve = self._fit_backbone(model, number, seed)
        weights = [value.float().numpy() for value in state_of(model).values()]
        return TrainedBackbone(encoder, point, digest(self._key, *weights), curve)

    def _fit_backbone(self, model: Model, number: int, seed: int) -> list[Losses]:
        loaders = self._loader(Role.TRAIN), self._loader(Role.VALIDATION)
        schedule = self._schedule("backbone", cast(Encoder, model.encoders[0]), loaders[0], number)
        radius = self.settings.shift_radius if self.task.tracks else 0
        key = digest(self._key, asdict(schedule), radius)
        state = TrainState("the backbone", key, model, radius, seed, self.runtime, not self.backbone.built_in)
        fit(self._title(f"Backbone {number + 1}" if number else "Backbone"), [state], *loaders, schedule, self.cache)
        if state.error:
            raise InputError(str(state.error)) from state.error  # Without its backbone, no head can go on.
        return state.curve

    def _head(self, variant: Variant) -> Head:
        """With and without shift, a head has the same start and data order, so the loss is all that differs."""
        width = self.shared.encoder.backbone.width
        torch.manual_seed(derived_seed(self.seed, variant.head.name))
        return self.factory.head(variant.head, width).to(self.runtime.device)

    def _train_state(
        self, variant: Variant, number: int, model: Model, start: TrainedBackbone, schedule: Schedule
    ) -> TrainState:
        model.head.start_from(start.point.point)
        radius = self.radius(variant)
        key = digest(start.key, variant.head.describe(), number, radius, asdict(schedule))
        seed = derived_seed(self.seed, variant.head.name, number)
        name = f"{variant.name}, member {number + 1}" if number else variant.name
        return TrainState(name, key, model, radius, seed, self.runtime, not variant.head.built_in)

    def _without_optimism(self, train: SplitLoader, validation: SplitLoader) -> Examples:
        """Gives the training examples, with errors as large as the backbone makes on the validation labels."""
        point = {"point": quantile_predictor(Model([], self.shared.point), self.runtime)}
        rows, statistics = RowFile(len(self.task.labels)), self.task.statistics(self.fold)
        for loader in (train, validation):
            predict_labels(loader, point, rows, gathered=False)

        def medians(numbers: np.ndarray) -> np.ndarray:
            """The labels of other processes get 0."""
            if "point" not in rows:
                return np.zeros(len(numbers))
            return rows.read("point", numbers)[column_of(0.5)].astype(float)

        def with_medians(labels: pd.DataFrame) -> pd.DataFrame:
            shard = torch.from_numpy(medians(labels.index.to_numpy())).to(self.runtime.device)
            return labels.assign(median=self.runtime.add_up(shard).cpu().numpy())

        trained, validated = (
            self.task.sample(self.fold, role, most=_OPTIMISM_LABELS, columns=["label", LABEL_SD])
            for role in (Role.TRAIN, Role.VALIDATION)
        )
        factor = optimism(with_medians(trained), with_medians(validated))
        log.info(
            f"{self._title('Backbone')}: its errors are {factor:.2f} times as large on labels that it has not seen."
        )

        def relabel(labels: PatchLabels) -> np.ndarray:
            return with_unseen_errors(
                medians(labels.number), labels.height, factor, (statistics.least, statistics.greatest)
            )

        return replace(train.examples, relabel=relabel)

    def _schedule(self, stage: Stage, encoder: Encoder, train: SplitLoader, member: int = 0) -> Schedule:
        sizes = {"labels": self.task.count(self.fold, Role.TRAIN), "groups": train.groups_an_epoch}
        seed = derived_seed(self.seed, stage, member)
        return schedule_of(stage, encoder.backbone, self.task, self.settings, **sizes, seed=seed)

    def _title(self, stage: str) -> str:
        if self.inner_fold is None:
            return stage
        return f"Fold {self.fold.number} (of 0 to {len(self.task.folds) - 1}), inner fold {self.inner_fold}: {stage}"
