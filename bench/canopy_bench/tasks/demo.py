"""The built-in task, on a simulated landscape."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from canopy_bench.core.digests import digest
from canopy_bench.core.ground import square_numbers
from canopy_bench.io.imagery.scene import Grid, Layout, Window, crop
from canopy_bench.tasks import simulator
from canopy_bench.tasks.settings import SplitSettings
from canopy_bench.tasks.task import Simulation
from canopy_evaluators.scheme import Scheme

BLOCK = PATCH = 64
SIDE = 44 * BLOCK
SCHEME = Scheme()
# Labels cluster, so a recalibrated coverage with a standard error under 0.01 needs about 700 blocks in each of these.
SPLIT = SplitSettings(block=BLOCK, patch=PATCH, train=0.25, validation=0.04, calibration=0.355, test=0.355)


@dataclass
class DemoScene:
    landscape: simulator.Landscape
    grid: Grid
    layout: Layout
    name: str = "demo"
    year: int | None = None

    @classmethod
    def simulate(cls, side: int = SIDE) -> "DemoScene":
        # Open ocean, so that nobody takes a map of it for a real forest.
        grid = Grid(side, side, "EPSG:32627", (10.0, 0.0, 500_000.0, 0.0, -10.0, 5_000_000.0))
        layout = Layout(simulator.BANDS, simulator.DATES, len(simulator.BANDS))
        return cls(simulator.simulate_landscape(side, SPLIT.seed), grid, layout)

    def read(self, window: Window) -> np.ndarray:
        return crop(self.landscape.imagery, window)

    def slope(self, window: Window) -> np.ndarray:
        return crop(self.landscape.slope, window)

    def mask(self, window: Window) -> np.ndarray | None:
        return None

    def labels(self) -> pd.DataFrame:
        shots = simulator.simulate_shots(self.landscape, SPLIT.seed)
        y, x = shots.pop("y").to_numpy(), shots.pop("x").to_numpy()
        row, col = y.astype(np.int64), x.astype(np.int64)
        block = square_numbers(0, row // BLOCK, col // BLOCK)
        return shots.assign(
            scene=0, row=row, col=col, block=block, east_m=x * simulator.PIXEL_M, north_m=-y * simulator.PIXEL_M
        )

    def simulation(self) -> Simulation:
        def true_quantiles(labels: pd.DataFrame) -> np.ndarray:
            row, col = labels[["row", "col"]].to_numpy().T
            return simulator.true_quantiles(self.landscape, row, col, SCHEME.levels, SPLIT.seed)

        return Simulation(digest("simulator", simulator.VERSION, self.grid.height, SPLIT.seed), true_quantiles)
