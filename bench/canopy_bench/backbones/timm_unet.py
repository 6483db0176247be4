"""A 2D UNet on any timm encoder."""

import math
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from canopy_bench.backbones.base import Backbone, InputShape
from canopy_bench.core.errors import InputError, did_you_mean
from canopy_heads.layers import GroupNorm

_WIDTH = 32
_WIDEST = 256
# Smaller patches are padded: they would shrink to one pixel, which BatchNorm cannot train on.
_SMALLEST = 64


class TimmUNet(Backbone):
    """A 2D UNet on a timm encoder. Dates are stacked as channels."""

    def __init__(self, shape: InputShape, model: str, pretrained: bool = False) -> None:
        super().__init__(_WIDTH)
        if not timm.is_model(model):
            raise InputError(f"timm has no model '{model}'.{did_you_mean(model, timm.list_models())}")
        # Some encoders need larger patches, or sides that their strides and windows divide.
        published_side = getattr(timm.get_pretrained_cfg(model), "input_size", (224,))[-1]
        for step in (1, _SMALLEST, 2 * _SMALLEST, published_side):
            self.step = step
            try:
                self._build(shape, model, pretrained)
                self.pooled_norms = self._try_out(shape)
                return
            except OSError:  # A failed download, which no other size mends.
                raise
            except Exception as error:
                cause = f"{type(error).__name__}: {error}"
        raise InputError(
            f"timm's {model} cannot be a UNet's encoder for patches of {shape.height} x {shape.width} ({cause}). "
            "Choose another, such as timm:resnet18 or timm:convnext_tiny."
        )

    def _build(self, shape: InputShape, model: str, pretrained: bool) -> None:
        channels = shape.bands * shape.dates
        fixed_size = getattr(timm.get_pretrained_cfg(model), "fixed_input_size", False)
        size: dict[str, Any] = (
            {"img_size": (self._padded(shape.height), self._padded(shape.width))} if fixed_size else {}
        )
        encoder: Any = timm.create_model(model, pretrained=pretrained, in_chans=channels, features_only=True, **size)
        self.encoder = encoder
        self.channels_last = getattr(encoder, "output_fmt", None) == "NHWC"
        # Encoders start at half resolution or less, and a stand's border is one pixel sharp.
        self.stem = _double_convolution(channels, _WIDTH)
        widths: list[int] = encoder.feature_info.channels()
        *skips, inputs = [_WIDTH, *widths]
        self.decoder = nn.ModuleList()
        for depth, skip in reversed(list(enumerate(skips))):
            outputs = min(_WIDTH * 2 ** max(depth - 1, 0), _WIDEST)
            self.decoder.append(_double_convolution(inputs + skip, outputs))
            inputs = outputs

    @torch.no_grad()
    def _try_out(self, shape: InputShape) -> list[nn.Module]:
        """Runs one patch, and finds the batch norms that meet a single pixel."""
        pooled: list[nn.Module] = []

        def note(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            if inputs[0].numel() == inputs[0].shape[1]:
                pooled.append(norm)

        norms = [module for module in self.modules() if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d)]
        hooks = [norm.register_forward_pre_hook(note) for norm in norms]
        self.eval()(torch.zeros(1, *shape))
        self.train()
        for hook in hooks:
            hook.remove()
        return pooled

    def _padded(self, side: int) -> int:
        return math.ceil(max(side, _SMALLEST) / self.step) * self.step

    def forward(self, images: Tensor) -> Tensor:
        if self.training:
            for norm in self.pooled_norms:
                norm.train(len(images) > 1)  # One pixel of one patch has no variance.
        rows, cols = images.shape[-2:]
        padding = (0, self._padded(cols) - cols, 0, self._padded(rows) - rows)
        stacked = functional.pad(images.flatten(1, 2), padding).contiguous(memory_format=torch.channels_last)
        encoded = [level.movedim(-1, 1) if self.channels_last else level for level in self.encoder(stacked)]
        *skips, x = [self.stem(stacked), *encoded]
        for decoder in self.decoder:
            skip = skips.pop()
            x = decoder(torch.cat([functional.interpolate(x, size=skip.shape[-2:]), skip], dim=1))
        return x[..., :rows, :cols]


def _double_convolution(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        *(
            layer
            for width in (inputs, outputs)
            for layer in (nn.Conv2d(width, outputs, 3, padding=1), GroupNorm(4, outputs), nn.ReLU(True))
        )
    )
