"""The side of a training patch, where the task file gives none."""

import math

import numpy as np

from canopy_bench.tasks.settings import MIN_PATCH, SplitSettings

_USUAL = 64
# Under this, the usual patch holds only a few crowns.
_LARGEST = 256
_LEAST_GROUND_M = 25.0
_MOST_PATCHES_ACROSS_A_CHIP = 4


def patch_side(shapes: np.ndarray, pixel_m: float, settings: SplitSettings) -> int:
    """Wide enough for several crowns, since a network sees nothing beyond it, and not mostly beyond a small chip.

    `shapes` has the rows and columns of each scene.
    """
    if settings.patch is not None:
        return settings.patch
    side = _USUAL
    while settings.block is None and side * pixel_m < _LEAST_GROUND_M and side < _LARGEST:
        side *= 2
    chip = int(shapes.max())
    across = math.ceil(chip / side)
    if len(shapes) > 1 and across <= _MOST_PATCHES_ACROSS_A_CHIP:
        return max(math.ceil(chip / across), MIN_PATCH)
    return side
