"""Uncertainty heads, their registry and the shift loss."""

from canopy_heads.base import Head, HeadError, Target
from canopy_heads.layers import OutputLayer, TwoBranchHead, normal_quantiles
from canopy_heads.registry import register, registered
from canopy_heads.shift import SparseLabels, gather, sparse_loss

__all__ = [
    "Head",
    "HeadError",
    "OutputLayer",
    "SparseLabels",
    "Target",
    "TwoBranchHead",
    "gather",
    "normal_quantiles",
    "register",
    "registered",
    "sparse_loss",
]
