"""Multiply-accumulates of convolutions, matrix products and attention, by torch's counter. One is two FLOPs."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

# Functions that multiply and accumulate. The others, such as activations and norms, are cheap by comparison.
_HEAVY = re.compile(r"conv(?!ert)|attention|mm$|mv$|matmul|linear$|dot$|lstm|gru|rnn|fft(?!shift|freq)")


class Operations(NamedTuple):
    macs: int
    uncounted: list[str]
    """Functions that multiply and accumulate, for which torch has no formula."""

    @property
    def partial(self) -> bool:
        return bool(self.uncounted)


class _Uncounted(TorchFunctionMode):
    """Notes each heavy function during which the counter stood still."""

    def __init__(self, counter: FlopCounterMode) -> None:
        self.counter, self.names = counter, set[str]()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        before = self.counter.get_total_flops()
        output = func(*args, **(kwargs or {}))
        if _HEAVY.search(func.__name__) and self.counter.get_total_flops() == before:
            self.names.add(func.__name__)
        return output


@torch.no_grad()
def count_operations(model: nn.Module, inputs: Tensor) -> Operations:
    # Fused attention has no formula on some devices, whereas the plain kind is two matrix products.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter, _Uncounted(counter) as uncounted:
        model(inputs)
    return Operations(counter.get_total_flops() // 2, sorted(uncounted.names))
