"""The random forest that users would otherwise run."""

from canopy_bench.methods.forest.method import FittedForest, Forest

__all__ = ["FittedForest", "Forest"]
