"""The method written plainly: dense, eager, float32, one head at a time. Both baseline and oracle."""

import torch
from torch import nn
from torch.nn import functional

from canopy_heads import SparseLabels

OFFSETS = [(0, 0), *((row, col) for row in (-1, 0, 1) for col in (-1, 0, 1) if row or col)]


def dense_pinball(quantiles, labels, levels):
    error = labels[:, None] - quantiles
    levels = levels[:, None, None]
    return torch.maximum(levels * error, (levels - 1) * error).mean(dim=1)


def dense_shift_loss(pixel_loss, prediction, heights, tracks, shift=True):
    """`heights` and `tracks` are rasters; track 0 is no label. No label may lie on the edge."""
    rows, cols = prediction.shape[-2:]
    if not shift:
        return pixel_loss(prediction, heights)[tracks > 0].mean()
    padded = functional.pad(prediction, (1, 1, 1, 1))
    index, slots = tracks.flatten(1), (len(tracks), int(tracks.max()) + 1)
    sums = []
    for row, col in OFFSETS:
        loss = pixel_loss(padded[..., 1 + row : 1 + row + rows, 1 + col : 1 + col + cols], heights)
        sums.append(torch.zeros(slots).scatter_add(1, index, loss.flatten(1))[:, 1:])
    sums = torch.stack(sums)
    sizes = torch.zeros(slots).scatter_add(1, index, torch.ones(index.shape))[:, 1:]
    return torch.where(sizes >= 5, sums.min(dim=0).values, sums[0]).sum() / sizes.sum()


def random_tracks(patches, side, count, seed=0):
    """The same labels, away from the edge, as rasters and as a list."""
    generator = torch.Generator().manual_seed(seed)
    heights, tracks = torch.zeros(patches, side, side), torch.zeros(patches, side, side, dtype=torch.long)
    for patch in range(patches):
        place = torch.randperm((side - 2) ** 2, generator=generator)[:count]
        at = (patch, 1 + place // (side - 2), 1 + place % (side - 2))
        heights[at] = 2 + 20 * torch.rand(count, generator=generator)
        tracks[at] = 1 + torch.randint(6, (count,), generator=generator)
    patch, row, col = tracks.nonzero().unbind(dim=1)
    track = (patch * 7 + tracks[patch, row, col]).unique(return_inverse=True)[1]
    return heights, tracks, SparseLabels(patch, row, col, heights[patch, row, col], track)


class PlainUNet(nn.Module):
    """Runs the paper's backbone from tensors with the authors' names."""

    def __init__(self, tensors):
        super().__init__()
        self.tensors = tensors

    def forward(self, x):
        skips = []
        for level in range(5):
            x = functional.max_pool3d(x, (1, 2, 2)) if level else x
            x = self.double(x, f"down{level}.conv.conv" if level else "conv1.conv")
            skips.append(functional.conv3d(x, *self.layer(f"x{level + 1}_conv")))
        x = skips.pop()
        for level in range(1, 5):
            x = functional.conv_transpose3d(x, *self.layer(f"up{level}.up.up_scale"), stride=(1, 2, 2))
            x = self.double(torch.cat([x, skips.pop()], dim=1), f"up{level}.conv.conv")
        return x[:, :, 0]

    def double(self, x, name):
        for convolution, padding in ((0, (1, 1, 1)), (3, (0, 1, 1))):
            x = functional.conv3d(x, *self.layer(f"{name}.{convolution}"), padding=padding)
            x = functional.group_norm(x, 16, *self.layer(f"{name}.{convolution + 1}")).relu_()
        return x

    def layer(self, name):
        return self.tensors[f"{name}.weight"], self.tensors[f"{name}.bias"]
