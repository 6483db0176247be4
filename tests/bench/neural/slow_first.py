"""Run under torchrun: `bench`, with a first process that is slow over its report, or that cannot store the forest."""

import os
import sys
import time
from pathlib import Path

from canopy_bench.cli import main
from canopy_bench.core.errors import InputError
from canopy_bench.methods.forest import method, trees
from canopy_bench.methods.neural.cost.profiler import Profiler
from canopy_bench.results.record import Cost
from canopy_bench.workflows.running import task as run_task

DONE = Path("done")


def slow_report(results, *_):
    time.sleep(2)
    DONE.write_text(" ".join(result.name for result in results))


def slow_failure(*_):
    time.sleep(2)
    DONE.touch()
    raise InputError("The forest has no room.")


trees.TREES = 2
Profiler.cost = lambda *_: Cost()
if sys.argv[1] == "fails":
    method.Forest.save = slow_failure
run_task.write_leaderboard = slow_report
status = main(sys.argv[2:])
Path(f"ended-{os.environ['RANK']}").write_text(f"{status} {'after' if DONE.exists() else 'before'} the first's work")
sys.exit(status)
