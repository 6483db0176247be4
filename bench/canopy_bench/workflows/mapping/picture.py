"""Draws a quick look at a map."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar  # type: ignore[import-untyped]
from pyproj import CRS

from canopy_bench.core.pictures import as_png, short, styled
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.io.rasters.files import bounded_cache, open_raster
from canopy_bench.io.rasters.geometry import pixel_metres
from canopy_bench.workflows.mapping.stored import UNFAMILIAR_BAND, WIDTH_BAND
from canopy_evaluators.levels import column_of
from canopy_evaluators.scheme import Scheme

_PIXELS = 800
_MARK_COLOURS: Colormap = ListedColormap(["#dddddd", "#d55e00"])


def picture_of(path: Path, grid: Grid, scheme: Scheme, title: str) -> bytes:
    unit = short(scheme.unit)
    styles = {
        column_of(0.5): (f"Median {short(scheme.target)} ({unit})", colormaps["viridis"]),
        WIDTH_BAND: (f"Width of the 80% interval ({unit})", colormaps["magma"]),
    }
    bands = _reduced_bands(path, [*styles, UNFAMILIAR_BAND])
    frame = _Frame(grid)
    with styled():
        figure = Figure(figsize=(4.4 * len(bands) + 0.6, 1.8 + 4 * np.clip(frame.shape, 0.3, 1.5)), layout="compressed")
        axes = figure.subplots(1, len(bands), squeeze=False, sharex=True, sharey=True)[0]
        for axis, (band, values) in zip(axes, bands.items(), strict=True):
            known = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
            if band == UNFAMILIAR_BAND:
                name, palette, low, high = f"Unlike the training pixels: {known.mean():.1%}", _MARK_COLOURS, 0, 1
            else:
                name, palette = styles[band]
                low, high = np.quantile(known, [0.005, 0.995])
            placed = frame.from_pixels + axis.transData
            image = axis.imshow(values, cmap=palette, vmin=low, vmax=high, extent=frame.pixels, transform=placed)
            bar = figure.colorbar(image, ax=axis, location="bottom", shrink=0.8, pad=0.02)
            if band == UNFAMILIAR_BAND:
                bar.set_ticks([0.25, 0.75], labels=["familiar", "unfamiliar"])
            axis.set_title(name)
            frame.label(axis)
        frame.add_scale_bar(axes[0])
        figure.suptitle(short(title, 45 * len(bands)))
        return as_png(figure)


def _reduced_bands(path: Path, wanted: list[str]) -> dict[str, np.ndarray]:
    with bounded_cache(), open_raster(path) as raster:
        step = -(-max(raster.shape) // _PIXELS)
        size = tuple(max(side // step, 1) for side in raster.shape)
        names = raster.descriptions
        return {band: raster.read(names.index(band) + 1, out_shape=size) for band in wanted if band in names}


class _Frame:
    """A frame shows a grid's coordinates at true proportions, with north at the top however its pixels are stored."""

    def __init__(self, grid: Grid) -> None:
        a, b, c, d, e, f = grid.transform
        self.from_pixels = Affine2D.from_values(a, d, b, e, c, f)
        self.pixels = (0, grid.width, grid.height, 0)
        corners = self.from_pixels.transform([(col, row) for col in (0, grid.width) for row in (0, grid.height)])
        (west, south), (east, north) = corners.min(axis=0), corners.max(axis=0)
        step = np.hypot(a, d)
        at_centre = Grid(1, 1, grid.crs, (step, 0, (west + east) / 2, 0, -step, (south + north) / 2))
        down_m, across_m = pixel_metres(at_centre, 0, 0)
        self.width_m = across_m * (east - west) / step
        self.shape = down_m * (north - south) / step / self.width_m
        self._limits = {"xlim": (west, east), "ylim": (south, north), "aspect": down_m / across_m}
        self.x_name, self.y_name = _axis_names(grid)

    def label(self, axis: Axes) -> None:
        axis.set(xlabel=self.x_name, ylabel=self.y_name, **self._limits)
        axis.ticklabel_format(style="plain", useOffset=False)
        axis.xaxis.set_major_locator(MaxNLocator(4, prune="upper"))
        axis.label_outer()

    def add_scale_bar(self, axis: Axes) -> None:
        longest = self.width_m / 4
        power = 10 ** np.floor(np.log10(longest))
        length = max(factor * power for factor in (1, 2, 5) if factor * power <= longest * (1 + 1e-9))
        text = f"{length / 1000:g} km" if length >= 1000 else f"{length:g} m"
        share = length / self.width_m
        axis.add_artist(AnchoredSizeBar(axis.transAxes, share, text, "lower left", 0.3, 0.6, size_vertical=0.008))


def _axis_names(grid: Grid) -> tuple[str, str]:
    if grid.crs is None:
        return "x (m), no CRS", "y (m)"
    crs = CRS(grid.crs)
    if crs.is_geographic:
        return "Longitude (°)", "Latitude (°)"
    unit = crs.axis_info[0].unit_name.replace("metre", "m")
    return f"Easting ({unit}), {short(crs.name, 40)}", f"Northing ({unit})"
