"""How every picture is styled and saved."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from PIL.PngImagePlugin import PngInfo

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


def as_small_png(figure: Figure) -> bytes:
    """With a palette of 256 colours, for figures that are committed. Imagery and maps keep all of theirs."""
    if any(axis.images for axis in figure.axes):
        return as_png(figure)
    figure.set_dpi(130)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    about, written = PngInfo(), io.BytesIO()
    about.add_text("Software", _SOFTWARE)
    image.quantize(method=Image.Quantize.FASTOCTREE).save(written, "png", pnginfo=about)
    return written.getvalue()


def is_our_picture(path: Path) -> bool:
    with path.open("rb") as file:
        return f"Software\0{_SOFTWARE}".encode() in file.read(1024)


def short(text: str, width: int = 34) -> str:
    plain = printable(text)
    return plain if len(plain) <= width else f"{plain[: width - 1]}…"
