"""The 3D UNet of Pauls et al., and a small one of the same family."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from canopy_bench.backbones.base import Backbone, InputShape
from canopy_bench.backbones.cpu_inference import convolve_norm_relu
from canopy_heads.layers import GroupNorm


class DoubleConvolution(nn.Module):
    """Twice convolution, GroupNorm and ReLU. The first keeps the number of dates; the second is not padded."""

    def __init__(self, inputs: int, outputs: int, taps: tuple[int, int], groups: int) -> None:
        super().__init__()
        self.first = nn.Conv3d(inputs, outputs, (taps[0], 3, 3), padding=(taps[0] // 2, 1, 1))
        self.first_norm = GroupNorm(groups, outputs)
        self.second = nn.Conv3d(outputs, outputs, (taps[1], 3, 3), padding=(0, 1, 1))
        self.second_norm = GroupNorm(groups, outputs)

    def forward(self, x: Tensor, shortcuts: bool = False) -> Tensor:
        for convolution, norm in self._layers():
            x = convolve_norm_relu(convolution, norm, x) if shortcuts else norm(convolution(x)).relu_()
        return x

    def one_date(self, x: Tensor) -> Tensor:
        """Runs the block on (patches, width, rows, columns). Only a kernel's middle tap meets a lone date."""
        for convolution, norm in self._layers():
            middle = convolution.weight[:, :, convolution.kernel_size[0] // 2]
            x = norm(functional.conv2d(x, middle, convolution.bias, padding=1)).relu_()
        return x

    def _layers(self) -> list[tuple[nn.Conv3d, nn.GroupNorm]]:
        return [(self.first, self.first_norm), (self.second, self.second_norm)]


class TemporalUNet(Backbone):
    """Each encoder level drops two dates while three remain; a convolution over the rest makes its skip."""

    def __init__(self, shape: InputShape, widths: Sequence[int], groups: int, decoder_taps: int) -> None:
        super().__init__(widths[0])
        self.stride = 2 ** (len(widths) - 1)
        self.encoder, self.collapse = nn.ModuleList(), nn.ModuleList()
        dates = shape.dates
        for inputs, outputs in pairwise([shape.bands, *widths]):
            taps = (3 if dates > 1 else 1, 3 if dates > 2 else 1)
            dates -= taps[1] - 1
            self.encoder.append(DoubleConvolution(inputs, outputs, taps, groups))
            self.collapse.append(nn.Conv3d(outputs, outputs, (dates, 1, 1)))
        self.upsample, self.decoder = nn.ModuleList(), nn.ModuleList()
        for inputs, outputs in pairwise(reversed(widths)):
            self.upsample.append(_upsampling(inputs, outputs))
            self.decoder.append(DoubleConvolution(2 * outputs, outputs, (decoder_taps, 1), groups))

    def forward(self, images: Tensor) -> Tensor:
        skips = self._encode(images)
        x = skips.pop()
        for upsample, decoder in zip(self.upsample, self.decoder, strict=True):
            assert isinstance(upsample, nn.ConvTranspose3d)
            assert isinstance(decoder, DoubleConvolution)
            if self.shortcuts:
                x = functional.conv_transpose2d(_plane(x), upsample.weight[:, :, 0], upsample.bias, stride=2)
                x = decoder.one_date(torch.cat([x, _plane(skips.pop())], dim=1))
            else:
                x = decoder(torch.cat([upsample(x), skips.pop()], dim=1))
        return _plane(x)[..., : images.shape[-2], : images.shape[-1]]

    def _encode(self, images: Tensor) -> list[Tensor]:
        rows, cols = images.shape[-2:]
        x = functional.pad(images, (0, -cols % self.stride, 0, -rows % self.stride))
        x = x.contiguous(memory_format=torch.channels_last_3d)
        skips: list[Tensor] = []
        for encoder, collapse in zip(self.encoder, self.collapse, strict=True):
            x = encoder(functional.max_pool3d(x, (1, 2, 2)) if skips else x, self.shortcuts)
            skips.append(collapse(x))
        return skips


def _upsampling(inputs: int, outputs: int) -> nn.ConvTranspose3d:
    """Its four taps start equal. Sparse labels are slow to train away the checkerboard of a random start."""
    layer = nn.ConvTranspose3d(inputs, outputs, (1, 2, 2), stride=(1, 2, 2))
    layer.weight.data.copy_(layer.weight.data[..., :1, :1].clone())
    return layer


def _plane(x: Tensor) -> Tensor:
    """Drops the axis of one date, leaving strides that convolutions recognise as channels last."""
    return x if x.ndim == 4 else x.movedim(1, -1).flatten(0, 1).contiguous().movedim(-1, 1)


class PaperUNet(TemporalUNet):
    """The paper's UNet: five levels, 64 to 1024 wide."""

    def __init__(self, shape: InputShape) -> None:
        super().__init__(shape, widths=(64, 128, 256, 512, 1024), groups=16, decoder_taps=3)


class SmallUNet(TemporalUNet):
    """Three levels of the paper's UNet, narrow enough to train on a CPU."""

    learning_rate = 3e-3

    def __init__(self, shape: InputShape, width: int = 16, levels: int = 3) -> None:
        if not (1 <= width <= 256 and 1 <= levels <= 6):
            raise ValueError("width must be between 1 and 256, and levels between 1 and 6.")
        super().__init__(shape, [width * 2**level for level in range(levels)], groups=1, decoder_taps=1)
