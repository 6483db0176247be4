"""One training step, as both training and the cost measurement take it."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from canopy_bench.methods.neural.model import Model
from canopy_bench.methods.neural.runtime import Runtime
from canopy_heads import SparseLabels, sparse_loss

WEIGHT_DECAY = 1e-2
MAX_GRADIENT_NORM = 1.0


class Stepper:
    """AdamW on a model's weights. Nothing in a step reads a value back from the device."""

    def __init__(self, model: Model, radius: int, runtime: Runtime) -> None:
        self.model, self.radius, self.runtime = model.to(runtime.device), radius, runtime
        self.weights = [weight for weight in model.parameters() if weight.requires_grad]
        self.optimiser = torch.optim.AdamW(self.weights, weight_decay=WEIGHT_DECAY, fused=True)
        forward = DistributedDataParallel(model, static_graph=True) if runtime.size > 1 else model
        self.forward: Callable[[Tensor], Tensor] = torch.compile(forward) if runtime.compile else forward

    def step(self, inputs: Tensor, labels: SparseLabels, learning_rate: float) -> Tensor:
        self.optimiser.param_groups[0]["lr"] = learning_rate
        with self.runtime.autocast():
            parameters = self.forward(inputs)
        loss = sparse_loss(self.model.head.loss, parameters, labels, self.radius)
        if self.runtime.size > 1:
            # Processes' gradients are averaged; weigh them so that every label counts alike.
            count = len(labels.height)
            total = self.runtime.add_up(torch.full((), float(count), device=self.runtime.device))
            loss = loss * (count * self.runtime.size / total.clamp(min=1))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.weights, MAX_GRADIENT_NORM, foreach=True)
        self.optimiser.step()
        self.optimiser.zero_grad()
        return loss.detach()
