"""The contract between a head and the harness."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn


class HeadError(ValueError):
    """A head cannot model this target, or cannot take these options."""


@dataclass(frozen=True)
class Target:
    """What a head is to predict. `centre` and `scale` are the mean and SD of the training labels."""

    levels: tuple[float, ...]
    centre: float = 0.0
    scale: float = 1.0
    unit: str = "m"
    signed: bool = False


class Head(nn.Module, ABC):
    """Turns a backbone's features into a distribution for each pixel.

    Keyword arguments of a subclass's constructor are its options on the command line.
    """

    mixed_precision = False
    """Whether `forward` may run under autocast. A head that says so keeps its last layer in float32."""

    def __init__(self, width: int, target: Target) -> None:
        super().__init__()
        self.width = width
        self.target = target

    @abstractmethod
    def forward(self, features: Tensor) -> Tensor:
        """Features (patches, width, rows, columns) to parameters (patches, P, rows, columns)."""

    @abstractmethod
    def loss(self, parameters: Tensor, labels: Tensor) -> Tensor:
        """Parameters (N, P) and labels (N,) to unreduced losses (N,), or (N, members) for an ensemble."""

    @abstractmethod
    def quantiles(self, parameters: Tensor, levels: Sequence[float]) -> Tensor:
        """Parameters (N, P) to quantiles (N, len(levels)), in the labels' unit."""

    @property
    def levels(self) -> tuple[float, ...]:
        """The levels that this head is asked for."""
        return self.target.levels

    def start_from(self, point_layer: nn.Conv2d) -> None:
        """Take a start from the backbone's 1x1 layer, which gives (label - centre) / scale."""

    def members(self) -> Sequence["Head"]:
        """The heads that are trained apart. `forward` concatenates their parameters."""
        return [self]

    def spread(self, parameters: Tensor) -> tuple[Tensor, Tensor] | None:
        """The aleatoric and the epistemic SD, each (N,), for a head that tells them apart."""
        return None
