"""Muon (Jordan et al., 2024): momentum whose every direction takes a step of the same size.

Bands and dates are so alike that Adam spends thousands of steps on the small differences that carry the signal.
torch's own Muon takes no convolutions, and works in bfloat16, which most CPUs emulate.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

RATE_OVER_ADAMS = 7.0
_MOMENTUM = 0.9
_WEIGHT_DECAY = 0.2
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_ITERATIONS = 5


class Muon(torch.optim.Optimizer):
    """`lr` is the rate that AdamW has for the other weights."""

    def __init__(self, weights: Iterable[Tensor]) -> None:
        super().__init__(weights, {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        rate = RATE_OVER_ADAMS * group["lr"]
        for weight in group["params"]:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
            momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
            direction = orthogonalised(weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
            rows, columns = direction.shape
            weight.mul_(1 - rate * _WEIGHT_DECAY)
            weight.sub_(direction.reshape(weight.shape), alpha=rate * max(1, rows / columns) ** 0.5)


def orthogonalised(matrix: Tensor) -> Tensor:
    """Gives a matrix with the same singular vectors, and with singular values near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(_ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x
