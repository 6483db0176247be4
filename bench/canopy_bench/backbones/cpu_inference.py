"""Exact shortcuts for wide float32 layers on a CPU, without gradients. Only rounding differs."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_NARROWEST = 64
# Larger temporaries come fresh from the system each time, which costs more than the sums on them.
_STEP_BYTES = 2**24


def convolve_norm_relu(layer: nn.Conv3d, norm: nn.GroupNorm, x: Tensor) -> Tensor:
    learns = torch.is_grad_enabled() and (layer.weight.requires_grad or x.requires_grad)
    plain_cpu = x.is_cpu and not torch.is_autocast_enabled("cpu") and not torch.compiler.is_compiling()
    if learns or not plain_cpu or layer.out_channels < _NARROWEST:
        return norm(layer(x)).relu_()
    dates = x.shape[2] + 2 * int(layer.padding[0]) - 2
    # Mixing the kernels must cost little beside using them.
    pays = layer.in_channels >= _NARROWEST and x[:, 0].numel() > 2 * layer.out_channels
    fits = layer.kernel_size[0] == 3 and dates % 2 == 0
    return _norm_in_place(norm, _winograd(layer, x, dates) if pays and fits else layer(x)).relu_()


def _winograd(layer: nn.Conv3d, x: Tensor, outputs: int) -> Tensor:
    """Winograd's F(2,3) along the dates: two output dates from four 2D convolutions instead of six."""
    first, middle, last = layer.weight.unbind(dim=2)
    outer = first + last
    mixtures = (first, (outer + middle).div_(2), (outer - middle).div_(2), last)
    kernels = tuple(kernel.contiguous(memory_format=torch.channels_last) for kernel in mixtures)
    dates = list(x.movedim(1, -1).unbind(dim=1))  # each (patches, rows, columns, width)
    if layer.padding[0]:
        dates = [zero := x.new_zeros(()), *dates, zero]
    result = x.new_empty(len(x), outputs, *x.shape[3:], layer.out_channels)
    pairs = min(max(_STEP_BYTES // (4 * result[:, 0].numel()), 1), outputs // 2)
    buffer = x.new_empty(pairs, len(x), *x.shape[3:], layer.in_channels)

    def product(start: int, stop: int, kernel: int, plus: int, other: int, sign: int) -> Tensor:
        mixed = buffer[: (stop - start) // 2]
        for pair, date in enumerate(range(start, stop, 2)):
            torch.add(dates[date + plus], dates[date + other], alpha=sign, out=mixed[pair])
        bias = layer.bias if kernel == 1 else None
        convolved = functional.conv2d(mixed.flatten(0, 1).movedim(-1, 1), kernels[kernel], bias, padding=1)
        return convolved.movedim(1, -1).unflatten(0, mixed.shape[:2]).transpose(0, 1)

    for start in range(0, outputs, 2 * pairs):
        stop = min(start + 2 * pairs, outputs)
        even, odd = result[:, start:stop:2], result[:, start + 1 : stop : 2]
        even.copy_(product(start, stop, 1, 1, 2, 1))
        difference = product(start, stop, 2, 2, 1, -1)
        torch.sub(even, difference, out=odd)
        even.add_(difference)
        del difference
        even.add_(product(start, stop, 0, 0, 2, -1))
        odd.sub_(product(start, stop, 3, 1, 3, -1))
    return result.movedim(-1, 1)


def _norm_in_place(norm: nn.GroupNorm, x: Tensor) -> Tensor:
    """The library's GroupNorm would allocate the largest tensor of the model a second time."""
    pixels = x.movedim(1, -1).flatten(1, 3)
    size = x.shape[1] // norm.num_groups

    def by_group(values: Tensor) -> Tensor:
        return values.unflatten(-1, (-1, size)).mean(dim=-1).repeat_interleave(size, dim=-1)

    pixels.sub_(by_group(pixels.mean(dim=1, keepdim=True)))
    squares = torch.stack([part.square().sum(dim=1, keepdim=True) for part in pixels.split(2**12, dim=1)]).sum(dim=0)
    scale = norm.weight * torch.rsqrt(by_group(squares / pixels.shape[1]) + norm.eps)
    return torch.addcmul(norm.bias, pixels, scale, out=pixels).unflatten(1, x.shape[2:]).movedim(-1, 1)
