"""Every picture is styled and saved here."""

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
    "figure.labelsize": 9,
    "axes.titlesize": 9.5,
    "axes.titley": 1.0,  # Left to matplotlib, each title's place is searched for at every drawing.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,  # Journals refuse the default, Type 3.
    "text.parse_math": False,
    "text.usetex": False,
}


@contextmanager
def styled() -> Iterator[None]:
    # A name in a script that the font lacks is drawn as boxes; the tables still show it.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):
        yield


def as_png(figure: Figure, dpi: int = 150) -> bytes:
    written = io.BytesIO()
    figure.savefig(written, format="png", dpi=dpi, metadata={"Software": _SOFTWARE})
    return written.getvalue()


def as_small_png(figure: Figure) -> bytes:
    """Saves a figure that is committed, in 256 colours. Imagery and maps keep all of theirs."""
    figure.set_dpi(130)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()  # `savefig` would draw it twice.
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    if not any(axis.images for axis in figure.axes):
        image = image.quantize(method=Image.Quantize.FASTOCTREE)
    about, written = PngInfo(), io.BytesIO()
    about.add_text("Software", _SOFTWARE)
    image.save(written, "png", pnginfo=about)
    return written.getvalue()


def is_our_picture(path: Path) -> bool:
    with path.open("rb") as file:
        return f"Software\0{_SOFTWARE}".encode() in file.read(1024)


def short(text: str, width: int = 34) -> str:
    plain = printable(text)
    return plain if len(plain) <= width else f"{plain[: width - 1]}…"
