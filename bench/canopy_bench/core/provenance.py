"""A record says how it was made, with nothing that names the user, the machine or a folder on it."""

import platform
import re
import shlex
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from typing import Any

from canopy_bench.core.errors import InputError

_OUTSIDE_PATH = re.compile(r"(^|=)(?:[/~\\]|[A-Za-z]:[/\\]|(?:[^=]*[/\\])?\.\.[/\\])(?:.*[/\\])?(?=.)")
_FOLDERS = re.compile(r"(?<![\w.])(?:[A-Za-z]:|~)?(?:[/\\][^/\\'\"]+)+[/\\]")
_LONGEST_REASON = 200
_OUTPUT_ONLY = {"--json": 0, "--all-tables": 0, "--overwrite": 0, "--quiet": 0, "--out": 1, "--scheduler": 1}


def package_versions(*others: str) -> dict[str, str | None]:
    """A package that is not installed, as ours is not when it runs from a clone, has None."""
    packages = ("canopy-bench", "numpy", "scipy", "pyarrow", *others)
    return {"python": platform.python_version(), **{name: _version(name) for name in packages}}


@cache
def _version(package: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=package)), None)


def reason_of(error: Exception) -> str:
    """Give the first line of an error, without folders."""
    line = str(error).partition("\n")[0]
    line = _FOLDERS.sub("", line)[:_LONGEST_REASON]
    return line if isinstance(error, InputError) else f"{type(error).__name__}: {line}"


def without_folders(value: Any) -> Any:
    """Paths that lead out of the working folder are cut to their last part, at any depth of `value`."""
    if isinstance(value, dict):
        return {key: without_folders(item) for key, item in value.items()}
    return _OUTSIDE_PATH.sub(r"\1", value) if isinstance(value, str) else value


def command_line(arguments: Sequence[str]) -> str:
    """Give the command that makes the same results, less the options that only say where it runs and writes."""
    kept, remaining = ["bench"], iter(arguments)
    for argument in remaining:
        if argument.partition("=")[0] not in _OUTPUT_ONLY:
            kept.append(without_folders(argument))
        elif _OUTPUT_ONLY.get(argument):
            next(remaining, None)
    return shlex.join(kept)
