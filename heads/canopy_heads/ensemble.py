"""An ensemble of Gaussian heads, after Lang et al."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from canopy_heads.base import Head, HeadError, Target
from canopy_heads.gaussian import GaussianHead
from canopy_heads.layers import check_pixels, normal_quantiles
from canopy_heads.registry import register
from canopy_heads.shift import SparseLabels

MAX_MEMBERS = 32
WEIGHTINGS = ("equal", "inverse-variance")


def merge(means: Tensor, variances: Tensor, weighting: str) -> tuple[Tensor, Tensor, Tensor]:
    """Turns members (N, M) into the mixture's mean, and its aleatoric and epistemic variance, each (N,)."""
    weights = 1 / variances if weighting == "inverse-variance" else torch.ones_like(variances)
    weights = weights / weights.sum(dim=1, keepdim=True)
    mean = (weights * means).sum(dim=1)
    # Equal to sum w mu^2 - mean^2, without its cancellation.
    epistemic = (weights * (means - mean[:, None]) ** 2).sum(dim=1)
    return mean, (weights * variances).sum(dim=1), epistemic


@register("ensemble")
class EnsembleHead(Head):
    """Gaussian members, trained apart and merged into one Gaussian."""

    mixed_precision = True

    def __init__(self, width: int, target: Target, members: int = 5, weighting: str = "equal") -> None:
        super().__init__(width, target)
        if not 1 <= members <= MAX_MEMBERS:
            raise HeadError(f"members must be between 1 and {MAX_MEMBERS}, not {members}.")
        if weighting not in WEIGHTINGS:
            raise HeadError(f"weighting must be {' or '.join(WEIGHTINGS)}, not '{weighting}'.")
        self.weighting = weighting
        self.outputs_a_pixel = 2 * members
        self.heads = nn.ModuleList(GaussianHead(width, target) for _ in range(members))

    def members(self) -> Sequence[GaussianHead]:
        return cast(list[GaussianHead], list(self.heads))

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([member(features) for member in self.heads], dim=1)

    def at_labels(self, features: Tensor, labels: SparseLabels) -> Tensor:
        if type(self).forward is not EnsembleHead.forward:
            return super().at_labels(features, labels)
        return torch.cat([member.at_labels(features, labels) for member in self.members()], dim=-1)

    def loss(self, parameters: Tensor, labels: Tensor, label_sd: Tensor | None = None) -> Tensor:
        return torch.stack([member.loss(part, labels, label_sd) for member, part in self._split(parameters)], dim=1)

    def quantiles(self, parameters: Tensor, levels: Sequence[float]) -> Tensor:
        mean, aleatoric, epistemic = self._merged(parameters)
        return normal_quantiles(mean, (aleatoric + epistemic).sqrt(), levels)

    def spread(self, parameters: Tensor) -> tuple[Tensor, Tensor]:
        _, aleatoric, epistemic = self._merged(parameters)
        return aleatoric.sqrt(), epistemic.sqrt()

    def _split(self, parameters: Tensor) -> list[tuple[GaussianHead, Tensor]]:
        check_pixels(parameters)
        return list(zip(self.members(), parameters.split(2, dim=1), strict=True))

    def _merged(self, parameters: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        variances = [member.log_variance(part).exp() for member, part in self._split(parameters)]
        return merge(parameters[:, 0::2], torch.stack(variances, dim=1), self.weighting)
