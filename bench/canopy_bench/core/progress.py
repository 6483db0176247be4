"""Messages and progress bars, which go to standard error."""

import logging
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

log = logging.getLogger("canopy_bench")


def bar(description: str, items: Iterable[Any] | None = None, total: int | None = None) -> Any:
    """Shown on a terminal only, and only where messages are."""
    hidden = None if log.isEnabledFor(logging.INFO) else True
    return tqdm(items, description, total, leave=False, disable=hidden, dynamic_ncols=True)
