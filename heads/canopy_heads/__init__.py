"""Uncertainty heads, their registry and the shift loss."""

from canopy_heads.base import Head, HeadError, Target
from canopy_heads.ensemble import EnsembleHead
from canopy_heads.evidential import EvidentialHead
from canopy_heads.gaussian import GaussianHead
from canopy_heads.layers import OutputLayer, TwoBranchHead, normal_quantiles
from canopy_heads.log_gaussian import LogGaussianHead
from canopy_heads.point import PointHead
from canopy_heads.quantile import QuantileHead
from canopy_heads.rasters import quantile_map, shift_loss
from canopy_heads.registry import register, registered
from canopy_heads.shift import SparseLabels, gather, sparse_loss

__all__ = [
    "EnsembleHead",
    "EvidentialHead",
    "GaussianHead",
    "Head",
    "HeadError",
    "LogGaussianHead",
    "OutputLayer",
    "PointHead",
    "QuantileHead",
    "SparseLabels",
    "Target",
    "TwoBranchHead",
    "gather",
    "normal_quantiles",
    "quantile_map",
    "register",
    "registered",
    "shift_loss",
    "sparse_loss",
]
