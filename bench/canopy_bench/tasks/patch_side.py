"""The side of a training patch, where the task file gives none."""

import math
from collections.abc import Sequence

from canopy_bench.io.imagery.scene import Grid
from canopy_bench.tasks.settings import MIN_PATCH, SplitSettings

_USUAL = 64
# Under this, the usual patch holds only a few crowns.
_LARGEST = 256
_LEAST_GROUND_M = 25.0
_MOST_PATCHES_ACROSS_A_CHIP = 4


def patch_side(grids: Sequence[Grid], settings: SplitSettings) -> int:
    """Wide enough for several crowns, since a network sees nothing beyond it, and not mostly beyond a small chip."""
    if settings.patch is not None:
        return settings.patch
    side = _USUAL
    while settings.block is None and side * grids[0].nominal_pixel_m < _LEAST_GROUND_M and side < _LARGEST:
        side *= 2
    chip = max(max(grid.height, grid.width) for grid in grids)
    across = math.ceil(chip / side)
    if len(grids) > 1 and across <= _MOST_PATCHES_ACROSS_A_CHIP:
        return max(math.ceil(chip / across), MIN_PATCH)
    return side
