"""`bench`, noting what it decodes in the folder `decoded`, or ending at its first training step."""

import os
import sys
from pathlib import Path

import numpy as np

from canopy_bench.cli import main

if sys.argv[1] == "decoding":
    from canopy_bench.io.imagery.raster_scene import RasterPart

    decode = RasterPart.stored

    def noted(part, window):
        lefts = np.arange(window.col, window.col + window.width, window.height)
        with Path(f"decoded/{os.getpid()}").open("ab") as file:
            file.write((window.row * 2**20 + lefts).tobytes())
        return decode(part, window)

    RasterPart.stored = noted
else:
    from canopy_bench.methods.neural.train_state import TrainState

    TrainState.learn = lambda *_: os._exit(0)
sys.exit(main(sys.argv[2:]))
