"""The command line: every command that a module of `options` lists."""

import pkgutil
from argparse import ArgumentParser
from collections.abc import Callable
from importlib import import_module

from canopy_bench.cli import options

_Command = tuple[Callable[[ArgumentParser], None], str]


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        "bench",
        description="Benchmark the uncertainty of canopy height models: calibration, accuracy and cost.",
        epilog="Start with `bench run --head quantile`. Exit status: 0 success, 1 a failed check, 2 unusable input.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (add_options, summary) in _commands().items():
        command = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.", allow_abbrev=False)
        add_options(command)
        command.add_argument("--quiet", action="store_true", help="no progress or messages, except problems")
    return parser


def _commands() -> dict[str, _Command]:
    found: dict[str, _Command] = {}
    for module in pkgutil.iter_modules(options.__path__):
        found.update(getattr(import_module(f"{options.__name__}.{module.name}"), "COMMANDS", {}))
    return dict(sorted(found.items()))
