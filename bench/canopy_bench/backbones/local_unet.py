"""The default UNet, made for sites with a few hundred to a few hundred thousand labels.

It has no full convolution and no norm over the patch, both of which a small site only memorises. Its only weights
for directions are a 3 x 3 filter on each of its first features. Its pooling and upsampling treat the four pixels of a
cell alike, so its maps have no checkerboard.
"""

import math
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from canopy_bench.backbones.base import Backbone, InputShape
from canopy_heads import SparseLabels, gather

_DROPOUT = 0.35
_CROP = 16
_FINE_CROP_CELLS = 12
_LARGEST_CELL = 16
# A mean deviation is smaller than the values that stand beside it.
_DEVIATION_GAIN = 3.0
# At the rate of the other weights, a filter could not move a feature by half a pixel in a short training.
_FILTER_GAIN = 3.0


class LocalUNet(Backbone):
    """A UNet of layers on single pixels, between which each pixel learns the mean and spread of its neighbours."""

    learning_rate = 3e-3
    orthogonal_steps = True
    turned = False

    def __init__(self, shape: InputShape, width: int = 32, levels: int = 3, pixel_m: float = 10.0) -> None:
        if not (2 <= width <= 256 and 2 <= levels <= 6 and pixel_m > 0):
            raise ValueError("width must be between 2 and 256, levels between 2 and 6, and pixel_m above 0.")
        super().__init__(width)
        narrow, wide = width // 2, 2 * width
        # Imagery finer than a metre is pooled to cells of about one, so that the UNet still sees whole crowns.
        self.cell = min(2 ** max(math.floor(0.01 - math.log2(pixel_m)), 0), _LARGEST_CELL)
        self.crop = _CROP if self.cell == 1 else _FINE_CROP_CELLS * self.cell
        self.steps_factor = 1 if self.cell == 1 else 2  # A batch holds few crops of that size.
        self.stem = nn.Sequential(_mix(shape.bands * shape.dates, wide), nn.GELU(), _mix(wide, narrow))
        self.texture = _mix(2 * narrow, narrow) if self.cell > 1 else None
        self.encoder = nn.ModuleList(_mix(3 * narrow, narrow) for _ in range(levels - 1))
        self.filters = nn.Parameter(torch.zeros(narrow * 9))  # They are flat, so that Muon leaves them to AdamW.
        widths = [3 * narrow] + [3 * narrow + width] * (levels - 2)
        self.decoder = nn.ModuleList(_mix(inputs, width) for inputs in widths)
        self.last = nn.Sequential(
            _mix(3 * narrow + width, wide), nn.ReLU(True), nn.Dropout2d(_DROPOUT), _mix(wide, width), nn.ReLU(True)
        )

    def stay_in_place(self) -> None:
        self.filters.requires_grad_(False)
        self.turned = True

    def forward(self, images: Tensor) -> Tensor:
        return _upsampled(self._cell_features(images), self.cell, images)

    def at_labels(self, images: Tensor, labels: SparseLabels) -> Tensor:
        cells = self._cell_features(images)
        return gather(cells, labels) if self.cell == 1 else upsampled_at(cells, self.cell, self.cell, labels)

    def _cell_features(self, images: Tensor) -> Tensor:
        cells = self._cells(images.flatten(1, 2).contiguous(memory_format=torch.channels_last))
        skips = [_with_surroundings(_filtered(cells, self.filters))]
        for encoder in self.encoder:
            pooled = _pooled(skips[-1], 2)
            change = functional.gelu(encoder(pooled))
            skips.append(_with_surroundings(_first_channels(pooled, change.shape[1]) + change))
        x = skips.pop()
        for decoder in self.decoder:
            skip = skips.pop()
            # The product makes the upsampling's gradient dense. On a slice of another, torch is five times as slow.
            x = torch.cat([skip, 1 * _upsampled(functional.gelu(decoder(x)), 2, skip)], dim=1)
        return self.last(x)

    def _cells(self, pixels: Tensor) -> Tensor:
        if self.texture is None:
            return self.stem(pixels)
        first = 2 if self.cell > 2 else 1
        x, rest = self.stem(_pooled(pixels, first)), self.cell // first
        mean = _pooled(x, rest)
        deviation = _pooled((x - _upsampled(mean, rest, x)).abs(), rest)
        return self.texture(torch.cat([mean, _DEVIATION_GAIN * deviation], dim=1))


def _mix(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel_size=1)


def _first_channels(x: Tensor, count: int) -> Tensor:
    """The gradient of a plain slice would have its channels first, and slow every layer before it."""
    return x.movedim(1, -1)[..., :count].movedim(-1, 1)


def _filtered(x: Tensor, weights: Tensor) -> Tensor:
    """Moves, blurs or sharpens each feature, and leaves even ground as it is, at an edge too.

    Imagery seldom lies exactly on its labels, and shadows and radar fall to one side.
    """
    kernels = _FILTER_GAIN * weights.view(-1, 1, 3, 3)
    kernels = kernels - kernels.mean(dim=(2, 3), keepdim=True)
    sums = partial(functional.conv2d, weight=kernels, padding=1, groups=x.shape[1])
    return torch.addcmul(sums(x), x, 1 - sums(torch.ones_like(x[:1])))


def _with_surroundings(x: Tensor) -> Tensor:
    """Adds the mean and the mean deviation of each pixel's 3 x 3. At an edge, only pixels that exist count."""
    # A convolution adds up eight times as fast as a pool, whose gradient CUDA also gets wrong (pytorch#188344).
    sums = partial(functional.conv2d, weight=x.new_ones(x.shape[1], 1, 3, 3), padding=1, groups=x.shape[1])
    counts = sums(torch.ones_like(x[:1]))
    mean = sums(x) / counts
    deviation = sums((x - mean).abs()) / (counts / _DEVIATION_GAIN)
    return torch.cat([x, mean, deviation], dim=1)


def upsampled_at(cells: Tensor, cell_rows: float, cell_cols: float, labels: SparseLabels) -> Tensor:
    """Gives the bilinear upsampling of cells of so many pixels at the labels alone, with the width last."""
    rows, down = _cells_around(labels.row, cell_rows, cells.shape[-2])
    cols, across = _cells_around(labels.col, cell_cols, cells.shape[-1])
    left, right = gather(cells, labels._replace(row=rows[None], col=cols[:, None])).to(down.dtype).unbind()
    above, below = left.lerp(right, across).unbind()
    return above.lerp(below, down)


def _cells_around(pixel: Tensor, cell: float, cells: int) -> tuple[Tensor, Tensor]:
    """Gives the two cells between which each pixel lies, and the share of the second."""
    position = ((pixel + 0.5) / cell - 0.5).clamp(0, cells - 1)
    return torch.stack([position.floor(), position.ceil()]).long(), position.frac()[..., None]


def _pooled(x: Tensor, factor: int) -> Tensor:
    # Nothing is padded, but with count_include_pad torch.compile gets the gradient of a partial cell wrong.
    return x if factor == 1 else functional.avg_pool2d(x, factor, ceil_mode=True, count_include_pad=False)


def _upsampled(x: Tensor, factor: int, like: Tensor) -> Tensor:
    if factor == 1:
        return x
    return functional.interpolate(x, scale_factor=factor, mode="bilinear")[..., : like.shape[-2], : like.shape[-1]]
