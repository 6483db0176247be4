"""A whole model: standardisation, a backbone and a head."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import TypeVar, cast

import torch
from torch import Tensor, nn

from canopy_bench.backbones import Backbone, InputShape
from canopy_bench.core.errors import InputError
from canopy_bench.methods.neural.plugins import BrokenPlugin, Component, UnfitHead
from canopy_heads import Head, HeadError, SparseLabels, Target, gather
from canopy_heads.point import PointHead

Module = TypeVar("Module", bound=nn.Module)
_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


class Encoder(nn.Module):
    """It turns images in physical units, with NaN for nodata, into features. Nodata becomes the band's mean."""

    mean: Tensor
    sd: Tensor

    def __init__(self, backbone: Backbone, bands: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.register_buffer("mean", torch.zeros(bands))
        self.register_buffer("sd", torch.ones(bands))

    def forward(self, images: Tensor, labels: SparseLabels | None = None) -> Tensor:
        # With a whole row of means, laid out as the images are, torch works on long runs and not on a few bands.
        mean, sd = (torch.empty_like(images[:1, :, :, :1]).copy_(x[:, None, None, None]) for x in (self.mean, self.sd))
        standard = (images - mean).div_(sd).nan_to_num_(0.0)
        return cast(Tensor, self.backbone(standard)) if labels is None else self.backbone.at_labels(standard, labels)


class Model(nn.Module):
    """With no encoder it takes features; with several, each member of the head has its own."""

    def __init__(self, encoders: Sequence[Encoder], head: Head) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(encoders)
        self.head = head

    def forward(self, inputs: Tensor, labels: SparseLabels | None = None) -> Tensor:
        """Gives the head's parameters as maps or, which can be far cheaper, at these labels with P last."""
        if len(self.encoders) > 1:
            pairs = zip(self.encoders, self.head.members(), strict=True)
            parts = [_parameters(member, encoder(inputs), labels) for encoder, member in pairs]
            return torch.cat(parts, dim=1 if labels is None else -1)
        if self.encoders and labels is not None and type(self.head) is PointHead:
            return _of_single_pixels(self.head, self.encoders[0](inputs, labels))
        return _parameters(self.head, self.encoders[0](inputs) if self.encoders else inputs, labels)


@dataclass(frozen=True)
class ModelFactory:
    """The factory builds untrained encoders and heads for one task."""

    backbone: Component
    shape: InputShape
    target: Target

    def for_backbone(self) -> "ModelFactory":
        """Gives a factory whose target says how far the backbone looks, so that the heads suit it."""
        with torch.random.fork_rng(devices=[]):
            crop = self.encoder().backbone.crop
        return replace(self, target=replace(self.target, pixelwise=crop is not None, isolated=crop == 1))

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
    """Copies the weights, in a form that safetensors takes."""
    return {name: stored_copy(value) for name, value in module.state_dict().items()}


def stored_copy(value: Tensor) -> Tensor:
    return value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)


def _parameters(head: Head, features: Tensor, labels: SparseLabels | None) -> Tensor:
    if labels is not None and (head.target.isolated or type(head) is PointHead):
        return _of_single_pixels(head, gather(features, labels))
    if head.target.isolated:
        return _of_single_pixels(head, features.movedim(1, -1)).movedim(-1, 1)
    return _in_its_precision(head, features, labels)


def _of_single_pixels(head: Head, pixels: Tensor) -> Tensor:
    """Turns features (..., width) into parameters (..., P), with each pixel as a patch of its own."""
    patches = pixels.flatten(0, -2)[:, None, None].movedim(-1, 1)
    number = torch.arange(len(patches), device=pixels.device)
    zero = torch.zeros_like(number)
    parameters = _in_its_precision(head, patches, SparseLabels(number, zero, zero, zero, zero))
    return parameters.view(*pixels.shape[:-1], parameters.shape[-1])


def _in_its_precision(head: Head, features: Tensor, labels: SparseLabels | None) -> Tensor:
    with nullcontext() if head.mixed_precision else torch.autocast(features.device.type, enabled=False):
        features = features if head.mixed_precision else features.float()
        return cast(Tensor, head(features) if labels is None else head.at_labels(features, labels)).float()
