"""The random forest that users would otherwise run."""

from canopy_bench.methods.forest.method import FittedForest, Forest, ForestPredictor

__all__ = ["FittedForest", "Forest", "ForestPredictor"]
