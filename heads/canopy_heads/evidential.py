"""Deep evidential regression: a Normal-Inverse-Gamma prior for each pixel."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor, nn

from canopy_heads.base import HeadError, Target
from canopy_heads.layers import TwoBranchHead, check_pixels, normal_loss
from canopy_heads.registry import register

# Both variances divide by alpha - 1, and outliers drive alpha down: without a floor they have no bound.
_LEAST_ALPHA = 1.1
_TABLE_STEPS = 1024
_NODES = (-12.0, 4.0, 33)


@register("evidential")
class EvidentialHead(TwoBranchHead):
    """Normal-Inverse-Gamma, by likelihood and an evidence penalty; its quantiles are Student's t."""

    def __init__(self, width: int, target: Target, penalty: float = 0.01) -> None:
        if penalty < 0:
            raise HeadError(f"penalty must not be negative, but is {penalty}.")
        super().__init__(width, target, outputs=3)
        self.penalty = penalty

    def loss(self, parameters: Tensor, labels: Tensor, label_sd: Tensor | None = None) -> Tensor:
        check_pixels(parameters, labels)
        nu, alpha, beta = self.evidence(parameters)
        error = labels - parameters[:, 0]
        omega = 2 * beta * (1 + nu) / nu
        if label_sd is None:
            likelihood = _student_loss(error, alpha, omega)
        else:
            likelihood = _noisy_student_loss(error, alpha, omega, label_sd)
        return likelihood + self.penalty * (error / self.target.scale).abs() * (2 * nu + alpha)

    def quantiles(self, parameters: Tensor, levels: Sequence[float]) -> Tensor:
        check_pixels(parameters)
        nu, alpha, beta = self.evidence(parameters)
        scale = (beta * (1 + nu) / (nu * alpha)).sqrt()
        return parameters[:, :1] + scale[:, None] * _student_quantiles(alpha, tuple(levels))

    def spread(self, parameters: Tensor) -> tuple[Tensor, Tensor]:
        nu, alpha, beta = self.evidence(parameters)
        aleatoric = beta / (alpha - 1)
        return aleatoric.sqrt(), (aleatoric / nu).sqrt()

    def evidence(self, parameters: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The prior's nu, alpha and beta, the last in the labels' unit squared."""
        nu, alpha, beta = (nn.functional.softplus(parameters[:, 1:]) + 1e-6).unbind(dim=1)
        return nu, alpha + _LEAST_ALPHA, (beta * self.target.scale / 3) ** 2


def _student_loss(error: Tensor, alpha: Tensor, omega: Tensor) -> Tensor:
    return (
        0.5 * (math.pi * omega).log()
        + (alpha + 0.5) * torch.log1p(error**2 / omega)
        + alpha.lgamma()
        - (alpha + 0.5).lgamma()
    )


def _noisy_student_loss(error: Tensor, alpha: Tensor, omega: Tensor, sd: Tensor) -> Tensor:
    """Student's t is a Gaussian with a gamma-distributed precision. The noise is added at a grid of its logarithms."""
    alpha = alpha[:, None]
    log_precision = torch.linspace(*_NODES, device=alpha.device) / alpha.sqrt()
    log_weight = (alpha * (log_precision - log_precision.expm1())).log_softmax(dim=1)
    variance = omega[:, None] / (2 * alpha) * torch.exp(-log_precision) + sd[:, None] ** 2
    return -(log_weight - normal_loss(torch.zeros_like(alpha), variance.log(), error[:, None])).logsumexp(dim=1)


def _student_quantiles(alpha: Tensor, levels: tuple[float, ...]) -> Tensor:
    """Student's t with 2 alpha degrees of freedom. It is smooth in 1 / alpha, so a table serves a whole map."""
    table = _student_table(levels).to(alpha)
    position = _TABLE_STEPS / alpha
    below = position.nan_to_num().long()
    return torch.lerp(table[below], table[below + 1], (position - below)[:, None])


@cache
def _student_table(levels: tuple[float, ...]) -> Tensor:
    inverse_alpha = np.linspace(0, 1, _TABLE_STEPS + 1).clip(min=1e-9)
    return torch.from_numpy(stdtrit(2 / inverse_alpha[:, None], np.array(levels)))
