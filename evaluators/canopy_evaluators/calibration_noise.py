"""A recalibration adds the sampling error of its own labels to a result's noise.

A recalibration makes the coverage of its labels nominal, so their sampling error becomes its own. They are drawn as
the test labels are, so a second, independent resample of the test blocks shows that error, once scaled to their number.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

_COVERAGES = ("ec_", "picp_", "clean_picp_", "least_", "most_")


class CalibrationNoise(NamedTuple):
    """Both fields are relative to the variance of a coverage of the test labels. The default is no recalibration."""

    variance: float = 0.0
    overlap: float = 0.0
    """The covariance with the test labels' error: under folds, a label calibrates one fold and tests another."""

    @classmethod
    def of(cls, tested: np.ndarray, calibrating: np.ndarray, sizes: np.ndarray, trust: Sequence[float]) -> Self:
        """`tested` and `calibrating` are masks of (folds, blocks), and `trust` is the share applied of each fit."""
        in_test = tested.sum(axis=0)
        in_calibration = (np.array(trust) * (tested @ sizes) / np.maximum(calibrating @ sizes, 1)) @ calibrating
        unit = sizes @ in_test**2
        return cls(float(sizes @ in_calibration**2 / unit), float(sizes @ (in_calibration * in_test) / unit))

    def shifts(self, values: Mapping[str, np.ndarray], second: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Give how far that sampling error moves each smooth metric, from a second set of draws of them.

        WIS and MAE are flat at a calibrated quantile, so they do not move.
        """
        errors = {name: second[name] - values[name] for name in values if name.startswith(_COVERAGES)}
        # Error that both sets of labels share cancels in a coverage, but never credits it below the test's own noise.
        in_coverage = np.sqrt(max(self.variance - 2 * self.overlap, 0))
        shifts = {name: in_coverage * moved for name, moved in errors.items()}
        for name, (coverage, slope) in _slopes(values).items():
            if name in values and coverage in errors:
                shifts[name] = np.sqrt(self.variance) * slope * errors[coverage]
        return shifts | self._of_the_true_value(values, errors, shifts)

    def _of_the_true_value(
        self, values: Mapping[str, np.ndarray], errors: Mapping[str, np.ndarray], shifts: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """A true value's interval is the label's less a fixed noise, in quadrature, which magnifies the error."""
        found = {}
        for level in (name.removeprefix("true_mpiw_") for name in values if name.startswith("true_mpiw_")):
            if values[f"true_mpiw_{level}"] > 0:
                gain = values[f"mpiw_{level}"] / values[f"true_mpiw_{level}"]
                found[f"true_mpiw_{level}"] = gain * shifts[f"mpiw_{level}"]
                found[f"true_picp_{level}"] = gain**2 * np.sqrt(self.variance) * errors[f"picp_{level}"]
        return found


def _slopes(values: Mapping[str, np.ndarray]) -> dict[str, tuple[str, float]]:
    """Give, for each width and for the bias, the coverage that sets it, and how fast it grows with that."""
    coverages = sorted(float(name.removeprefix("mpiw_")) for name in values if name.startswith("mpiw_"))
    if not coverages:
        return {}
    # Width is nearly straight against the Gaussian's quantile, so differences there are accurate.
    z = ndtri((1 + np.array([0, *coverages])) / 2)
    widths = [0.0, *(float(values[f"mpiw_{coverage:g}"]) for coverage in coverages)]
    slopes = np.gradient(widths, z) / (2 * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))
    named = {f"mpiw_{c:g}": (f"picp_{c:g}", slope) for c, slope in zip(coverages, slopes[1:], strict=True)}
    return {"bias": ("ec_0.5", slopes[0]), **named}
