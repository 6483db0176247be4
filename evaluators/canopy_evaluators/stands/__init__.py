"""From a map's out-of-sample residuals to intervals for the stands on it. docs/maps.md gives the model."""

from canopy_evaluators.stands.errors import ErrorModel
from canopy_evaluators.stands.pair_sums import PixelFrame
from canopy_evaluators.stands.residuals import Residuals, TooFewLabels
from canopy_evaluators.stands.sums import HeldOut, Interval, Piece, StandSums

__all__ = ["ErrorModel", "HeldOut", "Interval", "Piece", "PixelFrame", "Residuals", "StandSums", "TooFewLabels"]
