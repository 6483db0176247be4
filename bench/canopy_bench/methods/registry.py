"""Methods by name. One joins by being a module of this package that calls `register`."""

import pkgutil
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TypeVar

from canopy_bench.methods.base import Method

AnyMethod = TypeVar("AnyMethod", bound=type[Method])
_methods: dict[str, type[Method]] = {}


def register(name: str) -> Callable[[AnyMethod], AnyMethod]:
    def add(method: AnyMethod) -> AnyMethod:
        _methods[name] = method
        return method

    return add


def registered() -> dict[str, type[Method]]:
    """Gives all methods but the heads on a backbone, which `neural.plugins` finds."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        import_module(f"{__package__}.{module.name}")
    return dict(_methods)
