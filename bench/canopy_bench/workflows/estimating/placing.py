"""Finds where polygons lie on a task's scenes: the windows to predict, and each polygon's part of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np
import shapely

from canopy_bench.core.errors import InputError
from canopy_bench.core.geodesy import Plane
from canopy_bench.io.crs import LON_LAT, parsed_crs
from canopy_bench.io.imagery.scene import Grid, Scene, Window
from canopy_bench.io.rasters import geometry
from canopy_bench.io.rasters.cover import pixel_cover
from canopy_bench.io.vectors.areas import Areas
from canopy_bench.workflows.mapping.mapper import windows_of
from canopy_bench.workflows.mapping.stored import StoredModel
from canopy_evaluators.stands.blobs import PixelFrame
from canopy_evaluators.stands.sums import Piece

_SLIVER_PIXELS = 1e-6


@dataclass(frozen=True)
class Visit:
    """A visit is one window to predict, cut down to the parts of polygons in it."""

    scene: int
    window: Window
    stands: np.ndarray
    parts: np.ndarray
    """In the scene's columns and rows."""
    stand_pixels: np.ndarray
    """The whole area of each stand, in pixels of this scene."""

    def pieces(self) -> Iterator[Piece]:
        for stand, part in zip(self.stands.tolist(), self.parts, strict=True):
            met, cover = pixel_cover(part)
            yield Piece(stand, met.row - self.window.row, met.col - self.window.col, cover)


class Placing:
    def __init__(self, areas: Areas, scenes: Sequence[Scene]) -> None:
        """All scenes must have a CRS."""
        self.scenes = scenes
        self.visits: list[Visit] = []
        self.plane = Plane.around(*np.transpose([geometry.centre_lon_lat(scene.grid) for scene in scenes]))
        tree_in = cache(lambda crs: shapely.STRtree(areas.in_crs(crs)))
        for number, scene in enumerate(scenes):
            self.visits += _visits(number, scene.grid, tree_in(scene.grid.crs))
        self.pieces = np.zeros(len(areas.polygons), int)
        self._scenes_met: dict[int, set[int]] = defaultdict(set)
        for visit in self.visits:
            self.pieces[visit.stands] += 1
            for stand in visit.stands.tolist():
                self._scenes_met[stand].add(visit.scene)
        self._refuse_several_years(areas)

    def frame(self, visit: Visit) -> PixelFrame:
        grid, window = self.scenes[visit.scene].grid, visit.window
        row, col = window.row + window.height / 2, window.col + window.width / 2
        lon, lat = geometry.positions(grid, row + np.array([0, 1, 0]), col + np.array([0, 0, 1]), LON_LAT)
        east, north = self.plane.metres(lon, lat)
        middle, below, beside = east + 1j * north
        down, across = below - middle, beside - middle
        origin = middle - (window.height - 1) / 2 * down - (window.width - 1) / 2 * across
        return PixelFrame(origin, down, across, abs((down.conjugate() * across).imag))

    def taken(self, visit: Visit, stored: StoredModel) -> np.ndarray:
        """Marks the pixels that an earlier scene maps, so that no ground counts twice."""
        grid, window = self.scenes[visit.scene].grid, visit.window
        taken = np.zeros((window.height, window.width), bool)
        others = set().union(*(self._scenes_met[stand] for stand in visit.stands.tolist()))
        for scene in (self.scenes[number] for number in others if number < visit.scene):
            down, across = np.indices(taken.shape) + 0.5
            rows, cols = geometry.pixels_on(scene.grid, grid, window.row + down, window.col + across)
            if (inside := geometry.is_inside(scene.grid, rows, cols)).any():
                rows, cols = rows[inside].astype(int), cols[inside].astype(int)
                held = Window(int(rows.min()), int(cols.min()), int(np.ptp(rows)) + 1, int(np.ptp(cols)) + 1)
                taken[inside] |= stored.mapped(scene, held)[rows - held.row, cols - held.col]
        return taken

    def _refuse_several_years(self, areas: Areas) -> None:
        dated = {
            tuple(sorted(number for number in met if self.scenes[number].year)): stand
            for stand, met in self._scenes_met.items()
        }
        for numbers, stand in dated.items():
            for one, other in combinations((self.scenes[number] for number in numbers), 2):
                if one.year != other.year and geometry.overlap(one.grid, other.grid):
                    raise InputError(
                        f"{areas.name(stand)} lies in scenes of {one.year} and of {other.year}. Choose with --year."
                    )


def _visits(scene: int, grid: Grid, tree: shapely.STRtree) -> list[Visit]:
    rows, cols = np.array([0, 0, grid.height, grid.height]), np.array([0, grid.width, 0, grid.width])
    x, y = geometry.positions(grid, rows, cols, grid.crs)
    turns = np.array([-360, 0, 360] if parsed_crs(grid.crs).is_geographic else [0])
    _, near = tree.query(shapely.box(x.min() + turns, y.min(), x.max() + turns, y.max()))
    near = np.unique(near)
    shapes = shapely.transform(tree.geometries[near], lambda xy: np.column_stack(geometry.pixels_at(grid, *xy.T)[::-1]))
    # Rounding can make rings cross that only touched.
    crossed = ~shapely.is_valid(shapes)
    shapes[crossed] = shapely.buffer(shapes[crossed], 0)
    pixels, in_pixels, visits = shapely.area(shapes), shapely.STRtree(shapes), []
    for whole in windows_of(grid):
        box = shapely.box(whole.col, whole.row, whole.right, whole.bottom)
        met = np.sort(in_pixels.query(box))
        parts = shapes[met]
        cut = ~shapely.covers(box, shapely.envelope(parts))
        parts[cut] = shapely.intersection(parts[cut], box)
        kept = shapely.area(parts) > _SLIVER_PIXELS * np.minimum(pixels[met], 1)
        if kept.any():
            parts = np.array([_polygons_only(part) for part in parts[kept]])
            bounds = shapely.total_bounds(parts)
            (left, top), (right, bottom) = np.floor(bounds[:2]).astype(int), np.ceil(bounds[2:]).astype(int)
            window = Window.between(int(top), int(left), int(bottom), int(right))
            visits.append(Visit(scene, window, near[met[kept]], parts, pixels[met[kept]]))
    return visits


def _polygons_only(part: shapely.Geometry) -> shapely.Geometry:
    """A cut along an edge leaves lines too."""
    if not isinstance(part, shapely.GeometryCollection):
        return part
    return shapely.multipolygons([shape for shape in shapely.get_parts(part) if shape.area])
