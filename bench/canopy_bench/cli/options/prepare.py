"""Options of `bench prepare`."""

from argparse import ArgumentParser


def add_jobs(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--jobs", type=int, metavar="N", help="the cores of this machine that share the work (default: all)")
    add("--scheduler", metavar="ADDRESS", help="send the work to a Dask cluster that shares this file system")


def _prepare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--task", required=True, metavar="NAME|FILE.toml")
    add("--folds", type=int, metavar="K", help="as it will be given to `bench run`")
    add_jobs(parser)
    add("--json", action="store_true", help="print the summary as JSON")


COMMANDS = {
    "prepare": (_prepare, "read a task's files once, which `bench run` otherwise does by itself"),
}
