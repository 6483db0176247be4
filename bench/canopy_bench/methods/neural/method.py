"""A head on a backbone, as a method. The heads of one run share the backbone and every pass over the data."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import cast

import pandas as pd
import torch
from torch import nn

from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.core.row_file import RowFile
from canopy_bench.methods.base import Loading, Method, Split
from canopy_bench.methods.neural.cost.profiler import Profiler, Row
from canopy_bench.methods.neural.inference import Network
from canopy_bench.methods.neural.model import Encoder, Model
from canopy_bench.methods.neural.plugins import DEFAULT_BACKBONE, BrokenPlugin, Component, UnfitHead, blaming
from canopy_bench.methods.neural.stages import BORDER, FoldTrainer, Variant
from canopy_bench.methods.neural.stored import load_network
from canopy_bench.methods.neural.train_state import Diverged
from canopy_bench.methods.neural.weights import save_weights
from canopy_bench.results import Result
from canopy_bench.results.folder import BACKBONE_FILE, HEAD_FILE
from canopy_bench.results.provenance import without_folders
from canopy_bench.results.record import FORMAT, Identity, ModelInfo
from canopy_bench.scoring.outputs import Description
from canopy_bench.tasks import Role
from canopy_bench.tasks.footprint import Footprint
from canopy_bench.tasks.label_values import Columns
from canopy_heads.conformance import check_shapes
from canopy_heads.shift import takes_label_sd

NETWORK = "network"
_COST_SECONDS = 0.4


def network_identity(variant: Variant, train: str, backbone: Component) -> Identity:
    suffix = "+full" if train == "full" else ""
    if backbone.name != DEFAULT_BACKBONE:
        suffix += f"+{backbone.name}-pretrained" if backbone.options.get("pretrained") else f"+{backbone.name}"
    head = variant.head.name
    model = ModelInfo(
        base=head + suffix, method=NETWORK, head=head, shift=variant.shift, train=train, backbone=backbone.name
    )
    return Identity(name=variant.name + suffix, model=model)


@dataclass(frozen=True)
class FittedNetwork(Network):
    best_epochs: list[int]
    name: str
    predicted: RowFile
    """Made while fitting, in passes that all frozen heads share."""
    error: Exception | None

    def predict_labels(self, labels: pd.DataFrame) -> Columns:
        if self.error:
            raise self.error
        numbers = labels.index.to_numpy()
        return self.predicted.read(self.name, numbers) | self.predicted.read(BORDER, numbers)


@dataclass
class HeadGroup:
    """What the heads of one run have in common."""

    trainers: Sequence[FoldTrainer]
    """One a fold."""
    train: str
    variants: list[Variant] = field(default_factory=list)
    _fitted: dict[tuple[int, str], FittedNetwork] = field(default_factory=dict)

    def check(self, heads: Sequence[Component], shifts: Sequence[bool], skip_unfit: bool) -> list[InputError]:
        """Take on the heads that keep their contract, and give the errors of the others."""
        width, failures = self.trainers[0].check_backbone(), list[InputError]()
        for head in heads:
            try:
                with blaming(head), torch.random.fork_rng(devices=[]):
                    built = [trainer.factory.head(head, width) for trainer in self.trainers]
                    check_shapes(built[0])
                self.variants += [Variant(head, shift) for shift in shifts]
            except BrokenPlugin as error:
                failures.append(error)
            except UnfitHead as error:
                if not skip_unfit or head.options:
                    raise
                log.warning(f"{error} It is left out.")
        return failures

    @cached_property
    def profiler(self) -> Profiler:
        first = self.trainers[0]
        rows = [Row(variant.head, self.train, first.radius(variant)) for variant in self.variants]
        isolate = first.runtime.device.type == "cuda"
        return Profiler(first.factory, first.runtime, _COST_SECONDS, isolate, rows)

    def fitted(self, variant: Variant, fold: int) -> FittedNetwork:
        if (fold, variant.name) not in self._fitted:
            if self.train == "full":
                # Full models are large, so only one head's are held at a time.
                self._fitted = {key: value for key, value in self._fitted.items() if key[1] == variant.name}
            self._fit(self.trainers[fold], self.variants if self.train == "head" else [variant])
        return self._fitted[fold, variant.name]

    def _fit(self, trainer: FoldTrainer, variants: Sequence[Variant]) -> None:
        frozen = self.train == "head"
        heads = trainer.train_frozen(variants) if frozen else [trainer.train_full(variants[0])]
        predicted, failed = trainer.predict(heads, frozen)
        for head in heads:
            encoders = cast(list[Encoder], list(head.model.encoders)) or [trainer.shared.encoder]
            self._fitted[trainer.fold.number, head.name] = FittedNetwork(
                Model(encoders, head.model.head),
                trainer.task.patches.side,
                trainer.runtime,
                best_epochs=[member.progress.best_epoch for member in head.members],
                name=head.name,
                predicted=predicted,
                error=head.error or (Diverged(head.name) if head.name in failed else None),
            )


class HeadOnBackbone(Method):
    collective = True

    def __init__(self, variant: Variant, group: HeadGroup, data: str | None) -> None:
        self.variant, self.group, trainer = variant, group, group.trainers[0]
        settings = {
            "head": {**variant.head.describe(), "spec": variant.head.spec.rpartition("/")[2]},
            "backbone": {**trainer.backbone.describe(), "spec": trainer.backbone.spec.rpartition("/")[2]},
            "backbone_weights": trainer.given and trainer.given.digest,
            **asdict(trainer.settings),
            "data": data,
            "device": trainer.runtime.device.type,
            "precision": trainer.runtime.precision,
            "processes": trainer.runtime.size,
        }
        identity = network_identity(variant, group.train, trainer.backbone)
        self.identity = identity.replaced(seed=trainer.seed, settings=without_folders(settings))
        self.inherited_footprint = trainer.inherited_footprint

    def fit(self, split: Split) -> FittedNetwork:
        return self.group.fitted(self.variant, split.fold.number)

    def learns_true_value(self, folds: Sequence[FittedNetwork]) -> bool:
        return all(takes_label_sd(member.loss) for member in folds[0].model.head.members())

    def describe(self, folds: Sequence[FittedNetwork]) -> Description:
        group, model, trainer = self.group, folds[0].model, self.group.trainers[0]
        with blaming(self.variant.head):
            cost = group.profiler.cost(self.variant.head, group.train, trainer.radius(self.variant))
        about = self.identity.model.replaced(
            members=len(model.head.members()),
            backbones=len(model.encoders),
            best_epochs=[fold.best_epochs for fold in folds],
        )
        same_start = len(model.encoders) > 1 and trainer.given
        notes = ("All members' backbones started from the same given weights.",) if same_start else ()
        return Description(self.identity.replaced(model=about), cost, *group.profiler.environment(), notes=notes)

    def save(self, folds: Sequence[FittedNetwork], folder: Path) -> None:
        about = {"format": FORMAT, "targets": [asdict(fold.model.head.target) for fold in folds]}
        save_weights(folder / HEAD_FILE, {f"fold{number}": fold.model.head for number, fold in enumerate(folds)}, about)
        trainers, modules = self.group.trainers, dict[str, nn.Module]()
        for number, (fold, trainer) in enumerate(zip(folds, trainers, strict=True)):
            modules |= {f"fold{number}.encoder{index}": encoder for index, encoder in enumerate(fold.model.encoders)}
            modules[f"fold{number}.point"] = trainer.shared.point.point
        learnt = [Footprint.of(t.task, t.fold, Role.TRAIN, Role.VALIDATION) + t.inherited_footprint for t in trainers]
        about |= {"trained_on": [footprint.text() for footprint in learnt], "train": self.group.train}
        save_weights(folder / BACKBONE_FILE, modules, about)

    @classmethod
    def load(cls, result: Result, fold: int, loading: Loading) -> Network:
        return load_network(result, fold, loading)
