"""The built-in heads by name. A head joins by being a module of this package that calls `register`."""

import importlib
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from canopy_heads.base import Head, HeadError

AnyHead = TypeVar("AnyHead", bound=type[Head])
_heads: dict[str, type[Head]] = {}


def register(name: str) -> Callable[[AnyHead], AnyHead]:
    def add(head: AnyHead) -> AnyHead:
        if name in _heads:
            raise HeadError(f"The name '{name}' is taken by {_heads[name].__qualname__}. Choose another.")
        _heads[name] = head
        return head

    return add


def registered() -> dict[str, type[Head]]:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"{__package__}.{module.name}")
    return dict(sorted(_heads.items()))
