"""Patterns that the shell left unexpanded, as Windows shells always do."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from canopy_bench.core.errors import InputError


def expanded(paths: Iterable[Path | str]) -> list[Path]:
    """Returns each pattern's matches in order of name. A file whose name looks like a pattern is taken as it is."""
    found = []
    for text in map(str, paths):
        if os.path.lexists(text) or not glob.has_magic(text):
            found.append(Path(text))
            continue
        matches = sorted(glob.glob(text, recursive=True))  # noqa: PTH207 (Path.glob takes no absolute pattern)
        if not matches:
            raise InputError(f"No file matches {text}. Check the pattern.")
        found += map(Path, matches)
    return found
