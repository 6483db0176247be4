"""`bench`, shortened so that a kill is as likely to meet a checkpoint or a write as a computation."""

import os
import sys

import rasterio  # noqa: F401
import torch._dynamo  # noqa: F401

from canopy_bench.cli import main, predict, run  # noqa: F401
from canopy_bench.methods.neural import loop
from canopy_bench.methods.neural.cost.profiler import Profiler
from canopy_bench.report import figures
from canopy_bench.results.record import Cost
from canopy_bench.workflows.mapping import mapper
from canopy_bench.workflows.run import Run  # noqa: F401


def run_bench(folder, arguments, largest_file):
    os.chdir(folder)
    os.environ["CANOPY_BENCH_CACHE"] = "cache"
    loop.CHECKPOINT_S, loop._CHECKPOINT_OVERHEAD, mapper.WINDOW = 0, 1, 64
    Profiler.cost, figures.draw_figures = (lambda *_: Cost()), (lambda *_: {})
    if largest_file:
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    with open(os.devnull, "w") as sys.stdout, open(os.devnull, "w") as sys.stderr:  # noqa: PTH123
        return main(arguments)


def fork_bench(*given):
    if pid := os.fork():
        return pid
    status = 1
    try:
        status = run_bench(*given)
    finally:
        os._exit(status)


def exit_status(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
