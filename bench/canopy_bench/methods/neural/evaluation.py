"""Trained heads' predictions for one fold's calibration and test labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np
from torch import Tensor

from canopy_bench.core.errors import InputError
from canopy_bench.methods.neural.feed import Feed
from canopy_bench.methods.neural.inference import (
    Columns,
    Predictor,
    border_predictor,
    predict_labels,
    quantile_predictor,
)
from canopy_bench.methods.neural.model import Encoder, Model
from canopy_bench.methods.neural.stages import FoldTrainer, Trained, Variant
from canopy_bench.methods.neural.trainee import Diverged
from canopy_bench.tasks import Role
from canopy_heads import SparseLabels

_BORDER = "+border"  # not a name that a variant can have


@dataclass
class Outcome:
    model: Model
    """Whole: it takes images."""
    best_epochs: list[int]
    error: InputError | None
    calibration: Columns = field(default_factory=dict)
    test: Columns = field(default_factory=dict)


@dataclass
class FoldEvaluator:
    trainer: FoldTrainer
    train: str
    border: Columns | None = None
    """From the shared backbone's point prediction, so that every result has the same border labels."""

    def outcomes(self, variants: Sequence[Variant]) -> list[Outcome]:
        trainer, frozen = self.trainer, self.train == "head"
        trained = trainer.train_frozen(variants) if frozen else list(map(trainer.train_full, variants))
        sound = [(variant, own) for variant, own in zip(variants, trained, strict=True) if not own.error]
        predictors = {variant.name: self._predictor(own) for variant, own in sound}
        border = {_BORDER: border_predictor(Model([], trainer.shared.point), trainer.task.scheme.border_step)}
        calibration = predict_labels(self._feed(Role.CALIBRATION, frozen), predictors)
        test = predict_labels(self._feed(Role.TEST, frozen), predictors | border if frozen else predictors)
        if self.border is None:
            self.border = (test if frozen else predict_labels(self._feed(Role.TEST, True), border)).get(_BORDER, {})
        return [
            self._outcome(variant.name, own, calibration.get(variant.name, {}), test.get(variant.name, {}))
            for variant, own in zip(variants, trained, strict=True)
        ]

    def _predictor(self, trained: Trained) -> Predictor:
        predict = quantile_predictor(trained.model, self.trainer.runtime)

        def guarded(inputs: Tensor, labels: SparseLabels) -> dict[str, Tensor]:
            with trained.trainees[0].guarded():
                return predict(inputs, labels)
            return {}

        return guarded

    def _feed(self, role: Role, frozen: bool) -> Feed:
        return Feed(self.trainer.examples(role), self.trainer.runtime, self.trainer.frozen if frozen else None)

    def _outcome(self, name: str, trained: Trained, calibration: Columns, test: Columns) -> Outcome:
        encoders = cast(list[Encoder], list(trained.model.encoders)) or [self.trainer.shared.encoder]
        finite = all(np.isfinite(values).all() for columns in (calibration, test) for values in columns.values())
        error = trained.error or (None if finite else Diverged(name))
        epochs = [trainee.progress.best_epoch for trainee in trained.trainees]
        return Outcome(Model(encoders, trained.model.head), epochs, error, calibration, test)
