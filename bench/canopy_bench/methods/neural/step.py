"""One training step, as both training and the cost measurement take it."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.optim import AdamW, Optimizer

from canopy_bench.backbones import Backbone
from canopy_bench.methods.neural.model import Model
from canopy_bench.methods.neural.orthogonal import Muon
from canopy_bench.methods.neural.runtime import Runtime
from canopy_heads import SparseLabels, sparse_loss

WEIGHT_DECAY = 1e-2
MAX_GRADIENT_NORM = 1.0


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
        self.forward: Callable[[Tensor], Tensor] = torch.compile(forward) if runtime.compile else forward

    def step(
        self, inputs: Tensor, labels: SparseLabels, learning_rate: float, label_sd: Tensor | None = None
    ) -> Tensor:
        with self.runtime.autocast():
            parameters = self.forward(inputs)
        loss = sparse_loss(self.model.head.loss, parameters, labels, self.radius, label_sd)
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
