"""From a map's held-out residuals to estimates for the polygons on it. docs/maps.md gives the method."""

from canopy_evaluators.stands.blobs import PixelFrame
from canopy_evaluators.stands.estimators import Estimates, Estimator
from canopy_evaluators.stands.residuals import Residuals
from canopy_evaluators.stands.sums import MapWindow, Piece, Pixels, StandSums, WindowLabels
from canopy_evaluators.stands.variables import ErrorModel

__all__ = [
    "ErrorModel",
    "Estimates",
    "Estimator",
    "MapWindow",
    "Piece",
    "PixelFrame",
    "Pixels",
    "Residuals",
    "StandSums",
    "WindowLabels",
]
