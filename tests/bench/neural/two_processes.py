"""Run under torchrun: a step of two processes must equal one process's step on the joined batch."""

import copy

import torch

from canopy_bench.methods.neural.batches import Batch
from canopy_bench.methods.neural.model import Model
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.methods.neural.train_state import Stepper
from canopy_evaluators.levels import STANDARD_LEVELS
from canopy_heads import SparseLabels, Target
from canopy_heads.quantile import QuantileHead
from tests.benchmarks.plain import random_tracks

with Runtime.choose("cpu", "float32").active() as runtime:
    torch.manual_seed(0)
    model = Model([], QuantileHead(4, Target(STANDARD_LEVELS, 10, 5)))
    steppers = Stepper(model, 1, runtime), Stepper(copy.deepcopy(model), 1, Runtime(runtime.device))
    for kept in (60, 45, 30, 0, 60):  # even, uneven, none for the second process, none at all, even
        features = torch.randn(2, 4, 12, 12)
        labels = SparseLabels(*(column[:kept] for column in random_tracks(2, 12, 30, kept)[2]))
        own = SparseLabels(*(column[labels.patch == runtime.rank] for column in labels))
        own = own._replace(patch=0 * own.patch, track=own.track.unique(return_inverse=True)[1])
        steppers[0].step(Batch(features[[runtime.rank]], own), 0.01)
        steppers[1].step(Batch(features, labels), 0.01)
        moments = [[state["exp_avg"] for _, state in stepper.moments()] for stepper in steppers]
        torch.testing.assert_close(*moments, atol=1e-5, rtol=1e-3)
    print("equal")
