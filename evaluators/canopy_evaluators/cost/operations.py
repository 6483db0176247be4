"""Multiply-accumulates, counted by fvcore. One is two FLOPs."""

import re
import warnings
from typing import NamedTuple

import torch
from torch import Tensor, nn

# Operators that multiply and accumulate. The other uncounted ones, such as activations, are cheap by comparison.
_HEAVY = re.compile("conv|attention|transformer|mm$|mv$|matmul|linear$|dot$|lstm|gru|rnn|fft|PythonOp")


class Operations(NamedTuple):
    macs: int
    uncounted: list[str]

    @property
    def partial(self) -> bool:
        return any(_HEAVY.search(operator) for operator in self.uncounted)


@torch.no_grad()
def count_operations(model: nn.Module, inputs: Tensor) -> Operations:
    # fvcore is built on TorchScript, which warns of its own deprecation.
    with warnings.catch_warnings(action="ignore"):
        from fvcore.nn import FlopCountAnalysis

        analysis = FlopCountAnalysis(model, inputs).unsupported_ops_warnings(False).uncalled_modules_warnings(False)
        return Operations(int(analysis.total()), sorted(analysis.unsupported_ops()))
