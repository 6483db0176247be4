"""One model in training: its steps, its progress, its best weights, and its checkpoint."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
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
from canopy_bench.methods.neural.batches import Batch
from canopy_bench.methods.neural.model import Model, state_of
from canopy_bench.methods.neural.muon import Muon
from canopy_bench.methods.neural.plugins import BrokenPlugin
from canopy_bench.methods.neural.runtime import Runtime, is_out_of_memory
from canopy_bench.methods.neural.weights import joined_parts, part_of
from canopy_heads import Head
from canopy_heads.shift import loss_nearby, nearby

WEIGHT_DECAY = 1e-2
MAX_GRADIENT_NORM = 1.0
AVERAGED_SHARE = 0.15
"""The average of the weights reaches back over this share of the steps so far."""


def batch_loss(forward: Callable[..., Tensor], head: Head, batch: Batch, radius: int, runtime: Runtime) -> Tensor:
    inputs, labels, label_sd = batch
    with runtime.autocast():
        parameters = forward(inputs, nearby(labels, radius, inputs.shape))
    return loss_nearby(head.loss, parameters, labels, inputs.shape, label_sd)


class Stepper:
    """It holds the optimisers of a model's weights. Nothing in a step reads a value back from the device."""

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

    def step(self, batch: Batch, learning_rate: float) -> Tensor:
        loss = batch_loss(self.forward, self.model.head, batch, self.radius, self.runtime)
        if self.runtime.size > 1:
            # Processes' gradients are averaged; weigh them so that every label counts alike.
            count = len(batch.labels.height)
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
        """Pairs each weight with what its optimiser remembers of it."""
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
class TrainState:
    name: str
    key: str
    """Names its checkpoint in the cache. It is a digest of all that decides the weights."""
    model: Model
    radius: int
    seed: int
    runtime: Runtime
    is_plugin: bool = False
    steps: int = 0
    finished: bool = False
    best: dict[str, Tensor] = field(default_factory=dict)
    error: InputError | None = None
    curve: list[Losses] = field(default_factory=list)
    """By epoch."""

    @cached_property
    def summed_loss(self) -> Tensor:
        """The sum over this epoch's steps stays on the device."""
        return torch.zeros((), device=self.runtime.device)

    @cached_property
    def stepper(self) -> Stepper:
        return Stepper(self.model, self.radius, self.runtime)

    @cached_property
    def average(self) -> Model:
        """This is validated and kept. The weights themselves follow the last few batches, which is enough
        to move a coverage by 0.02 where intervals are a few decimetres wide."""
        return copy.deepcopy(self.stepper.model).eval().requires_grad_(False)

    @cached_property
    def _averaged_weights(self) -> list[Tensor]:
        pairs = zip(self.average.parameters(), self.model.parameters(), strict=True)
        return [averaged for averaged, weight in pairs if weight.requires_grad]

    def learn(self, batch: Batch, learning_rate: float) -> None:
        self.summed_loss.add_(self.stepper.step(batch, learning_rate))
        blend = get_ema_multi_avg_fn(1 - 1 / (1 + AVERAGED_SHARE * self.steps))
        blend(self._averaged_weights, self.stepper.weights, None)
        for kept, current in zip(self.average.buffers(), self.model.buffers(), strict=True):
            kept.copy_(current)
        self.steps += 1

    @property
    def active(self) -> bool:
        return not self.finished and self.error is None

    @property
    def best_epoch(self) -> int:
        """Epochs count from 1."""
        losses = [math.inf, *(epoch.validation for epoch in self.curve)]
        return losses.index(min(losses))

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
        if self.best_epoch == len(self.curve):
            self.best = state_of(self.average)
        self.finished = len(self.curve) in (epochs, self.best_epoch + patience)

    def finish(self) -> None:
        """Goes back to the best weights, and frees what training held."""
        self.model.load_state_dict(self.runtime.share(lambda: self.best))
        self.model.to(self.runtime.device).eval()
        self.best = {}
        for held in ("stepper", "average", "_averaged_weights"):
            vars(self).pop(held, None)

    def checkpoint(self) -> bytes:
        """That of a finished model holds only its best weights and its curve."""
        parts = {"best": self.best}
        if not self.finished:
            parts["progress"] = {"steps": torch.tensor(self.steps), "summed_loss": self.summed_loss}
            parts |= {"model": self.model.state_dict(), "average": self.average.state_dict()}
            parts |= {f"moments{index}": moments for index, (_, moments) in enumerate(self.stepper.moments())}
        return safetensors.torch.save({"curve": torch.tensor(self.curve, dtype=torch.float64), **joined_parts(parts)})

    def resume(self, checkpoint: bytes) -> None:
        tensors = safetensors.torch.load(checkpoint)
        self.best, self.curve = part_of(tensors, "best"), [Losses(*epoch) for epoch in tensors["curve"].tolist()]
        self.finished = "progress.steps" not in tensors
        if self.finished:
            return
        self.steps = int(tensors["progress.steps"])
        self.summed_loss.copy_(tensors["progress.summed_loss"])
        self.model.load_state_dict(part_of(tensors, "model"))
        self.average.load_state_dict(part_of(tensors, "average"))
        for index, (weight, moments) in enumerate(self.stepper.moments()):
            # The fused optimiser needs its moments in the same memory layout as their weight.
            moments |= {
                name: value.to(weight.device) if name == "step" else torch.empty_like(weight).copy_(value)
                for name, value in part_of(tensors, f"moments{index}").items()
            }
