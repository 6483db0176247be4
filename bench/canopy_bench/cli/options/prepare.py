"""Options of `bench prepare`."""

from argparse import ArgumentParser

from canopy_bench.cli.options.shared import job_options


def _prepare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--task", required=True, metavar="NAME|FILE.toml")
    add("--folds", type=int, metavar="K", help="as it will be given to `bench run`")
    job_options(parser)
    add("--json", action="store_true", help="print the summary as JSON")


COMMANDS = {
    "prepare": (_prepare, "read a task's files once, which `bench run` otherwise does by itself"),
}
