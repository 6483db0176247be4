"""A head on a backbone, as a method. The heads of one run share the backbone and every pass over the data."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.core.provenance import without_folders
from canopy_bench.methods.base import Loading, Method, Split
from canopy_bench.methods.neural.cost.profiler import Profiler, Row
from canopy_bench.methods.neural.inference import Network
from canopy_bench.methods.neural.plugins import (
    DEFAULT_BACKBONE,
    TABLE_BACKBONE,
    BrokenPlugin,
    Component,
    UnfitHead,
    blaming,
)
from canopy_bench.methods.neural.stages import BORDER, FoldTrainer, TrainedHead, Variant
from canopy_bench.methods.neural.stored import load_network, network_names
from canopy_bench.methods.neural.weights import save_weights
from canopy_bench.results import Result
from canopy_bench.results.folder import BACKBONE_FILE, HEAD_FILE
from canopy_bench.results.record import FORMAT, Cost, Identity, ModelInfo
from canopy_bench.scoring.outputs import Description
from canopy_bench.tasks import Fold, Role
from canopy_bench.tasks.footprint import Footprint
from canopy_bench.tasks.label_values import Columns
from canopy_heads import Head
from canopy_heads.conformance import check_shapes
from canopy_heads.shift import takes_label_sd

NETWORK = "network"
_COST_SECONDS = 0.1
_ADDITIVE = ("params", "macs", "flops", "_ms", "_ms_sd", "_ms_median")
_BYTES_A_WEIGHT = 4


def network_identity(variant: Variant, train: str, backbone: Component) -> Identity:
    suffix = "+full" if train == "full" else ""
    if backbone.name not in (DEFAULT_BACKBONE, TABLE_BACKBONE):
        suffix += f"+{backbone.name}-pretrained" if backbone.options.get("pretrained") else f"+{backbone.name}"
    head = variant.head.name
    model = ModelInfo(
        base=head + suffix, method=NETWORK, head=head, shift=variant.shift, train=train, backbone=backbone.name
    )
    return Identity(name=variant.name + suffix, model=model)


@dataclass(frozen=True)
class FittedNetwork(Network):
    fold: Fold
    heads: Sequence[TrainedHead]
    """One for each inner fold."""

    def predict_labels(self, labels: pd.DataFrame) -> Columns:
        """A label gets the mean of the networks that did not learn from it."""
        if error := next((head.error for head in self.heads if head.error), None):
            raise error
        numbers, left_out_by = labels.index.to_numpy(), self.fold.inner_of(labels["block"].to_numpy())
        each = [
            rows.read(name, numbers) | (rows.read(BORDER, numbers) if BORDER in rows else {})
            for name, rows in ((head.name, head.predicted) for head in self.heads)
        ]
        if len(each) == 1:
            return each[0]
        unseen = (left_out_by < 0) | (left_out_by == np.arange(len(each))[:, None])
        means = {name: np.mean([part[name] for part in each], 0, np.float32, where=unseen) for name in each[0]}
        return {name: np.asarray(mean > 0.5 if name == "border" else mean) for name, mean in means.items()}

    def curves(self) -> Iterator[dict[str, object]]:
        for number, head in enumerate(self.heads):
            place = {"fold": self.fold.number, "inner_fold": None if self.fold.inner is None else number}
            curves = {"backbone": head.backbone.curve} | {state.name: state.curve for state in head.members}
            for network, curve in curves.items():
                for epoch, (training, validation) in enumerate(curve, 1):
                    losses = {"training_loss": training, "validation_loss": validation}
                    yield {**place, "network": network, "epoch": epoch, **losses}


@dataclass
class HeadGroup:
    """The heads of one run share their trainers, and are measured together."""

    trainers: Sequence[Sequence[FoldTrainer]]
    """By fold and inner fold."""
    train: str
    variants: list[Variant] = field(default_factory=list)
    _frozen: dict[int, list[list[TrainedHead]]] = field(default_factory=dict)
    """By fold, inner fold and variant. All are trained when the first is asked for."""

    @property
    def first(self) -> FoldTrainer:
        return self.trainers[0][0]

    def check(self, heads: Sequence[Component], shifts: Sequence[bool], skip_unfit: bool) -> list[InputError]:
        """Takes on the heads that keep their contract, and gives the errors of the others."""
        width, failures = self.first.check_backbone(), list[InputError]()
        for head in heads:
            try:
                with blaming(head), torch.random.fork_rng(devices=[]):
                    built = [trainer.factory.head(head, width) for fold in self.trainers for trainer in fold]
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
        first = self.first
        rows = [Row(variant.head, self.train, first.radius(variant)) for variant in self.variants]
        isolate = first.runtime.device.type == "cuda"
        return Profiler(first.factory, first.runtime, _COST_SECONDS, isolate, rows)

    def fitted(self, variant: Variant, fold: Fold) -> FittedNetwork:
        trainers = next(trainers for trainers in self.trainers if trainers[0].fold.number == fold.number)
        if self.train == "full":
            heads = [each.predict([each.train_full(variant)], frozen=False)[0] for each in trainers]
        else:
            if fold.number not in self._frozen:
                trained = [each.predict(each.train_frozen(self.variants), frozen=True) for each in trainers]
                self._frozen[fold.number] = trained
            heads = [head for together in self._frozen[fold.number] for head in together if head.name == variant.name]
        models = tuple(head.model for head in heads)
        return FittedNetwork(models, self.first.task.patches.side, self.first.runtime, True, fold, heads)


class HeadOnBackbone(Method):
    collective = True

    def __init__(self, variant: Variant, group: HeadGroup, seed: int, data: str | None) -> None:
        self.variant, self.group, trainer = variant, group, group.first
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
        self.identity = identity.replaced(seed=seed, settings=without_folders(settings))
        self.inherited_footprint = trainer.inherited_footprint

    def fit(self, split: Split) -> FittedNetwork:
        return self.group.fitted(self.variant, split.fold)

    def learns_true_value(self, folds: Sequence[FittedNetwork]) -> bool:
        return all(takes_label_sd(member.loss) for member in folds[0].models[0].head.members())

    def describe(self, folds: Sequence[FittedNetwork]) -> Description:
        group, model, trainer = self.group, folds[0].models[0], self.group.first
        about = self.identity.model.replaced(
            members=len(model.head.members()),
            backbones=len(model.encoders),
            best_epochs=[[state.best_epoch for head in fold.heads for state in head.members] for fold in folds],
        )
        same_start = len(model.encoders) > 1 and trainer.given
        notes = ("All members' backbones started from the same given weights.",) if same_start else ()
        versions, hardware = group.profiler.environment()
        identity, curves = self.identity.replaced(model=about), [row for fold in folds for row in fold.curves()]
        return Description(identity, versions=versions, hardware=hardware, notes=notes, curves=curves)

    def cost(self, result: Result, loading: Loading) -> Cost:
        group, head = self.group, self.variant.head
        with blaming(head):
            cost = group.profiler.cost(head, group.train, group.first.radius(self.variant))
        return _of_all(cost, len(group.trainers[0]))

    def save(self, folds: Sequence[FittedNetwork], folder: Path) -> None:
        heads, backbones, learnt = dict[str, Head](), dict[str, nn.Module](), []
        for fitted in folds:
            fold = fitted.fold
            names = network_names(fold.number, 0 if fold.inner is None else len(fitted.heads))
            for name, trained in zip(names, fitted.heads, strict=True):
                heads[name] = trained.model.head
                backbones |= {f"{name}.encoder{index}": each for index, each in enumerate(trained.model.encoders)}
                backbones[f"{name}.point"] = trained.backbone.point.point
            footprint = Footprint.of(self.group.first.task, fold, Role.TRAIN, Role.VALIDATION)
            learnt.append(footprint + self.inherited_footprint)
        about = {"format": FORMAT, "targets": [asdict(head.target) for head in heads.values()]}
        save_weights(folder / HEAD_FILE, heads, about)
        about |= {"trained_on": [footprint.text() for footprint in learnt], "train": self.group.train}
        save_weights(folder / BACKBONE_FILE, backbones, about)

    @classmethod
    def load(cls, result: Result, fold: int, loading: Loading) -> Network:
        return load_network(result, fold, loading)


def _of_all(cost: Cost, networks: int) -> Cost:
    """A fold's networks have one layout and run in turn, so counts and times add up, and so does their storage."""
    if networks == 1:
        return cost
    figures = {key: value for key, value in cost.to_json().items() if isinstance(value, int | float)}
    added = {key: value * networks for key, value in figures.items() if key.endswith(_ADDITIVE)}
    other_weights_mib = (networks - 1) * (cost.params or 0) * _BYTES_A_WEIGHT / 2**20
    held = {key: value + other_weights_mib for key, value in figures.items() if key.endswith("_mib")}
    return cost.replaced(**added, **held, head=cost.head and _of_all(cost.head, networks))
