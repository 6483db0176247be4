"""The command line: every command that a module of `options` lists."""

import pkgutil
from argparse import Action, ArgumentError, ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable
from importlib import import_module
from typing import Any

from canopy_bench.cli import options

_Command = tuple[Callable[[ArgumentParser], None], str]
_SINGLE_VALUED = (None, "store_true", "store_false", BooleanOptionalAction)
_REPEATABLE = ("append", "extend")


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        "bench",
        description="Benchmark the uncertainty of canopy height models: calibration, accuracy and cost.",
        epilog="Start with `bench run --head quantile`. Exit status: 0 success, 1 a failed check, 2 unusable input.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (add_options, summary) in _commands().items():
        command = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.", allow_abbrev=False)
        for kind in (*_SINGLE_VALUED, *_REPEATABLE):
            command.register("action", kind, _dropping_nothing(kind))
        add_options(command)
        command.add_argument("--quiet", action="store_true", help="no progress or messages, except problems")
    return parser


def _dropping_nothing(kind: Any) -> type[Action]:
    """Extend an action of argparse, so that it refuses to replace what an earlier use of its option said.

    The action also notes each option that was typed in `arguments.typed`, by the name of its value.
    """
    standard: Any = type(ArgumentParser().add_argument("--any", action=kind))

    class DroppingNothing(standard):
        def __call__(self, parser: ArgumentParser, arguments: Namespace, value: Any, flag: str | None = None) -> None:
            typed, before = vars(arguments).setdefault("typed", {}), getattr(arguments, self.dest)
            super().__call__(parser, arguments, value, flag)
            if self.dest in typed and kind in _SINGLE_VALUED and getattr(arguments, self.dest) != before:
                raise ArgumentError(self, "takes one value, and was given two. Run the command once for each.")
            # An option of the form KEY=VALUE repeats, but takes one value for each key.
            is_pair = self.dest in typed and kind == "append" and isinstance(value, tuple)
            if is_pair and any(earlier[0] == value[0] and earlier != value for earlier in before):
                raise ArgumentError(self, f"was given two values for {value[0]!r}. Leave one out.")
            typed[self.dest] = flag

    return DroppingNothing


def _commands() -> dict[str, _Command]:
    found: dict[str, _Command] = {}
    for module in pkgutil.iter_modules(options.__path__):
        found.update(getattr(import_module(f"{options.__name__}.{module.name}"), "COMMANDS", {}))
    return dict(sorted(found.items()))
