"""What workloads are built from. Those that are timed in turns share it, and so hold no more than the largest."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from canopy_bench.methods.neural.model import Blueprint, Encoder


class Parts:
    """Encoders, their optimisers' moments and random inputs, each made when it is first asked for."""

    def __init__(self, blueprint: Blueprint, width: int, device: torch.device) -> None:
        self.blueprint, self.width, self.device = blueprint, width, device
        self.moments: defaultdict[Tensor, Any] = defaultdict(dict)
        self._encoders: list[Encoder] = []
        self._trainable: list[Tensor] = []

    def encoders(self, count: int) -> Sequence[Encoder]:
        while len(self._encoders) < count:
            encoder = self.blueprint.encoder().to(self.device)
            self._encoders.append(encoder)
            self._trainable += [weight for weight in encoder.parameters() if weight.requires_grad]
        return self._encoders[:count]

    @cached_property
    def images(self) -> Tensor:
        return torch.randn(1, *self.blueprint.shape).to(self.device)

    @cached_property
    def features(self) -> Tensor:
        shape = self.blueprint.shape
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
            encoder.load_state_dict(self.blueprint.encoder().state_dict())
