"""A whole model: standardisation, a backbone and a head."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar, cast

import torch
from torch import Tensor, nn

from canopy_bench.backbones import Backbone, InputShape
from canopy_bench.core.errors import InputError
from canopy_bench.methods.neural.plugins import BrokenPlugin, Component, UnfitHead
from canopy_heads import Head, HeadError, Target

Module = TypeVar("Module", bound=nn.Module)
_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


class Encoder(nn.Module):
    """Images in physical units, with NaN for nodata, to features. Nodata becomes the band's mean."""

    mean: Tensor
    sd: Tensor

    def __init__(self, backbone: Backbone, bands: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.register_buffer("mean", torch.zeros(bands))
        self.register_buffer("sd", torch.ones(bands))

    def forward(self, images: Tensor) -> Tensor:
        standard = (images - self.mean[:, None, None, None]).div_(self.sd[:, None, None, None])
        return cast(Tensor, self.backbone(standard.nan_to_num_(0.0)))


class Model(nn.Module):
    """With no encoder it takes features; with several, each member of the head has its own."""

    def __init__(self, encoders: Sequence[Encoder], head: Head) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(encoders)
        self.head = head

    def forward(self, inputs: Tensor) -> Tensor:
        if len(self.encoders) > 1:
            pairs = zip(self.encoders, self.head.members(), strict=True)
            return torch.cat([_parameters(member, encoder(inputs)) for encoder, member in pairs], dim=1)
        return _parameters(self.head, self.encoders[0](inputs) if self.encoders else inputs)


@dataclass(frozen=True)
class ModelFactory:
    """The factory builds untrained encoders and heads for one task."""

    backbone: Component
    shape: InputShape
    target: Target

    def for_backbone(self) -> "ModelFactory":
        """With the heads that suit its backbone."""
        with torch.random.fork_rng(devices=[]):
            pixelwise = self.encoder().backbone.crop is not None
        return replace(self, target=replace(self.target, pixelwise=pixelwise))

    def encoder(self) -> Encoder:
        try:
            backbone = self.backbone.factory(self.shape, **self.backbone.options)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"The backbone {self.backbone.name} cannot be built: {error}") from error
        return channels_last(Encoder(backbone, self.shape.bands))

    def head(self, head: Component, width: int) -> Head:
        try:
            return channels_last(cast(Head, head.factory(width, self.target, **head.options)))
        except HeadError as error:
            raise UnfitHead(f"The head {head.name} cannot be used: {error}") from error
        except Exception as error:
            if head.built_in:
                raise InputError(f"The head {head.name} cannot take {dict(head.options)}: {error}") from error
            raise BrokenPlugin(head.name, error) from error


def channels_last(module: Module) -> Module:
    """Convolutions are faster in this layout, and would otherwise convert their weights on every call."""
    for weight in module.parameters():
        if weight.ndim in _FORMATS:
            weight.data = weight.data.contiguous(memory_format=_FORMATS[weight.ndim])
    return module


def state_of(module: nn.Module) -> dict[str, Tensor]:
    """A copy of the weights, fit for safetensors."""
    return {name: stored_copy(value) for name, value in module.state_dict().items()}


def stored_copy(value: Tensor) -> Tensor:
    return value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)


def _parameters(head: Head, features: Tensor) -> Tensor:
    if head.mixed_precision:
        return cast(Tensor, head(features)).float()
    with torch.autocast(features.device.type, enabled=False):
        return cast(Tensor, head(features.float()))
