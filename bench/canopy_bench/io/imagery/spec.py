"""Which files make a scene, as a task file says it. Nothing here opens them."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class RasterSpec:
    path: Path
    scale: float | None = None
    offset: float | None = None
    """A scale or an offset given here replaces both of the file's tags."""
    nodata: float | None = None
    """Replaces the file's tag."""


Series = tuple[RasterSpec | None, ...]
"""One raster a date, None where the date is missing. At least one is present."""


@dataclass(frozen=True)
class SceneSpec:
    name: str
    series: tuple[Series, ...] = ()
    """All of one length."""
    rasters: tuple[RasterSpec, ...] = ()
    dem: RasterSpec | None = None
    mask: RasterSpec | None = None
    year: int | None = None
    labels: tuple[Path, ...] = ()
    """A chip's label rasters. Empty where the task's labels are placed by their position."""
    pixel_m: float | None = None
    """Of a chip that has no CRS."""
