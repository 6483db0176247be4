"""Lidar that is finer than the imagery or map, reduced to those pixels a window at a time.

Each pixel is divided into cells no larger than the lidar's, and each cell takes the lidar pixel at its centre. Where
the grids align, the cells are the lidar's pixels. Where they do not, a lidar pixel counts by about its area inside.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
from rasterio.transform import Affine
from rasterio.warp import Resampling, reproject

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import first_few
from canopy_bench.io.imagery.scene import Grid, Window
from canopy_bench.io.labels.options import SETTINGS, LabelOptions, option
from canopy_bench.io.labels.products import label_target
from canopy_bench.io.labels.readers.rasters import LabelRaster, read_scaled
from canopy_bench.io.labels.source import Findings, Source
from canopy_bench.io.rasters import geometry
from canopy_bench.io.rasters.files import bounded_cache, open_raster
from canopy_bench.io.tables.in_memory import streamed_table
from canopy_bench.io.values import Target, ValueReader

FINER = 1.95  # two times, less what projections stretch
LEAST_COVER = 0.75
WINDOW_CELLS = 1536  # on a side
MOST_DISPUTED = 0.25  # of a tile; the buffers around tiles overlap by less


def is_much_finer(lidar: Grid, grids: Sequence[Grid]) -> bool:
    """Returns whether the lidar is much finer than a grid that it overlaps or, if it is on none, than the first."""
    parts = [grid.part(window) for grid in grids if (window := _window_over(lidar, grid))]
    return any(_pixel_side(grid) >= FINER * _pixel_side(lidar) for grid in parts or grids[:1])


class Reduction:
    def __init__(
        self, tiles: Sequence[LabelRaster], options: LabelOptions, target: Target | None, findings: Findings
    ) -> None:
        self._tiles = list({tile.path.resolve(): tile for tile in tiles}.values())
        self._how, self._findings = options.reduce, findings
        self._readers, self._count = {}, 0
        for tile in self._tiles:
            meant = label_target(tile.quantity, target, str(tile.path))
            self._readers[tile.path] = ValueReader(str(tile.path), meant, options.encoding, SETTINGS, tile.tags)
        self._cells = dict.fromkeys(self._readers, 0)
        self._disputed = dict.fromkeys(self._readers, 0)

    def sources(self, grids: Sequence[Grid], year: int | None, most_labels: float) -> Iterator[Source]:
        """Yields each grid's labels, at its pixels' centres. Where grids overlap, the first gives the pixels."""
        earlier: list[Grid] = []
        name = first_few([tile.path for tile in self._tiles], 1)
        for grid in dict.fromkeys(grids):
            parts = filter(len, self._reduced(grid, earlier, most_labels))
            if (first := next(parts, None)) is not None:
                table = streamed_table(chain([first], parts), name)
                yield Source(table, crs=grid.crs, is_raster=True, is_reduced=True, year=year)
                earlier.append(grid)
        self._conclude()

    def _reduced(self, grid: Grid, earlier: list[Grid], most_labels: float) -> Iterator[pa.Table]:
        reach = [(tile, window) for tile in self._tiles if (window := _window_over(tile.grid, grid))]
        if not reach:
            return
        spans = np.max(
            [geometry.source_pixels_per_pixel(tile.grid, grid.part(window)) for tile, window in reach], axis=0
        )
        down, across = (max(1, math.ceil(span - 1e-3)) for span in spans)
        height, width = max(1, WINDOW_CELLS // down), max(1, WINDOW_CELLS // across)
        squares: dict[tuple[int, int], list[tuple[LabelRaster, Window]]] = {}
        for tile, window in reach:
            for row in range(window.row // height, (window.bottom - 1) // height + 1):
                for col in range(window.col // width, (window.right - 1) // width + 1):
                    squares.setdefault((row, col), []).append((tile, window))
        for (row, col), present in sorted(squares.items()):
            square = Window(row * height, col * width, height, width)
            part = grid.part(square.overlap(Window.spanning([window for _, window in present])) or square)
            with bounded_cache():
                labels = self._labels([tile for tile, _ in present], part, down, across, earlier)
            self._count += len(labels)
            if self._count > most_labels:
                raise InputError(f"{self._tiles[0].path} covers more than {most_labels:,} pixels. Crop it.")
            yield labels

    def _labels(self, tiles: list[LabelRaster], part: Grid, down: int, across: int, earlier: list[Grid]) -> pa.Table:
        cells = geometry.covering(part, part.height * down, part.width * across)
        squares = self._mosaic(tiles, cells).reshape(part.height, down, part.width, across).swapaxes(1, 2)
        by_pixel = squares.reshape(part.height * part.width, down * across)
        counts = np.count_nonzero(~np.isnan(by_pixel), axis=1)
        rows, cols = np.divmod(np.arange(len(counts)), part.width)
        for grid in earlier:
            counts[geometry.is_inside(grid, *geometry.pixels_on(grid, part, rows + 0.5, cols + 0.5))] = 0
        covered = counts >= LEAST_COVER * down * across
        self._findings.dropped["partly_covered"] += int(np.count_nonzero(counts[~covered]))
        x, y = geometry.positions(part, rows[covered] + 0.5, cols[covered] + 0.5, part.crs)
        others = {name: _at_centres(tiles, name, part).ravel()[covered] for name in self._tiles[0].extra}
        return pa.table({**others, "x": x, "y": y, "label": _reduce(by_pixel[covered], counts[covered], self._how)})

    def _mosaic(self, tiles: list[LabelRaster], cells: Grid) -> np.ndarray:
        """Returns the mean of the tiles that hold each cell."""
        layers = (self._readers[tile.path].read(_resampled(tile, tile.band, cells)) for tile in tiles)
        mosaic, counts = next(layers), np.ones((cells.height, cells.width), np.uint16)
        self._cells[tiles[0].path] += int(np.count_nonzero(~np.isnan(mosaic)))
        for tile, layer in zip(tiles[1:], layers, strict=True):
            present = ~np.isnan(layer)
            shared = present & ~np.isnan(mosaic)
            self._cells[tile.path] += int(np.count_nonzero(present))
            self._disputed[tile.path] += int(np.count_nonzero(~np.isclose(layer[shared], mosaic[shared], 0.01, 0.01)))
            counts[shared] += 1
            mosaic[shared] += (layer[shared] - mosaic[shared]) / counts[shared]
            np.copyto(mosaic, layer, where=present & ~shared)
        return mosaic

    def _conclude(self) -> None:
        notes = self._findings.notes
        for path, reader in self._readers.items():
            reader.judge()
            if self._disputed[path] > MOST_DISPUTED * self._cells[path]:
                raise InputError(
                    f"{path} covers the same ground as another label raster, with other values. Give one survey of "
                    f"each place or, for surveys of different years, 'filename' as {option('year')}."
                )
            if reader.dropped:
                notes.append(f"{path}: {reader.dropped.total():,} pixels are fills or out of range, and are left out.")
            if not self._cells[path]:
                notes.append(f"{path} has no data on the imagery or map.")
        self._findings.reduction = self._how
        notes.append(reduction_note(self._how))


def reduction_note(how: str) -> str:
    return f"Each label is the {how} of the finer lidar in one pixel."


def _reduce(by_pixel: np.ndarray, counts: np.ndarray, how: str) -> np.ndarray:
    if how == "mean":
        return np.asarray(np.nansum(by_pixel, axis=1, dtype=np.float64) / counts)
    if how == "max":
        return np.asarray(np.fmax.reduce(by_pixel, axis=1), np.float64)
    # numpy's nanpercentile loops over the rows. Sorting puts NaN last.
    level = 0.5 if how == "median" else float(how.removeprefix("p")) / 100
    ordered, pixels, rank = np.sort(by_pixel, axis=1), np.arange(len(counts)), level * (counts - 1)
    below, above = ordered[pixels, np.floor(rank).astype(int)], ordered[pixels, np.ceil(rank).astype(int)]
    return np.asarray(below + (rank % 1) * (above - below))


def _resampled(tile: LabelRaster, band: int, onto: Grid) -> np.ndarray:
    """Returns the label as stored, and any other band scaled."""
    out = np.full((onto.height, onto.width), np.nan, np.float32)
    if (window := _window_over(onto, tile.grid)) is None:
        return out
    with open_raster(tile.path) as raster:
        is_label = band == tile.band
        values = tile.stored(raster, window) if is_label else read_scaled(raster, window, band, np.float32, tile.alpha)
    reproject(
        values,
        out,
        src_transform=Affine(*tile.grid.part(window).transform),
        src_crs=tile.grid.crs,
        dst_transform=Affine(*onto.transform),
        dst_crs=onto.crs,
        dst_nodata=np.nan,
        resampling=Resampling.nearest,
    )
    return out


def _at_centres(tiles: list[LabelRaster], name: str, part: Grid) -> np.ndarray:
    values = np.full((part.height, part.width), np.nan)
    for tile in tiles:
        if name in tile.extra:
            values = np.where(np.isnan(values), _resampled(tile, tile.extra[name], part), values)
    return values


def _window_over(grid: Grid, other: Grid) -> Window | None:
    """Returns the pixels of `other` that `grid` may touch."""
    return geometry.window_under(other, grid, grid.whole, spare=1)


def _pixel_side(grid: Grid) -> float:
    return math.sqrt(math.prod(geometry.pixel_metres(grid)))
