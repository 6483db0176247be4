"""Parts that several heads share."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import torch
from torch import Tensor, nn

from canopy_heads.base import Head, HeadError, Target, described
from canopy_heads.shift import SparseLabels, gather, nearby


class OutputLayer(nn.Conv2d):
    """A 1x1 layer that stays in float32 under autocast: bfloat16 would round 30 m to steps of 12 cm."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__(width, outputs, kernel_size=1)

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return _on_pixels(self, input.to(self.weight.dtype).movedim(1, -1)).movedim(-1, 1)

    def checked(self, features: Tensor) -> Tensor:
        """Gives features as a head with this layer takes them. Only their shape and type are read, never a value."""
        if torch.jit.is_tracing():
            return features
        if isinstance(features, Tensor) and features.ndim == 5:
            features = features.squeeze(2)  # A 3D UNet ends with one date.
        is_map = isinstance(features, Tensor) and features.ndim == 4 and features.is_floating_point()
        if not is_map or features.shape[1] != self.in_channels:
            expected = f"a float tensor (patches, {self.in_channels}, rows, columns)"
            raise HeadError(f"The head takes the point layer's input, {expected}, not {described(features)}.")
        if features.device != self.weight.device:
            raise HeadError(f"The features are on {features.device} and the head on {self.weight.device}.")
        is_autocast = features.dtype != torch.float64 and torch.is_autocast_enabled(features.device.type)
        return features if is_autocast else features.to(self.weight.dtype)

    def start_from(self, layer: nn.Conv2d) -> None:
        if layer.weight.shape != self.weight.shape or layer.bias is None:
            expected = f"a 1x1 Conv2d({self.in_channels}, 1) that gives (label - centre) / scale"
            raise HeadError(f"start_from takes {expected}, not {layer}. For your own layer, use from_point_layer.")
        self.load_state_dict(layer.state_dict())


class GroupNorm(nn.GroupNorm):
    """For images and series of them. On CUDA torch's own leaves channels last, and autocast widens it to float32."""

    def forward(self, input: Tensor) -> Tensor:
        if not input.is_cuda:
            return super().forward(input)
        weight, bias = self.weight.to(input.dtype), self.bias.to(input.dtype)
        with torch.autocast("cuda", enabled=False):  # The kernel still sums in float32.
            normed = nn.functional.group_norm(input.contiguous(), self.num_groups, weight, bias, self.eps)
        return normed.contiguous(memory_format=torch.channels_last if input.ndim == 4 else torch.channels_last_3d)


class TwoBranchHead(Head):
    """The paper's layout. Parameter 0 is the point branch, in the labels' unit; the rest are raw outputs."""

    mixed_precision = True

    def __init__(self, width: int, target: Target, outputs: int) -> None:
        super().__init__(width, target)
        self.outputs_a_pixel = 1 + outputs
        self.point = OutputLayer(width, 1)
        hidden = _hidden_pixelwise(width) if target.pixelwise else [*_hidden(width), *_hidden(width)]
        self.uncertainty = nn.Sequential(*hidden, OutputLayer(width, outputs))
        self._built = list(self.modules())[1:]

    def forward(self, features: Tensor) -> Tensor:
        features = self.point.checked(features)
        standard = self.point(features)
        if self.target.pixelwise:
            features = torch.cat([features, _relief(standard.detach()).to(features.dtype)], dim=1)
        point = self.target.centre + self.target.scale * standard
        pixels = [point.movedim(1, -1), self.uncertainty(features).movedim(1, -1)]
        return torch.cat(pixels, dim=-1).movedim(-1, 1)

    def at_labels(self, features: Tensor, labels: SparseLabels) -> Tensor:
        if not self._sees_one_pixel:
            return super().at_labels(features, labels)
        with torch.autocast(features.device.type, enabled=False):  # So few rows gain less than the casts cost.
            pixels = gather(features, labels).to(self.point.weight.dtype)
            with torch.no_grad():
                around = gather(self.point(features), nearby(labels, 1, features.shape))
                relief = [around.amax(dim=0) - around[0], around[0] - around.amin(dim=0)]
            point = self.target.centre + self.target.scale * _on_pixels(self.point, pixels)
            hidden = torch.cat([pixels, *relief], dim=-1)
            for layer in self.uncertainty:
                hidden = _on_pixels(layer, hidden) if isinstance(layer, nn.Conv2d) else hidden.relu()
            return torch.cat([point, hidden], dim=-1)

    def start_from(self, point_layer: nn.Conv2d) -> None:
        self.point.start_from(point_layer)

    @property
    def _sees_one_pixel(self) -> bool:
        """A subclass may have put a `forward` or layers of its own in place of these."""
        is_plain = type(self).forward is TwoBranchHead.forward and list(self.modules())[1:] == self._built
        return self.target.pixelwise and is_plain


def check_pixels(parameters: Tensor, labels: Tensor | None = None) -> None:
    """Refuses a map, or labels that would broadcast, where a head works on a list of pixels."""
    if parameters.ndim != 2:
        raise HeadError(f"Expected parameters (N, P), not {described(parameters)}. For maps: shift_loss, quantile_map.")
    if labels is not None and labels.shape != parameters.shape[:1]:
        raise HeadError(f"Expected labels ({len(parameters)},), one a row of parameters, not {described(labels)}.")


def normal_quantiles(mean: Tensor, sd: Tensor, levels: Sequence[float]) -> Tensor:
    """Turns means and SDs (N,) into quantiles (N, len(levels))."""
    return torch.stack([mean + sd * NormalDist().inv_cdf(level) for level in levels], dim=1)


def normal_loss(mean: Tensor, log_variance: Tensor, values: Tensor) -> Tensor:
    """The negative log likelihood of a Gaussian."""
    return 0.5 * (math.log(2 * math.pi) + log_variance + (values - mean) ** 2 * torch.exp(-log_variance))


class _EdgeReplicating(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if not torch.compiler.is_compiling():
            return super().forward(input)
        # torch.compile gets the strides of replication padding's gradient wrong when channels are last.
        rows = torch.cat([input[..., :1, :], input, input[..., -1:, :]], dim=-2)
        return nn.functional.conv2d(torch.cat([rows[..., :1], rows, rows[..., -1:]], dim=-1), self.weight, self.bias)


def _on_pixels(layer: nn.Conv2d, pixels: Tensor) -> Tensor:
    """Applies a 1x1 layer to features whose width is last."""
    return nn.functional.linear(pixels, layer.weight.flatten(1), layer.bias)


def _hidden(width: int) -> list[nn.Module]:
    # The paper's 32 groups need its 64 features. With fewer, groups that small would each be one
    # feature, whose level over the patch (bare land or forest) the norm would then erase.
    groups = 32 if width % 64 == 0 else 1
    return [
        _EdgeReplicating(width, width, kernel_size=3, padding=1, padding_mode="replicate"),
        GroupNorm(groups, width),
        nn.ReLU(inplace=True),
    ]


def _hidden_pixelwise(width: int) -> list[nn.Module]:
    return [nn.Conv2d(width + 2, width, 1), nn.ReLU(inplace=True), nn.Conv2d(width, width, 1), nn.ReLU(inplace=True)]


def _relief(point: Tensor) -> Tensor:
    """Gives how far the prediction rises and falls within one pixel, where a misplaced label could lie."""
    both_ways = torch.cat([point, -point], dim=1).contiguous(memory_format=torch.channels_last)
    return nn.functional.max_pool2d(both_ways, 3, 1, 1) - both_ways
