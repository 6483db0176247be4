"""Which files make a scene, as a task file says it. Nothing here opens them."""

from dataclasses import dataclass, field
from pathlib import Path

CRS_KEY = "crs under [imagery]"

Band = int | str
"""A band's number, from 1, or its name."""


@dataclass(frozen=True)
class RasterSpec:
    path: Path
    scale: float | None = None
    offset: float | None = None
    """A scale or an offset given here replaces both of the file's tags."""
    nodata: tuple[float, ...] = ()
    """As stored. They replace the file's tag."""
    band_nodata: tuple[tuple[str, tuple[float, ...]], ...] = ()
    """The same for single bands, by name or number."""
    background: float | None = None
    """As stored. A pixel that holds it in four fifths of its bands is nodata in all, and elsewhere it is a value."""
    valid_range: tuple[float, ...] | None = None
    """After scale and offset."""
    bands: tuple[Band, ...] = ()
    """Those to read, or none for all. With `band_files`, the name of each file's band."""
    band_files: tuple[Path, ...] = ()
    """Where each band has a file of its own. `path` is the first."""
    tiles: tuple[tuple[Path, ...], ...] = ()
    """The files of each image that is stored in several. The first of each is `path`, or one of `band_files`."""
    crs: str | None = None
    """For files that declare none."""
    shift_m: tuple[float, ...] | None = None
    """How far it is moved east and north. None if the task file does not say."""

    @property
    def paths(self) -> tuple[Path, ...]:
        return tuple(tile for path in self.band_files or (self.path,) for tile in self.tiles_of(path))

    def tiles_of(self, path: Path) -> tuple[Path, ...]:
        return next((tiles for tiles in self.tiles if tiles[0] == path), (path,))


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
    chip: str | None = None
    """What `{chip}` stands for. Scenes of one chip show one place."""
    table: str = field(default="[imagery]", repr=False, compare=False)
    """How a message names its table of the task file."""
    shift_m: tuple[float, ...] | None = None
    """That of its table. Each raster holds what applies to it."""

    def all_rasters(self) -> list[RasterSpec]:
        dates = [raster for series in self.series for raster in series]
        return [raster for raster in (*dates, *self.rasters, self.dem, self.mask) if raster]

    def imagery_paths(self) -> list[Path]:
        return [path for raster in self.all_rasters() for path in raster.paths]
