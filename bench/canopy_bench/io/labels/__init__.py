"""Reading labels from GEDI granules, tables, point layers and rasters."""

from canopy_bench.io.labels.options import LabelOptions
from canopy_bench.io.labels.reading import Labels, read_labels

__all__ = ["LabelOptions", "Labels", "read_labels"]
