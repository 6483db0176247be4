"""The pieces of work that are measured, each on fresh weights and one random input."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from canopy_bench.backbones import Backbone
from canopy_bench.methods.neural.batches import batch_of_patches
from canopy_bench.methods.neural.examples import PatchLabels
from canopy_bench.methods.neural.model import Encoder, Model, ModelFactory
from canopy_bench.methods.neural.plugins import Component
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.methods.neural.train_state import Stepper
from canopy_evaluators.cost.latency import Work, fastest_convolutions, measure_in_turns
from canopy_evaluators.cost.memory import peak_memory
from canopy_evaluators.cost.operations import count_operations

_LABELS_A_PIXEL = 200 / 256**2
_LABELS_A_TRACK = 20


class Parts:
    """It makes encoders, their optimisers' moments and random inputs, each when it is first asked for.

    Workloads that are timed in turns share them, and so hold no more memory than the largest.
    """

    def __init__(self, factory: ModelFactory, width: int, device: torch.device) -> None:
        self.factory, self.width, self.device = factory, width, device
        self.moments: defaultdict[Tensor, Any] = defaultdict(dict)
        self._encoders: list[Encoder] = []
        self._trainable: list[Tensor] = []

    def encoders(self, count: int) -> Sequence[Encoder]:
        while len(self._encoders) < count:
            encoder = self.factory.encoder().to(self.device)
            self._encoders.append(encoder)
            self._trainable += [weight for weight in encoder.parameters() if weight.requires_grad]
        return self._encoders[:count]

    @cached_property
    def images(self) -> Tensor:
        return torch.randn(1, *self.factory.shape).to(self.device)

    @cached_property
    def features(self) -> Tensor:
        shape = self.factory.shape
        return torch.randn(1, shape.height, shape.width, self.width).movedim(-1, 1).to(self.device)

    def set_learning(self, learning: bool) -> None:
        for encoder in self._encoders:
            encoder.train(learning)
        for weight in self._trainable:
            weight.requires_grad_(learning)

    def renew_if_diverged(self) -> None:
        """One head's loss of NaN must not reach the next head."""
        if not self.moments or torch.nn.utils.get_total_norm(self._trainable).isfinite():
            return
        self.moments.clear()
        for encoder in self._encoders:
            encoder.load_state_dict(self.factory.encoder().state_dict())


@dataclass(frozen=True)
class Workload:
    """Equal ones are measured once, such as inference with and without the shift loss."""

    factory: ModelFactory = field(hash=False)
    head: Component = field(hash=False)
    runtime: Runtime
    width: int
    encoders: int
    """0 for the head alone."""
    train: str | None = None
    """None for inference, else `head` or `full`."""
    radius: int = 0

    def counts(self) -> dict[str, Any]:
        parts = self.new_parts()
        model, inputs = self._model(parts), self._inputs(parts)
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

    def memory(self) -> dict[str, Any]:
        """Measures the peak on parts that nothing else uses."""
        device = self.runtime.device
        with _as_in_use(self.runtime, models=2):
            if device.type == "cuda":
                # cuDNN's trials and cuBLAS's lasting workspaces take memory that is not the model's.
                self._reach_peak()
            with peak_memory(device) as peak:
                self._reach_peak()
        return vars(peak)

    def new_parts(self) -> Parts:
        return Parts(self.factory, self.width, self.runtime.device)

    def work(self, parts: Parts) -> Work:
        def prepare() -> None:
            if self.encoders:
                parts.renew_if_diverged()
                parts.set_learning(self.train == "full")

        model = self._model(parts)
        model.head.train(self.train is not None)
        prepare()
        return Work(self._step(model, parts) if self.train else self._inference(model, parts), prepare)

    def _reach_peak(self) -> None:
        call = self.work(self.new_parts()).call
        # A step's peak comes the second time, once the optimiser has its moments.
        for _ in range(2 if self.train or self.runtime.device.type == "cuda" else 1):
            call()

    def _model(self, parts: Parts) -> Model:
        model = Model(parts.encoders(self.encoders), self.factory.head(self.head, self.width))
        return model.to(self.runtime.device).eval()

    def _inputs(self, parts: Parts) -> Tensor:
        return parts.images if self.encoders else parts.features

    def _inference(self, model: Model, parts: Parts) -> Callable[[], Tensor]:
        forward, inputs = torch.compile(model) if self.runtime.compile else model, self._inputs(parts)

        def infer() -> Tensor:
            with torch.no_grad(), self.runtime.autocast():
                parameters = forward(inputs)
            return model.head.quantiles(parameters.movedim(1, -1).flatten(0, 2), model.head.levels)

        return infer

    def _step(self, model: Model, parts: Parts) -> Callable[[], Tensor]:
        stepper = Stepper(model, self.radius, self.runtime)
        if self.train == "full":
            for optimiser in stepper.optimisers:
                optimiser.state = parts.moments
        batch = batch_of_patches(self._inputs(parts), [self._labels()], self.runtime)
        return lambda: stepper.step(batch, 1e-6)

    def _labels(self) -> PatchLabels:
        shape, target, random = self.factory.shape, self.factory.target, np.random.RandomState(0)
        number = np.arange(max(round(_LABELS_A_PIXEL * shape.height * shape.width), _LABELS_A_TRACK))
        row, col = (random.randint(side, size=len(number), dtype=np.int64) for side in shape[2:])
        height = np.abs(random.normal(target.centre, target.scale, len(number))).astype(np.float32)
        return PatchLabels(number, row, col, height, number // _LABELS_A_TRACK)


def time_in_turns(workloads: Sequence[Workload], seconds: float) -> dict[str, Any]:
    """Gives the `latencies` of workloads that have one factory and one runtime."""
    parts, runtime = workloads[0].new_parts(), workloads[0].runtime
    with _as_in_use(runtime, models=len(workloads)):
        works = [workload.work(parts) for workload in workloads]
        if runtime.compile or runtime.device.type == "cuda":
            # Compiling and cuDNN's trials would make a short call seem long enough to need no warm caches.
            for work in works:
                work.prepare()
                work.call()
        return {"latencies": measure_in_turns(works, runtime.device, seconds)}


@contextmanager
def _as_in_use(runtime: Runtime, models: int) -> Iterator[None]:
    """Each of so many models runs as fast as it would in a process that had no other."""
    with fastest_convolutions():
        if not runtime.compile:
            yield
            return
        torch.compiler.reset()
        # After a few models it would stop compiling without a word, and after two shapes compile for any shape.
        config: Any = torch.compiler.config
        with config.patch(
            recompile_limit=models * config.recompile_limit,
            accumulated_recompile_limit=models * config.accumulated_recompile_limit,
            automatic_dynamic_shapes=False,
        ):
            yield
