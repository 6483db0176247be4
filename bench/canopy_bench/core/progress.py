"""Messages and progress bars, which go to standard error."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

log = logging.getLogger("canopy_bench")


@contextmanager
def showing_messages(quiet: bool) -> Iterator[None]:
    """Of several processes, only the first shows more than its errors."""
    before = log.handlers, log.propagate, log.level
    log.handlers, log.propagate = [logging.StreamHandler(sys.stderr)], False
    leads = os.environ.get("RANK", "0") == "0"
    log.setLevel(logging.ERROR if not leads else logging.WARNING if quiet else logging.INFO)
    try:
        yield
    finally:
        log.handlers, log.propagate, level = before
        log.setLevel(level)


def bar(description: str, items: Iterable[Any] | None = None, total: int | None = None) -> Any:
    """A bar is shown on a terminal only, and only where messages are. Work with no description gets none."""
    from tqdm import tqdm

    hidden = None if description and log.isEnabledFor(logging.INFO) else True
    return tqdm(items, description, total, leave=False, disable=hidden, dynamic_ncols=True)
