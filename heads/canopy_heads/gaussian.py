"""A Gaussian for each pixel."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from canopy_heads.base import Target
from canopy_heads.layers import TwoBranchHead, check_pixels, normal_loss, normal_quantiles
from canopy_heads.registry import register


@register("gaussian")
class GaussianHead(TwoBranchHead):
    """Mean and log variance, by likelihood; its quantiles are not clipped at 0."""

    def __init__(self, width: int, target: Target) -> None:
        super().__init__(width, target, outputs=1)

    def loss(self, parameters: Tensor, labels: Tensor, label_sd: Tensor | None = None) -> Tensor:
        check_pixels(parameters, labels)
        log_variance = self.log_variance(parameters)
        if label_sd is not None:
            log_variance = torch.logaddexp(log_variance, 2 * label_sd.log())
        return normal_loss(parameters[:, 0], log_variance, labels)

    def quantiles(self, parameters: Tensor, levels: Sequence[float]) -> Tensor:
        check_pixels(parameters)
        return normal_quantiles(parameters[:, 0], (self.log_variance(parameters) / 2).exp(), levels)

    def log_variance(self, parameters: Tensor) -> Tensor:
        """An output of 0 is an SD of half the labels', whatever their unit."""
        return parameters[:, 1] + 2 * math.log(self.target.scale / 2)
