"""The pieces of work that are measured, each on a model of its own and one random input."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from canopy_bench.backbones import Backbone
from canopy_bench.methods.neural.examples import PatchLabels, sparse_labels
from canopy_bench.methods.neural.model import Blueprint, Model
from canopy_bench.methods.neural.plugins import Component
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.methods.neural.step import Stepper
from canopy_evaluators.cost.latency import fastest_convolutions, measure_latency
from canopy_evaluators.cost.memory import peak_memory
from canopy_evaluators.cost.operations import count_operations

_LABELS_A_PIXEL = 200 / 256**2
_LABELS_A_TRACK = 20


@dataclass(frozen=True)
class Workload:
    blueprint: Blueprint
    head: Component
    runtime: Runtime
    width: int
    encoders: int
    """0 for the head alone."""
    train: str | None = None
    """None for inference, else `head` or `full`."""
    radius: int = 0
    seconds: float = 0.0

    def counts(self) -> dict[str, Any]:
        model, inputs = self._build()
        with self.runtime.autocast():
            executed = count_operations(model.requires_grad_(False), inputs)
        for part in model.modules():
            if isinstance(part, Backbone):
                part.shortcuts = False
        nominal = count_operations(model, inputs)
        return {
            "params": sum(weight.numel() for weight in model.parameters()),
            "macs": nominal.macs,
            "flops": 2 * nominal.macs,
            "executed_macs": executed.macs,
            "executed_flops": 2 * executed.macs,
            "macs_partial": nominal.partial,
            "uncounted_operators": nominal.uncounted,
        }

    def time_and_memory(self) -> dict[str, Any]:
        device = self.runtime.device
        if self.runtime.compile:
            torch.compiler.reset()  # After a few models in one process, it would stop compiling without a word.
        with fastest_convolutions():
            if device.type == "cuda":
                # cuDNN's trials and cuBLAS's lasting workspaces take memory that is not the model's.
                self._warm_call()
            with peak_memory(device) as peak:
                call = self._warm_call()
            latency = measure_latency(call, device, self.seconds)
        return {
            "ms": latency.mean_ms,
            "ms_sd": latency.sd_ms,
            "ms_median": latency.median_ms,
            "repeats": latency.repeats,
            **vars(peak),
        }

    def _warm_call(self) -> Callable[[], object]:
        call = self._call()
        # A step's peak comes the second time, once the optimiser has its moments.
        for _ in range(2 if self.train or self.runtime.device.type == "cuda" else 1):
            call()
        return call

    def _build(self) -> tuple[Model, Tensor]:
        blueprint, shape = self.blueprint, self.blueprint.shape
        model = Model([blueprint.encoder() for _ in range(self.encoders)], blueprint.head(self.head, self.width))
        if self.encoders:
            inputs = torch.randn(1, *shape)
        else:
            inputs = torch.randn(1, shape.height, shape.width, self.width).movedim(-1, 1)
        return model.to(self.runtime.device).eval(), inputs.to(self.runtime.device)

    def _call(self) -> Callable[[], object]:
        model, inputs = self._build()
        if self.train is None:
            forward = torch.compile(model) if self.runtime.compile else model

            def infer() -> Tensor:
                with torch.no_grad(), self.runtime.autocast():
                    parameters = forward(inputs)
                return model.head.quantiles(parameters.movedim(1, -1).flatten(0, 2), model.head.levels)

            return infer
        model.train()
        if self.train == "head":
            model.encoders.requires_grad_(False).eval()
        stepper, labels = Stepper(model, self.radius, self.runtime), sparse_labels([self._labels()], self.runtime)
        return lambda: stepper.step(inputs, labels, 1e-6)

    def _labels(self) -> PatchLabels:
        shape, target, random = self.blueprint.shape, self.blueprint.target, np.random.RandomState(0)
        number = np.arange(max(round(_LABELS_A_PIXEL * shape.height * shape.width), _LABELS_A_TRACK))
        row, col = (random.randint(side, size=len(number), dtype=np.int64) for side in shape[2:])
        height = np.abs(random.normal(target.centre, target.scale, len(number))).astype(np.float32)
        return PatchLabels(number, row, col, height, number // _LABELS_A_TRACK)
