"""The steps that follow any method's quantiles, in a run's tables, a transfer and a map alike."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from canopy_bench.scoring.prediction_table import quantile_columns, true_columns
from canopy_evaluators.recalibration import Recalibration
from canopy_evaluators.true_value import TrueValueRule, with_noise


class Finished(NamedTuple):
    quantiles: np.ndarray
    noise_left_out: np.ndarray
    """The share of a label's SD that they leave out."""


@dataclass(frozen=True)
class Finish:
    """A finish holds the steps that follow one fold's raw quantiles, in their order."""

    rule: TrueValueRule | None = None
    """Where labels have an SD, it gives the true value's quantiles, which hold no label's noise."""
    recalibration: Recalibration | None = None
    correction: TrueValueRule | None = None
    """Follows the recalibration, which is fitted to labels and so moves the true value's quantiles too little."""

    def uses(self, column: str) -> bool:
        return self.recalibration is not None and self.recalibration.uses(column)

    def apply(
        self, levels: tuple[float, ...], quantiles: np.ndarray, slope: np.ndarray | None, border: np.ndarray | None
    ) -> Finished:
        left_out = np.zeros(quantiles.shape[1:], np.float32)
        if self.rule:
            left_out = self.rule.noise_left_out(quantiles)
            quantiles = self.rule.true_value(levels, quantiles)
        if self.recalibration:
            levels = self.recalibration.levels
            quantiles = self.recalibration.apply(quantiles, slope=slope, border=border)
        if self.correction:
            left_out = self.correction.noise_left_out(quantiles)
            quantiles = self.correction.true_value(levels, quantiles)
        return Finished(quantiles, left_out)


def noisy_and_true_columns(
    levels: tuple[float, ...], true: np.ndarray, sd: np.ndarray, lowest: float | None
) -> dict[str, np.ndarray]:
    """Gives the quantiles of labels with this SD, beside those of the true value."""
    return quantile_columns(levels, with_noise(levels, true, sd, lowest)) | true_columns(levels, true)
