"""The point head of Pauls et al."""

from collections.abc import Sequence

from torch import Tensor, nn

from canopy_heads.base import Head, HeadError, Target
from canopy_heads.layers import OutputLayer, check_pixels
from canopy_heads.registry import register


@register("point")
class PointHead(Head):
    """One value a pixel, by Huber loss; no intervals."""

    mixed_precision = True
    outputs_a_pixel = 1

    def __init__(self, width: int, target: Target, delta: float | None = None) -> None:
        super().__init__(width, target)
        if delta is None:
            # The paper's 3 m is a third of its labels' SD, which carries over to other units.
            delta = 3.0 if target.unit == "m" else target.scale / 3
        if delta <= 0:
            raise HeadError(f"delta must be positive, not {delta}.")
        self.delta = float(delta)
        self.point = OutputLayer(width, 1)

    @property
    def levels(self) -> tuple[float, ...]:
        return (0.5,)

    def forward(self, features: Tensor) -> Tensor:
        return self.target.centre + self.target.scale * self.point(self.point.checked(features))

    def loss(self, parameters: Tensor, labels: Tensor, label_sd: Tensor | None = None) -> Tensor:
        check_pixels(parameters, labels)
        point = parameters[:, 0]
        if label_sd is not None:
            # Errors count in their own SDs, with `delta` standing for the model's part of those.
            shrink = (1 + (label_sd / self.delta) ** 2).rsqrt()
            point, labels = point * shrink, labels * shrink
        return nn.functional.huber_loss(point, labels, reduction="none", delta=self.delta)

    def quantiles(self, parameters: Tensor, levels: Sequence[float]) -> Tensor:
        check_pixels(parameters)
        if tuple(levels) != self.levels:
            raise HeadError("The point head gives the median only.")
        return parameters

    def start_from(self, point_layer: nn.Conv2d) -> None:
        self.point.start_from(point_layer)
