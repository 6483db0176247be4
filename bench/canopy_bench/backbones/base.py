"""The contract between a backbone and the harness."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor, nn

from canopy_bench.core.cache import Cache
from canopy_heads import SparseLabels, gather


class InputShape(NamedTuple):
    bands: int
    dates: int
    height: int
    width: int


class Backbone(nn.Module, ABC):
    """A subclass's constructor takes an `InputShape`; its keyword arguments are command-line options."""

    learning_rate = 1e-3
    crop: int | None = None
    """For features that depend on nearby pixels alone: the side of the crops to train on. Its heads see one pixel."""
    orthogonal_steps = False
    """Whether its matrices are trained by Muon in place of AdamW."""
    turned = True
    """Whether it trains on flipped and rotated imagery, so that it learns no direction."""
    steps_factor = 1
    """On crops, it takes so many times the usual steps."""
    shortcuts = True
    """Switched off to count the architecture's nominal operations, where `forward` skips some exactly."""
    caches = False
    """Whether it keeps work on a patch in `cache`, which it has only in a run. All folds then standardise alike."""
    cache: Cache | None = None

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    @abstractmethod
    def forward(self, images: Tensor) -> Tensor:
        """Turns standardised images (patches, bands, dates, rows, columns) into (patches, width, rows, columns)."""

    def stay_in_place(self) -> None:
        """Called before training under the shift loss, which would forgive it for moving the whole map."""

    def at_labels(self, images: Tensor, labels: SparseLabels) -> Tensor:
        """Gives what `forward` does at the labels, with the width last. A backbone may have a cheaper way."""
        return gather(self(images), labels)
