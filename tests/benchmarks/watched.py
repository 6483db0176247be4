"""`bench`, noting what it decodes in the folder `decoded`, or ending at its first training step."""

import os
import sys
from pathlib import Path

from canopy_bench.cli import main

if sys.argv[1] == "decoding":
    from canopy_bench.tasks.preparing.decoding import Decoding

    run = Decoding._run

    def noted(self, part, patches, rows, records):
        with Path(f"decoded/{os.environ['RANK']}-{os.getpid()}").open("ab") as file:
            file.write(self.codes[patches[rows]].tobytes())
        return run(self, part, patches, rows, records)

    Decoding._run = noted
else:
    from canopy_bench.methods.neural.trainee import Trainee

    Trainee.learn = lambda *_: os._exit(0)
sys.exit(main(sys.argv[2:]))
