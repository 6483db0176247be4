"""The default network for a table, whose rows are packed as pixels."""

import torch
from torch import Tensor, nn

from canopy_bench.backbones.base import Backbone, InputShape

_DROPOUT = 0.1
_FURTHEST = 4.0
_PASSED_ON = 16


class RowMLP(Backbone):
    """A perceptron on each row of a table by itself."""

    learning_rate = 5e-3
    crop = 1
    is_known: Tensor
    mixture: Tensor

    def __init__(self, shape: InputShape, width: int = 32, hidden: int = 96, depth: int = 3) -> None:
        if not (2 <= width <= 1024 and 2 <= hidden <= 4096 and 1 <= depth <= 16):
            raise ValueError("width must be between 2 and 1024, hidden between 2 and 4096, and depth between 1 and 16.")
        inputs = shape.bands * shape.dates
        # The layers learn the height alone, but its spread may follow other predictors. So the heads get those too.
        mixture = nn.init.orthogonal_(torch.empty(inputs, min(inputs, _PASSED_ON)))
        super().__init__(width + mixture.shape[1])
        self.register_buffer("mixture", mixture)
        self.register_buffer("is_known", torch.zeros(inputs))
        self.layers = nn.Sequential()
        for size in [inputs] + [hidden] * (depth - 1):
            self.layers.extend([nn.Linear(size, hidden), nn.GELU()])
        self.layers.extend([nn.Dropout(_DROPOUT), nn.Linear(hidden, width)])

    def forward(self, images: Tensor) -> Tensor:
        rows = images.flatten(1, 2).movedim(1, -1).clamp(-_FURTHEST, _FURTHEST)
        # The weights of a category that training never met are still random, so it is left out.
        if self.training:
            self.is_known.add_(rows.abs().sum(dim=(0, 1, 2))).sign_()
        else:
            rows = rows * self.is_known
        return torch.cat([self.layers(rows), rows @ self.mixture], dim=-1).movedim(-1, 1)
