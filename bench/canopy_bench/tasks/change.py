"""The built-in task of height change, whose labels have an SD and whose true values are known."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.random import RandomState
from scipy.special import ndtri

from canopy_bench.core.digests import digest
from canopy_bench.core.ground import square_numbers
from canopy_bench.io.imagery.scene import Grid, Layout, Window, crop
from canopy_bench.tasks import change_simulator
from canopy_bench.tasks.settings import SplitSettings
from canopy_bench.tasks.simulator import BANDS, PIXEL_M
from canopy_bench.tasks.task import Simulation
from canopy_evaluators.scheme import Scheme
from canopy_evaluators.statistics import LABEL_SD, TRUE_VALUE

BLOCK = PATCH = 64
SIDE = 22 * BLOCK
SCHEME = Scheme(target="height change", signed=True, edges=(-10, -2, 0.5, 1.5, 2), border_step=5, suspect=None)
SPLIT = SplitSettings(block=BLOCK, patch=PATCH, train=0.4, validation=0.1, calibration=0.25, test=0.25)
_LABELLED_SHARE = 0.05


@dataclass
class ChangeScene:
    forest: change_simulator.ChangedForest
    grid: Grid
    layout: Layout
    name: str = "change"
    year: int | None = None

    @classmethod
    def simulate(cls, side: int = SIDE) -> "ChangeScene":
        # Open ocean, beside the demo.
        grid = Grid(side, side, "EPSG:32627", (PIXEL_M, 0.0, 600_000.0, 0.0, -PIXEL_M, 5_000_000.0))
        layout = Layout(BANDS, change_simulator.DATES, len(BANDS))
        return cls(change_simulator.simulate_change(side, SPLIT.seed), grid, layout)

    def read(self, window: Window) -> np.ndarray:
        return crop(self.forest.imagery, window)

    def slope(self, window: Window) -> np.ndarray | None:
        return None

    def mask(self, window: Window) -> np.ndarray | None:
        return None

    def labels(self) -> pd.DataFrame:
        forest = self.forest
        row, col = np.nonzero(RandomState([SPLIT.seed, 4]).random(forest.label.shape) < _LABELLED_SHARE)
        fields = {"label": forest.label, LABEL_SD: forest.label_sd, TRUE_VALUE: forest.change}
        return pd.DataFrame({name: values[row, col] for name, values in fields.items()}).assign(
            track=np.nan,
            scene=0,
            row=row,
            col=col,
            block=square_numbers(0, row // BLOCK, col // BLOCK),
            east_m=(col + 0.5) * PIXEL_M,
            north_m=-(row + 0.5) * PIXEL_M,
        )

    def simulation(self) -> Simulation:
        def true_quantiles(labels: pd.DataFrame) -> np.ndarray:
            pixels = labels["row"].to_numpy(), labels["col"].to_numpy()
            return np.asarray(
                self.forest.expected[pixels] + np.outer(ndtri(SCHEME.levels), self.forest.scatter[pixels])
            )

        return Simulation(digest("change", change_simulator.VERSION, self.grid.height, SPLIT.seed), true_quantiles)
