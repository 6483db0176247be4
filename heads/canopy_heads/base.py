"""The contract between a head and the harness."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from canopy_heads.shift import SparseLabels, gather

_PAPER_LEVELS = (0.05, 0.1, 0.15, 0.2, 0.25, 0.5, 0.75, 0.8, 0.85, 0.9, 0.95)
_SD_OF_CANOPY_HEIGHTS_M = 10.0


class HeadError(ValueError):
    """A head cannot model this target, or cannot take these options or tensors."""


@dataclass(frozen=True)
class Target:
    """What a head is to predict. `centre` and `scale` are the mean and SD of the training labels."""

    levels: tuple[float, ...]
    centre: float = 0.0
    scale: float = 1.0
    unit: str = "m"
    signed: bool = False
    pixelwise: bool = False
    """Whether the features already hold each pixel's surroundings, so that a head needs no wide layers or norm."""
    isolated: bool = False
    """Whether pixels have no neighbours, as the rows of a table. The head then gets each as a patch of its own."""

    def __post_init__(self) -> None:
        if list(self.levels) != sorted({level for level in self.levels if 0 < level < 1}):
            raise HeadError(f"levels must rise, and lie between 0 and 1, but are {self.levels}.")


class Head(nn.Module, ABC):
    """Turns a backbone's features into a distribution for each pixel.

    Keyword arguments of a subclass's constructor are its options on the command line.
    """

    mixed_precision = False
    """Whether `forward` may run under autocast. A head that says so keeps its last layer in float32."""
    outputs_a_pixel: int | None = None
    """P, if the head states it. `shift_loss` and `quantile_map` then refuse any other tensor."""

    def __init__(self, width: int, target: Target) -> None:
        super().__init__()
        self.width = width
        self.target = target

    @classmethod
    def from_point_layer(
        cls, layer: nn.Module, *, levels: Sequence[float] = _PAPER_LEVELS, scale: float | None = None, **options: Any
    ) -> Self:
        """Builds a head that takes what a model's last layer took, and starts with its prediction as the median.

        The layer gives metres. For any other unit, `scale` is roughly the SD of the labels.
        """
        if not isinstance(layer, nn.Conv2d | nn.Conv3d | nn.Linear) or layer.weight.numel() != layer.weight.shape[1]:
            raise HeadError(f"A point layer is a 1x1 Conv2d or Conv3d, or a Linear, with one output. Not {layer}.")
        if scale is None:
            target = Target(tuple(levels), scale=_SD_OF_CANOPY_HEIGHTS_M)
        elif 0 < scale < math.inf:
            target = Target(tuple(levels), scale=float(scale), unit="")
        else:
            raise HeadError(f"scale is the SD of the labels, and must be positive, not {scale}.")
        head = cls(layer.weight.numel(), target, **options)
        head.to(layer.weight.device, torch.promote_types(layer.weight.dtype, torch.float32))
        standardised = nn.Conv2d(head.width, 1, kernel_size=1).to(next(head.parameters()))
        weight = layer.weight.reshape(standardised.weight.shape)
        bias = torch.zeros(1) if layer.bias is None else layer.bias
        standardised.load_state_dict({"weight": weight.double() / target.scale, "bias": bias.double() / target.scale})
        for member in head.members():
            member.start_from(standardised)
        if isinstance(layer, nn.Linear):
            head.register_forward_pre_hook(_move_width_forward)
        return head

    @abstractmethod
    def forward(self, features: Tensor) -> Tensor:
        """Turns features (patches, width, rows, columns) into parameters (patches, P, rows, columns)."""

    @abstractmethod
    def loss(self, parameters: Tensor, labels: Tensor) -> Tensor:
        """Turns parameters (N, P) and labels (N,) into unreduced losses (N,), or (N, members) for an ensemble.

        A loss with a further argument `label_sd` gets the labels' SDs (N,) where they have any. The head's
        quantiles are then taken as those of the true value.
        """

    @abstractmethod
    def quantiles(self, parameters: Tensor, levels: Sequence[float]) -> Tensor:
        """Turns parameters (N, P) into quantiles (N, len(levels)), in the labels' unit."""

    @property
    def levels(self) -> tuple[float, ...]:
        """The levels that this head is asked for."""
        return self.target.levels

    def at_labels(self, features: Tensor, labels: SparseLabels) -> Tensor:
        """Gives what `forward` does at the labels, with P last. A head may have a way that skips the other pixels."""
        return gather(self(features), labels)

    def start_from(self, point_layer: nn.Conv2d) -> None:
        """Takes a start from the backbone's 1x1 layer, which gives (label - centre) / scale."""

    def members(self) -> Sequence["Head"]:
        """Gives the heads that are trained apart. `forward` concatenates their parameters."""
        return [self]

    def spread(self, parameters: Tensor) -> tuple[Tensor, Tensor] | None:
        """Gives the aleatoric and the epistemic SD, each (N,), for a head that tells them apart."""
        return None


def described(value: object) -> str:
    """Describes, for a message, a value that is not the tensor expected."""
    return f"{tuple(value.shape)} of {value.dtype}" if isinstance(value, Tensor) else f"a {type(value).__name__}"


def _move_width_forward(head: Head, inputs: tuple[Tensor, ...]) -> Tensor:
    features = inputs[0]
    if not isinstance(features, Tensor) or features.shape[3:] != (head.width,):
        expected = f"(patches, rows, columns, {head.width}), as its Linear layer did"
        raise HeadError(f"The head takes features {expected}, not {described(features)}.")
    return features.movedim(-1, 1)
