"""The side of a training patch, where the task file gives none."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from canopy_bench.core.ground import largest_with_enough, square_numbers
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.tasks.settings import MIN_PATCH, SplitSettings

_USUAL = 64
# Under this, the usual patch holds only a few crowns.
_FINE_PIXEL_M = 2.0
_MOST_PATCHES_ACROSS_A_CHIP = 4


def patch_side(grids: Sequence[Grid], placed: pd.DataFrame, settings: SplitSettings) -> int:
    """The largest that leaves enough patches to shuffle, and that does not mostly lie beyond a small chip."""
    if settings.patch is not None:
        return settings.patch
    if settings.block is not None:
        sides = [_USUAL]
    elif grids[0].nominal_pixel_m < _FINE_PIXEL_M:
        sides = [2 * _USUAL, _USUAL, _USUAL // 2]
    else:
        sides = [_USUAL, _USUAL // 2]
    scene, row, col = placed[["scene", "row", "col"]].to_numpy().T
    side = largest_with_enough(sides, lambda side: len(np.unique(square_numbers(scene, row // side, col // side))))
    chip = max(max(grid.height, grid.width) for grid in grids)
    across = math.ceil(chip / side)
    if len(grids) > 1 and across <= _MOST_PATCHES_ACROSS_A_CHIP:
        return max(math.ceil(chip / across), MIN_PATCH)
    return side
