"""The command line, built from the requests of `workflows/requests`."""

import pkgutil
from argparse import SUPPRESS, Action, ArgumentError, ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any, Literal, get_args, get_origin

from canopy_bench.workflows import requests
from canopy_bench.workflows.requests.base import Option, Request, pair


def commands() -> dict[str, type[Request]]:
    """Finds each class NameRequest, which is the command `name`."""
    found = {}
    for module in pkgutil.iter_modules(requests.__path__):
        for name, value in vars(import_module(f"{requests.__name__}.{module.name}")).items():
            if name.endswith("Request") and value is not Request:
                found[name.removesuffix("Request").lower()] = value
    return dict(sorted(found.items()))


def build_parser() -> ArgumentParser:
    """Builds a parser that only collects the words that were typed. The request converts and checks them."""
    parser = ArgumentParser(
        "bench",
        description="Benchmark the uncertainty of canopy height models: calibration, accuracy and cost.",
        epilog="Start with `bench run --head quantile`. Exit status: 0 success, 1 a failed check, 2 unusable input.",
    )
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, request in commands().items():
        command = subparsers.add_parser(name, help=request.__doc__, description=request.__doc__, allow_abbrev=False)
        groups: dict[str, Any] = {"": command}
        for keyword, option in request.options.items():
            if option.heading not in groups:
                groups[option.heading] = command.add_argument_group(option.heading)
            if option.only_in != "python":
                _add(groups[option.heading], keyword, option)
    return parser


def _add(group: ArgumentParser, keyword: str, option: Option) -> None:
    flags, nargs = option.flags, option.nargs
    if option.kind is bool:
        nargs = 0
        if option.default is not False:
            flags = (*flags, flags[0].replace("--", "--no-"))
    item = get_args(option.kind)[0] if option.container is Sequence else option.kind
    metavar = "|".join(get_args(item)) if get_origin(item) is Literal else option.metavar
    settings: dict[str, Any] = {} if option.positional else {"dest": keyword, "required": option.required}
    settings["metavar"] = tuple(metavar.split()) if " " in metavar else metavar
    settings["help"] = option.description.replace("%", "%%")
    group.add_argument(*flags, action=_Collect, const=option, nargs=nargs, default=SUPPRESS, **settings)


class _Collect(Action):
    """A later use of an option adds to an earlier one. It is refused if it would replace it."""

    def format_usage(self) -> str:
        return " | ".join(self.option_strings)

    def __call__(self, parser: ArgumentParser, arguments: Namespace, words: Any, flag: str | None = None) -> None:
        option, typed = self.const, vars(arguments)
        if option.container is Mapping:
            key, value = (pair if option.parse is str else option.parse)(words)
            if not key:
                raise ArgumentError(self, f"'{words}' is not of the form {option.metavar}")
            # Compared as text, since `nan` differs from itself.
            if repr(typed.setdefault(self.dest, {}).setdefault(key, value)) != repr(value):
                raise ArgumentError(self, f"was given two values for {key!r}. Leave one out.")
            return
        if option.kind is bool:
            value = flag in option.flags
        else:
            value = option.parse(words) if isinstance(words, str) else words
        if option.container is Sequence:
            typed.setdefault(self.dest, []).extend([value] if isinstance(value, str) else value)
        elif typed.setdefault(self.dest, value) != value:
            raise ArgumentError(self, "takes one value, and was given two. Run the command once for each.")
