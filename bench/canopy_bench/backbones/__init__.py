"""Backbones: from a patch of imagery to features for each pixel."""

from canopy_bench.backbones.base import Backbone, InputShape

__all__ = ["Backbone", "InputShape"]
