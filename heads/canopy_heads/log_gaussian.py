"""A Gaussian on log labels."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from canopy_heads.base import HeadError, Target
from canopy_heads.layers import TwoBranchHead, check_pixels, normal_loss, normal_quantiles
from canopy_heads.registry import register

_STARTING_LOG_VARIANCE = 2 * math.log(0.4)


@register("log-gaussian")
class LogGaussianHead(TwoBranchHead):
    """Median and log variance of the log label, by likelihood; for positive targets."""

    def __init__(self, width: int, target: Target, floor: float | None = None) -> None:
        if target.signed:
            raise HeadError("it models the logarithm of the label, and this target takes both signs.")
        super().__init__(width, target, outputs=1)
        # One metre, or its match in another unit: the paper's labels have an SD of about 10 m.
        self.knee = 1.0 if target.unit == "m" else target.scale / 10
        self.floor = 0.1 * self.knee if floor is None else floor
        if self.floor <= 0:
            raise HeadError(f"floor must be positive, not {floor}.")

    def loss(self, parameters: Tensor, labels: Tensor, label_sd: Tensor | None = None) -> Tensor:
        check_pixels(parameters, labels)
        log_labels = labels.clamp(min=self.floor).log()
        log_median, log_variance = self._log_median(parameters), self._log_variance(parameters)
        if label_sd is not None:
            # The log-Gaussian with the true value's mean, and with the noise added to its variance.
            variance = log_variance.exp()
            log_mean = log_median + variance / 2
            added = nn.functional.softplus(2 * (label_sd.log() - log_mean) - variance)
            log_median, log_variance = log_median - added / 2, torch.log(variance + added)
        return normal_loss(log_median, log_variance, log_labels)

    def quantiles(self, parameters: Tensor, levels: Sequence[float]) -> Tensor:
        check_pixels(parameters)
        sd = (self._log_variance(parameters) / 2).exp()
        return normal_quantiles(self._log_median(parameters), sd, levels).exp()

    def _log_median(self, parameters: Tensor) -> Tensor:
        # The small term keeps the logarithm finite where softplus underflows.
        return (nn.functional.softplus(parameters[:, 0], beta=1 / self.knee) + 1e-6 * self.knee).log()

    def _log_variance(self, parameters: Tensor) -> Tensor:
        return parameters[:, 1] + _STARTING_LOG_VARIANCE
