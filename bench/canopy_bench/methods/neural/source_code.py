"""Digests of source code, so that a change to it never meets a stale cache entry."""

import ast
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from canopy_bench.core.digests import digest, file_digest

_OURS = {"canopy_heads", "canopy_bench", "canopy_evaluators"}


def code_digest(plugin: type) -> str:
    return _digest_files(code_files(plugin))


def earlier_code_digest(plugin: type) -> str:
    """Gives the digest that earlier releases stored. It also covered Python's own base classes, such as `abc.py`."""
    pythons = [file for package in _ancestry(plugin) & sys.stdlib_module_names for file in _files_of(package)]
    return _digest_files({*code_files(plugin), *pythons})


def code_files(plugin: type) -> set[Path]:
    """Gives a plugin's package or, for a lone file, that file and the user's own modules that it imports."""
    files: set[Path] = set()
    for package in _ancestry(plugin) - {"torch", *_OURS} - sys.stdlib_module_names:
        _collect(_files_of(package), files)
    return files


@cache
def training_code_digest() -> str:
    """Covers the part of this project's code that weights depend on."""
    here = Path(__file__).parent
    files = [*_files_of("canopy_heads"), *_files_of("canopy_bench.backbones"), *here.glob("*.py")]
    return _digest_files(files)


def _digest_files(files: Iterable[Path]) -> str:
    return digest(sorted(map(file_digest, files)))


def _ancestry(plugin: type) -> set[str]:
    """Names the top-level packages of a class and of its base classes."""
    return {ancestor.__module__.partition(".")[0] for ancestor in plugin.__mro__}


def _files_of(package: str) -> list[Path]:
    module = sys.modules.get(package)
    if folders := getattr(module, "__path__", None):
        return [file for folder in folders for file in Path(folder).rglob("*.py")]
    file = getattr(module, "__file__", None)
    return [Path(file)] if file and file.endswith(".py") else []


def _collect(found: Iterable[Path], files: set[Path]) -> None:
    installed = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    for file in set(found) - files:
        files.add(file)
        if any(file.is_relative_to(folder) for folder in installed):
            continue
        for name in set(imported_names(file)) - _OURS:
            # A sibling that is imported inside a function is not loaded yet.
            siblings = [*file.parent.glob(f"{name}.py"), *file.parent.glob(f"{name}/**/*.py")]
            origin = Path(getattr(sys.modules.get(name), "__file__", None) or installed[0])
            is_installed = "site-packages" in origin.parts or any(map(origin.is_relative_to, installed))
            _collect(siblings if is_installed else _files_of(name), files)


def imported_names(file: Path) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
