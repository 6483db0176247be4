"""Benchmark the uncertainty of canopy height models."""
# ruff: noqa: F403, F405

from importlib import import_module
from typing import TYPE_CHECKING, Any

from canopy_bench.core.errors import InputError

if TYPE_CHECKING:
    from canopy_bench.api import *

__all__ = [
    "InputError",
    "ResultSet",
    "ResultView",
    "Tolerances",
    "assert_calibrated",
    "compare",
    "describe_task",
    "estimate",
    "fetch",
    "load",
    "run",
    "score",
    "split",
    "transfer",
]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `bench --help` does not wait for NumPy.
    if name in __all__:
        return getattr(import_module("canopy_bench.api"), name)
    raise AttributeError(f"module 'canopy_bench' has no attribute '{name}'")
