"""Where a model was trained, and which labels lie there."""

from canopy_bench.tasks.footprint.footprint import FORMAT_1_MAP_TAG, MAP_TAG, Footprint, TrainingBlocks

__all__ = ["FORMAT_1_MAP_TAG", "MAP_TAG", "Footprint", "TrainingBlocks"]
