"""Quantiles are recalibrated by predicted height, slope and border, as far as the calibration blocks support."""

from canopy_evaluators.recalibration.correction import Recalibration
from canopy_evaluators.recalibration.fitting import CalibrationSet, fit
from canopy_evaluators.recalibration.notes import describe

__all__ = ["CalibrationSet", "Recalibration", "describe", "fit"]
