"""Parts that several heads share."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import torch
from torch import Tensor, nn

from canopy_heads.base import Head, Target


class OutputLayer(nn.Conv2d):
    """A 1x1 layer that stays in float32 under autocast: bfloat16 would round 30 m to steps of 12 cm."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__(width, outputs, kernel_size=1)

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            pixels = input.float().movedim(1, -1)
            return nn.functional.linear(pixels, self.weight.flatten(1), self.bias).movedim(-1, 1)


class TwoBranchHead(Head):
    """The paper's layout. Parameter 0 is the point branch, in the labels' unit; the rest are raw outputs."""

    mixed_precision = True

    def __init__(self, width: int, target: Target, outputs: int) -> None:
        super().__init__(width, target)
        self.point = OutputLayer(width, 1)
        self.uncertainty = nn.Sequential(*_hidden(width), *_hidden(width), OutputLayer(width, outputs))

    def forward(self, features: Tensor) -> Tensor:
        point = self.target.centre + self.target.scale * self.point(features)
        pixels = [point.movedim(1, -1), self.uncertainty(features).movedim(1, -1)]
        return torch.cat(pixels, dim=-1).movedim(-1, 1)

    def start_from(self, point_layer: nn.Conv2d) -> None:
        self.point.load_state_dict(point_layer.state_dict())


def normal_quantiles(mean: Tensor, sd: Tensor, levels: Sequence[float]) -> Tensor:
    """Means and SDs (N,) to quantiles (N, len(levels))."""
    return torch.stack([mean + sd * NormalDist().inv_cdf(level) for level in levels], dim=1)


def normal_loss(mean: Tensor, log_variance: Tensor, values: Tensor) -> Tensor:
    """The negative log likelihood of a Gaussian."""
    return 0.5 * (math.log(2 * math.pi) + log_variance + (values - mean) ** 2 * torch.exp(-log_variance))


class _EdgeReplicating(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if not torch.compiler.is_compiling():
            return super().forward(input)
        # torch.compile gets the strides of replication padding's gradient wrong when channels are last.
        rows = torch.cat([input[..., :1, :], input, input[..., -1:, :]], dim=-2)
        return nn.functional.conv2d(torch.cat([rows[..., :1], rows, rows[..., -1:]], dim=-1), self.weight, self.bias)


def _hidden(width: int) -> list[nn.Module]:
    # The paper's 32 groups need its 64 features. With fewer, groups that small would each be one
    # feature, whose level over the patch (bare land or forest) the norm would then erase.
    groups = 32 if width % 64 == 0 else 1
    return [
        _EdgeReplicating(width, width, kernel_size=3, padding=1, padding_mode="replicate"),
        nn.GroupNorm(groups, width),
        nn.ReLU(inplace=True),
    ]
