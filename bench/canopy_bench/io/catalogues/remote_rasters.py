"""GeoTIFFs on a server, sampled at the pixels of another grid.

GDAL gets its bytes from a `RemoteFile` and never sees an address: its own HTTP client ignores Retry-After, remembers
a refusal, and puts signed addresses in its messages.
"""

import io
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
from rasterio.errors import RasterioError
from rasterio.windows import Window

from canopy_bench.core.errors import InputError
from canopy_bench.io.catalogues.remote_file import HEADER, Access, RemoteFile, Span
from canopy_bench.io.catalogues.web import Web
from canopy_bench.io.crs import transformer

_BLOCK_FRAME_BYTES = 4  # A cloud-optimised GeoTIFF has these before and after each block.
_DECODED_BYTES = 32 * 2**20
_NAME = "remote.tif"


class Centres:
    """These are the centres of the pixels to fill. `x` has the shape of one row, and `y` of one column."""

    def __init__(self, crs: str, x: np.ndarray, y: np.ndarray) -> None:
        self.crs, self.shape = crs, (y.size, x.size)
        self._in_crs = {crs: (x, y)}
        self._overlaps: dict[object, _Overlap | None] = {}

    def on(self, raster: "_Raster") -> "_Overlap | None":
        if raster.grid not in self._overlaps:
            self._overlaps[raster.grid] = _overlap(*self.positions(raster), raster.dataset)
        return self._overlaps[raster.grid]

    def positions(self, raster: "_Raster") -> tuple[np.ndarray, np.ndarray]:
        """Returns the raster's fractional rows and columns, which broadcast to the shape."""
        if raster.crs not in self._in_crs:
            x, y = np.broadcast_arrays(*self._in_crs[self.crs])
            self._in_crs[raster.crs] = transformer(self.crs, raster.crs).transform(x, y)
        x, y = self._in_crs[raster.crs]
        transform = raster.dataset.transform
        return (y - transform.f) / transform.e, (x - transform.c) / transform.a


@dataclass(frozen=True)
class _Overlap:
    window: Window
    rows: np.ndarray
    cols: np.ndarray
    """Each centre's pixel in the window, which has a frame of one pixel that stands for all beyond the raster."""


def _overlap(rows: np.ndarray, cols: np.ndarray, dataset: rasterio.DatasetReader) -> _Overlap | None:
    """The window reaches half a pixel beyond the centres, for interpolation."""
    top, bottom = np.clip(np.floor([rows.min() - 0.5, rows.max() + 1.5]), 0, dataset.height).astype(int).tolist()
    left, right = np.clip(np.floor([cols.min() - 0.5, cols.max() + 1.5]), 0, dataset.width).astype(int).tolist()
    if top == bottom or left == right:
        return None
    window = Window(left, top, right - left, bottom - top)
    return _Overlap(window, _framed(np.floor(rows), top, bottom - top), _framed(np.floor(cols), left, right - left))


def _framed(pixels: np.ndarray, first: int, count: int) -> np.ndarray:
    return np.asarray(np.clip(pixels - first + 1, 0, count + 1).astype(np.int16))


class _Raster:
    def __init__(self, file: RemoteFile, stack: ExitStack) -> None:
        self._file = file
        with self._reading():
            self.dataset = stack.enter_context(rasterio.open(_NAME, driver="GTiff", opener=self._open))
            crs, transform = self.dataset.crs, self.dataset.transform
        if not crs or transform.b or transform.d:
            raise InputError(f"{file.address} has no CRS, or a rotated grid. Use another --catalog.")
        self.crs: str = crs.to_string()
        self.grid = self.crs, transform[:6], self.dataset.shape

    def downloads(self, window: Window) -> list[Callable[[], None]]:
        height, width = self.dataset.block_shapes[0]
        rows = range(window.row_off // height, (window.row_off + window.height - 1) // height + 1)
        cols = range(window.col_off // width, (window.col_off + window.width - 1) // width + 1)
        spans = []
        with self._reading():
            for row, col in itertools.product(rows, cols):
                start = int(self.dataset.get_tag_item(f"BLOCK_OFFSET_{col}_{row}", "TIFF", 1) or 0)
                size = int(self.dataset.get_tag_item(f"BLOCK_SIZE_{col}_{row}", "TIFF", 1) or 0)
                if start and size:
                    spans.append(Span(start - _BLOCK_FRAME_BYTES, start + size + _BLOCK_FRAME_BYTES))
        return self._file.downloads(spans)

    def framed(self, window: Window) -> np.ndarray:
        with self._reading():
            stored = self.dataset.read(1, window=window)
        values = np.full((window.height + 2, window.width + 2), np.nan, np.float32)
        values[1:-1, 1:-1] = stored
        if self.dataset.nodata is not None:
            values[1:-1, 1:-1][stored == self.dataset.nodata] = np.nan
        return values

    def _reading(self) -> AbstractContextManager[None]:
        return self._file.reading("a GeoTIFF", RasterioError)

    def _open(self, path: str, mode: str = "rb") -> io.RawIOBase:
        if path != _NAME:
            raise FileNotFoundError(path)
        return self._file.open()


class RemoteRasters:
    """Only downloads run on other threads: rasterio's openers are not safe there."""

    def __init__(self, web: Web, access: Access, store: Path, stack: ExitStack) -> None:
        self._web, self._access, self._store, self._stack = web, access, store, stack
        self._rasters: dict[str, _Raster] = {}

    def download(self, addresses: Iterable[str], centres: Centres) -> None:
        """Downloads the blocks under the centres, which must come before sampling."""
        addresses = list(dict.fromkeys(addresses))
        new = [address for address in addresses if address not in self._rasters]
        files = [RemoteFile(self._web, self._access, address, self._store) for address in new]
        self._web.together(download for file in files for download in file.downloads([HEADER]))
        self._rasters |= {file.address: _Raster(file, self._stack) for file in files}
        downloads = []
        for raster in map(self._rasters.__getitem__, addresses):
            if overlap := centres.on(raster):
                downloads += raster.downloads(overlap.window)
        self._web.together(downloads)

    def nearest(self, address: str, centres: Centres) -> np.ndarray:
        """Returns the pixel that holds each centre, with NaN for nodata and beyond the raster."""
        raster = self._rasters[address]
        if not (overlap := centres.on(raster)):
            return np.full(centres.shape, np.nan, np.float32)
        return np.asarray(raster.framed(overlap.window)[overlap.rows, overlap.cols])

    def bilinear(self, addresses: Iterable[str], centres: Centres) -> np.ndarray:
        """Interpolates across tiles that adjoin. Each adds the neighbours that it holds, so there is no seam."""
        total, weights = np.zeros(centres.shape), np.zeros(centres.shape)
        for raster in map(self._rasters.__getitem__, addresses):
            if not (overlap := centres.on(raster)):
                continue
            window, framed = overlap.window, raster.framed(overlap.window)
            rows, cols = (position - 0.5 for position in centres.positions(raster))
            for down, across in itertools.product((0, 1), repeat=2):
                row, col = np.floor(rows) + down, np.floor(cols) + across
                values = framed[_framed(row, window.row_off, window.height), _framed(col, window.col_off, window.width)]
                weight = np.where(np.isnan(values), 0, (1 - abs(rows - row)) * (1 - abs(cols - col)))
                total += weight * np.nan_to_num(values)
                weights += weight
        return np.asarray(total / np.where(weights > 0, weights, np.nan))


@contextmanager
def remote_rasters(web: Web, access: Access, store: Path) -> Iterator[RemoteRasters]:
    with rasterio.Env(GDAL_CACHEMAX=_DECODED_BYTES, GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR"), ExitStack() as stack:
        yield RemoteRasters(web, access, store, stack)
