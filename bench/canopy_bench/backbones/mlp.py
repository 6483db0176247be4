"""The default network for a table, whose rows are packed as pixels."""

import torch
from torch import Tensor, nn

from canopy_bench.backbones.base import Backbone, InputShape


class RowMLP(Backbone):
    """A perceptron on each row of a table, or on each pixel by itself."""

    learning_rate = 3e-3
    crop = 1

    def __init__(self, shape: InputShape, width: int = 32, hidden: int = 128) -> None:
        if not (2 <= width <= 1024 and 2 <= hidden <= 4096):
            raise ValueError("width must be between 2 and 1024, and hidden between 2 and 4096.")
        super().__init__(width)
        self.layers = nn.Sequential(nn.Linear(shape.bands * shape.dates, hidden), nn.GELU(), nn.Linear(hidden, width))

    def forward(self, images: Tensor) -> Tensor:
        rows = images.flatten(1, 2).movedim(1, -1)
        return torch.movedim(self.layers(rows.clamp(-4, 4)), -1, 1)
