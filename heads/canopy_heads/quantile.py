"""Quantile regression, after Schrödter, Pauls and Gieseke."""

from collections.abc import Sequence
from statistics import NormalDist

import torch
from torch import Tensor, nn

from canopy_heads.base import HeadError, Target
from canopy_heads.layers import TwoBranchHead, check_pixels
from canopy_heads.registry import register


def pinball(quantiles: Tensor, labels: Tensor, levels: Tensor) -> Tensor:
    """The mean over levels t of max(t e, (t - 1) e), with e = label - quantile."""
    error = labels[:, None] - quantiles
    return torch.maximum(levels * error, (levels - 1) * error).mean(dim=1)


@register("quantile")
class QuantileHead(TwoBranchHead):
    """One output a level, by pinball loss; the quantiles never cross."""

    level_values: Tensor
    normal_scores: Tensor
    unit_gaps: Tensor

    def __init__(self, width: int, target: Target) -> None:
        if 0.5 not in target.levels or len(target.levels) < 2:
            raise HeadError("The quantile head needs the level 0.5 and at least one other.")
        super().__init__(width, target, outputs=len(target.levels) - 1)
        self.below = target.levels.index(0.5)
        normal = torch.tensor([NormalDist().inv_cdf(level) for level in target.levels])
        self.register_buffer("level_values", torch.tensor(target.levels), persistent=False)
        self.register_buffer("normal_scores", normal, persistent=False)
        # Equal outputs then give a bell of about a third of the labels' SD: a start near the answer.
        self.register_buffer("unit_gaps", normal.diff() * target.scale / 2, persistent=False)

    def loss(self, parameters: Tensor, labels: Tensor, label_sd: Tensor | None = None) -> Tensor:
        check_pixels(parameters, labels)
        quantiles = self._ordered(parameters)
        if label_sd is not None:
            quantiles = self._with_noise(quantiles, label_sd)
        return pinball(quantiles, labels, self.level_values)

    def quantiles(self, parameters: Tensor, levels: Sequence[float]) -> Tensor:
        check_pixels(parameters)
        known = [round(level, 6) for level in self.levels]
        for level in levels:
            if round(level, 6) not in known:
                raise HeadError(f"The quantile head was not trained for the level {level:g}.")
        return self._ordered(parameters)[:, [known.index(round(level, 6)) for level in levels]]

    def _with_noise(self, quantiles: Tensor, label_sd: Tensor) -> Tensor:
        """Gives the labels' quantiles. Noise adds to each distance from the median in quadrature, as to an SD."""
        distance = quantiles - quantiles[:, self.below, None].detach()
        noise = label_sd[:, None] * self.normal_scores
        # The small term keeps the gradient finite where both are 0.
        widened = (distance**2 + noise**2 + (1e-6 * self.target.scale) ** 2).sqrt()
        return quantiles + self.normal_scores.sign() * (widened - distance.abs())

    def _ordered(self, parameters: Tensor) -> Tensor:
        """Sums positive gaps outwards from the median.

        Each output learns from its own level alone. Pulled by the levels beyond it too, it would drift
        off its own coverage to make up for their errors.
        """
        median = parameters[:, :1]
        gaps = self.unit_gaps * nn.functional.softplus(parameters[:, 1:])

        def outwards(steps: Tensor) -> Tensor:
            return steps.detach().cumsum(dim=1) + (steps - steps.detach())

        lower = median.detach() - outwards(gaps[:, : self.below].flip(1)).flip(1)
        return torch.cat([lower, median, median.detach() + outwards(gaps[:, self.below :])], dim=1)
