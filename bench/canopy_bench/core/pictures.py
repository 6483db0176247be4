"""How every picture is styled and saved."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from canopy_bench.core.text import printable

_SOFTWARE = "canopy-bench"
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 3.5,
    "text.parse_math": False,
    "text.usetex": False,
}


@contextmanager
def styled() -> Iterator[None]:
    # A name in a script that the font lacks is drawn as boxes; the tables still show it.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):
        yield


def as_png(figure: Figure) -> bytes:
    written = io.BytesIO()
    figure.savefig(written, format="png", dpi=150, metadata={"Software": _SOFTWARE})
    return written.getvalue()


def is_our_picture(path: Path) -> bool:
    with path.open("rb") as file:
        return f"Software\0{_SOFTWARE}".encode() in file.read(1024)


def short(text: str, width: int = 34) -> str:
    plain = printable(text)
    return plain if len(plain) <= width else f"{plain[: width - 1]}…"
