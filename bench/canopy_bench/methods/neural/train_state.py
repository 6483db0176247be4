"""One model in training: its steps, its progress, its best weights, and its checkpoint."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field
from functools import cached_property
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.optim import AdamW, Optimizer
from torch.optim.swa_utils import get_ema_multi_avg_fn

from canopy_bench.backbones import Backbone
from canopy_bench.core.errors import InputError
from canopy_bench.methods.base import MethodFailed
from canopy_bench.methods.neural.model import Model, state_of, stored_copy
from canopy_bench.methods.neural.muon import Muon
from canopy_bench.methods.neural.plugins import BrokenPlugin
from canopy_bench.methods.neural.runtime import Runtime, is_out_of_memory
from canopy_heads import Head, SparseLabels
from canopy_heads.shift import loss_nearby, nearby

WEIGHT_DECAY = 1e-2
MAX_GRADIENT_NORM = 1.0
AVERAGED_SHARE = 0.15
"""Of the steps so far: how far back the average of the weights reaches."""


def batch_loss(
    forward: Callable[[Tensor, SparseLabels], Tensor],
    head: Head,
    inputs: Tensor,
    labels: SparseLabels,
    label_sd: Tensor | None,
    radius: int,
    runtime: Runtime,
) -> Tensor:
    with runtime.autocast():
        parameters = forward(inputs, nearby(labels, radius, inputs.shape))
    return loss_nearby(head.loss, parameters, labels, inputs.shape, label_sd)


class Stepper:
    """The optimisers of a model's weights. Nothing in a step reads a value back from the device."""

    def __init__(self, model: Model, radius: int, runtime: Runtime) -> None:
        self.model, self.radius, self.runtime = model.to(runtime.device), radius, runtime
        self.weights = [weight for weight in model.parameters() if weight.requires_grad]
        orthogonal = [part for part in model.modules() if isinstance(part, Backbone) and part.orthogonal_steps]
        matrices = [w for part in orthogonal for w in part.parameters() if w.requires_grad and w.ndim > 1]
        others = [weight for weight in self.weights if not any(weight is matrix for matrix in matrices)]
        self.optimisers: list[Optimizer] = [AdamW(others, weight_decay=WEIGHT_DECAY, fused=True)]
        if matrices:
            self.optimisers.append(Muon(matrices))
        forward = DistributedDataParallel(model, static_graph=True) if runtime.size > 1 else model
        self.forward: Callable[..., Tensor] = torch.compile(forward) if runtime.compile else forward

    def step(
        self, inputs: Tensor, labels: SparseLabels, learning_rate: float, label_sd: Tensor | None = None
    ) -> Tensor:
        loss = batch_loss(self.forward, self.model.head, inputs, labels, label_sd, self.radius, self.runtime)
        if self.runtime.size > 1:
            # Processes' gradients are averaged; weigh them so that every label counts alike.
            count = len(labels.height)
            total = self.runtime.add_up(torch.full((), float(count), device=self.runtime.device))
            loss = loss * (count * self.runtime.size / total.clamp(min=1))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.weights, MAX_GRADIENT_NORM, foreach=True)
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = learning_rate
            optimiser.step()
            optimiser.zero_grad()
        return loss.detach()

    def moments(self) -> list[tuple[Tensor, dict[str, Tensor]]]:
        """Each weight with what its optimiser remembers of it."""
        return [(weight, o.state[weight]) for o in self.optimisers for weight in o.param_groups[0]["params"]]


class Diverged(MethodFailed):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"Training {name} diverged: its loss or its predictions are not finite. "
            "Lower --learning-rate, and check the labels for fill values."
        )


class Losses(NamedTuple):
    training: float
    """The mean over an epoch's steps."""
    validation: float
    """Of the averaged weights, at its end."""


@dataclass
class Progress:
    steps: int = 0
    best_loss: float = math.inf
    best_epoch: int = 0
    epochs: int = 0
    finished: bool = False


@dataclass
class TrainState:
    name: str
    key: str
    """Of its cache entry: a digest of all that decides its weights."""
    model: Model
    radius: int
    seed: int
    runtime: Runtime
    is_plugin: bool = False
    progress: Progress = field(default_factory=Progress)
    best: dict[str, Tensor] = field(default_factory=dict)
    error: InputError | None = None
    curve: list[Losses] = field(default_factory=list)
    """By epoch."""

    @cached_property
    def summed_loss(self) -> Tensor:
        """Over this epoch's steps so far. It stays on the device."""
        return torch.zeros((), device=self.runtime.device)

    @cached_property
    def stepper(self) -> Stepper:
        return Stepper(self.model, self.radius, self.runtime)

    @cached_property
    def average(self) -> Model:
        """What is validated and kept. The weights themselves follow the last few batches, which is enough
        to move a coverage by 0.02 where intervals are a few decimetres wide."""
        return copy.deepcopy(self.stepper.model).eval().requires_grad_(False)

    @cached_property
    def _averaged_weights(self) -> list[Tensor]:
        pairs = zip(self.average.parameters(), self.model.parameters(), strict=True)
        return [averaged for averaged, weight in pairs if weight.requires_grad]

    def learn(self, inputs: Tensor, labels: SparseLabels, learning_rate: float, label_sd: Tensor | None = None) -> None:
        self.summed_loss.add_(self.stepper.step(inputs, labels, learning_rate, label_sd))
        blend = get_ema_multi_avg_fn(1 - 1 / (1 + AVERAGED_SHARE * self.progress.steps))
        blend(self._averaged_weights, self.stepper.weights, None)
        for kept, current in zip(self.average.buffers(), self.model.buffers(), strict=True):
            kept.copy_(current)
        self.progress.steps += 1

    @property
    def active(self) -> bool:
        return not self.progress.finished and self.error is None

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Divergence, or an error in a plugin's code, stops this model and not the others."""
        try:
            yield
        except Diverged as error:
            self.error = error
        except Exception as error:
            if not self.is_plugin or is_out_of_memory(error):
                raise
            self.error = BrokenPlugin(self.name, error)
            if self.runtime.size > 1:
                # The other processes may not have failed, and would wait for this one. So the whole run ends.
                raise InputError(str(self.error)) from error

    def end_epoch(self, losses: Losses, epochs: int, patience: int) -> None:
        if not math.isfinite(losses.validation):
            raise Diverged(self.name)
        self.curve.append(losses)
        self.summed_loss.zero_()
        progress = self.progress
        progress.epochs += 1
        if losses.validation < progress.best_loss:
            progress.best_loss, progress.best_epoch = losses.validation, progress.epochs
            self.best = state_of(self.average)
        progress.finished = progress.epochs in (epochs, progress.best_epoch + patience)

    def finish(self) -> None:
        """Go back to the best weights, and free what training held."""
        self.model.load_state_dict(self.runtime.share(lambda: self.best))
        self.model.to(self.runtime.device).eval()
        self.best = {}
        for held in ("stepper", "average", "_averaged_weights"):
            vars(self).pop(held, None)

    def checkpoint(self) -> bytes:
        tensors = {f"best.{name}": value for name, value in self.best.items()}
        tensors["progress"] = torch.tensor(astuple(self.progress), dtype=torch.float64)
        tensors["curve"] = torch.tensor(self.curve, dtype=torch.float64)
        if not self.progress.finished:
            tensors["summed_loss"] = stored_copy(self.summed_loss)
            for part in ("model", "average"):
                tensors |= {f"{part}.{name}": value for name, value in state_of(getattr(self, part)).items()}
            for index, (_, moments) in enumerate(self.stepper.moments()):
                tensors |= {f"moments{index}.{name}": stored_copy(value) for name, value in moments.items()}
        return safetensors.torch.save(tensors)

    def resume(self, checkpoint: bytes) -> None:
        parts: dict[str, dict[str, Tensor]] = {}
        for name, value in safetensors.torch.load(checkpoint).items():
            part, _, rest = name.partition(".")
            parts.setdefault(part, {})[rest] = value
        steps, best_loss, best_epoch, epochs, finished = parts["progress"][""].tolist()
        self.progress = Progress(int(steps), best_loss, int(best_epoch), int(epochs), bool(finished))
        self.best = parts.get("best", {})
        self.curve = [Losses(*epoch) for epoch in parts["curve"][""].tolist()]
        if self.progress.finished:
            return
        self.summed_loss.copy_(parts["summed_loss"][""])
        self.model.load_state_dict(parts["model"])
        self.average.load_state_dict(parts["average"])
        for index, (weight, moments) in enumerate(self.stepper.moments()):
            # The fused optimiser needs its moments in the same memory layout as their weight.
            moments |= {
                name: value.to(weight.device) if name == "step" else torch.empty_like(weight).copy_(value)
                for name, value in parts.get(f"moments{index}", {}).items()
            }
