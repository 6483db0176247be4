"""A model's training footprint: the polygons of the blocks that it learnt from, so that it is never tested there.

Weights and maps carry it. So any label in it is found, of whatever sensor, grid, projection or split.
"""

import base64
import io
import json
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from canopy_bench.core.errors import InputError
from canopy_bench.io.crs import LON_LAT
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.tasks.footprint import older_formats
from canopy_bench.tasks.footprint.search import EDGE_DEGREES, labels_inside, near_grid, points_inside
from canopy_bench.tasks.splitting.folds import Fold, Role
from canopy_bench.tasks.splitting.outlines import (
    AFFINE,
    AROUND_LABELS,
    UNKNOWN_YEAR,
    bounds,
    cells_under,
    joined,
    of_boxes,
)
from canopy_bench.tasks.task import Task

MAP_TAG = "CANOPY_BENCH_SEEN_GROUND"
FORMAT_1_MAP_TAG = "CANOPY_BENCH_SEEN_LABELS"
_COLUMNS = ["scene", "row", "col", "lon", "lat", "east_m", "north_m"]
_PARTS = ("polygons", "holes", "public")
_TOLERANCE = 1e-6
"""Polygons grow by this share of their side, so that rounding opens no gap between neighbours."""


@dataclass(frozen=True, eq=False)
class TrainingBlocks:
    """The footprint of one training. Each table has the `frame` and `AFFINE` of an outline."""

    polygons: pd.DataFrame
    holes: pd.DataFrame = field(default_factory=joined)
    """The boxes around the labels of other blocks, into which the squares of a neighbouring scene may reach."""
    public: pd.DataFrame = field(default_factory=joined)
    """What a map may say. Maps are passed on, so it is whole blocks, and nothing of where in them labels lie."""
    years: tuple[int, ...] = (UNKNOWN_YEAR,)
    spares: str | None = None
    """The fingerprint of a task whose test labels were not learnt from, though the blocks may be too coarse to tell."""

    def contain(self, search: Callable[[pd.DataFrame, float], np.ndarray]) -> np.ndarray:
        inside = search(self.polygons, _TOLERANCE)
        return inside & ~search(self.holes, -_TOLERANCE) if inside.any() else inside


@dataclass(frozen=True)
class Footprint:
    parts: tuple[TrainingBlocks, ...] = ()
    hashes: tuple[int, ...] = ()
    """Format 1 kept no polygons, but only these hashes of some labels' positions."""

    @classmethod
    def of(cls, task: Task, fold: Fold, *roles: Role) -> Self:
        outlines = task.outlines
        is_chosen = fold.has_role(outlines["block"].to_numpy(), *roles)
        chosen = outlines[is_chosen]
        # A held-out year lies on the other years' blocks, so it says nothing about them.
        others = outlines[~is_chosen & ~outlines["year"].isin(task.split.hold_out_years)]
        polygons = [_with_aliases(chosen, AFFINE), _with_aliases(chosen[chosen["is_overhung"]], AROUND_LABELS)]
        holes = [_with_aliases(others, AROUND_LABELS)] if outlines["scene"].nunique() > 1 else []
        years = tuple(np.unique(chosen["year"]).tolist())
        return cls((TrainingBlocks(joined(polygons).drop_duplicates(), joined(holes), _public(chosen), years),))

    @classmethod
    def read(cls, stored: str | Sequence[int | str], source: object) -> Self:
        """Reads what `text` gave, in this format or in format 2, or the hashes of format 1."""
        try:
            if not isinstance(stored, str):
                return cls(hashes=tuple(map(int, stored)))
            if not (packed := base64.b64decode(stored)).startswith(b"PK"):
                fields = json.loads(zlib.decompress(packed))
                parts = [TrainingBlocks(*older_formats.from_boxes(part)) for part in fields["grounds"]]
                return cls(tuple(parts), tuple(fields["keys"]))
            with np.load(io.BytesIO(packed), allow_pickle=False) as arrays:
                fields = json.loads(arrays["fields"].tobytes())
                return cls(tuple(_unpacked(part, arrays) for part in fields["parts"]), tuple(fields["hashes"]))
        except (ValueError, LookupError, TypeError, AttributeError, EOFError, zlib.error, BadZipFile) as error:
            raise InputError(f"What {source} says of its training footprint is damaged. Make it again.") from error

    def text(self) -> str:
        arrays, parts, packed = dict[str, Any](), [], io.BytesIO()
        for number, blocks in enumerate(self.parts):
            part: dict[str, object] = {"number": number, "years": blocks.years, "spares": blocks.spares}
            for name in _PARTS:
                codes, frames = pd.factorize((table := getattr(blocks, name))["frame"])
                arrays[f"{name}{number}"], part[name] = np.vstack([codes, table[AFFINE].T]).copy("C"), list(frames)
            parts.append(part)
        fields = json.dumps({"parts": parts, "hashes": self.hashes}).encode()
        np.savez_compressed(packed, fields=np.frombuffer(fields, np.uint8), **arrays)
        return base64.b64encode(packed.getvalue()).decode()

    def __add__(self, other: "Footprint") -> "Footprint":
        return Footprint(self.parts + other.parts, tuple(sorted({*self.hashes, *other.hashes})))

    def on(self, grid: Grid, spares: str | None = None) -> "Footprint":
        """Gives what a map on this grid may say. It leaves out `hashes`, which give the labels' positions away."""
        parts = [
            TrainingBlocks(near_grid(blocks.public, grid), years=blocks.years, spares=spares) for blocks in self.parts
        ]
        return Footprint(tuple(blocks for blocks in parts if len(blocks.polygons)))

    def reaches(self, task: Task, *roles: Role) -> bool:
        """Tells whether it holds any label that has one of these roles in any fold."""
        spared = task.fingerprint if roles == (Role.TEST,) else ""
        to_search = Footprint(tuple(blocks for blocks in self.parts if blocks.spares != spared))
        for fold in task.folds:
            if self.hashes and self._hashes_reach(task, fold, roles):
                return True
            for part in task.parts(fold, *roles, columns=_COLUMNS) if to_search.parts else ():
                if to_search._holds_clear_of_edges(task, part[to_search.holds(task, part)]):
                    return True
        return False

    def holds(self, task: Task, labels: pd.DataFrame) -> np.ndarray:
        """Tells which labels lie in the polygons. Those of a held-out year may lie in other years' polygons."""
        held = np.zeros(len(labels), bool)
        scenes = task.outlines[["scene", "year", "frame", "alias"]].drop_duplicates("scene").set_index("scene")
        labels = labels[labels.columns.intersection(_COLUMNS)].join(scenes, on="scene")
        for blocks in self.parts:
            new_years = set(task.split.hold_out_years) - set(blocks.years) if UNKNOWN_YEAR not in blocks.years else ()
            held |= blocks.contain(partial(labels_inside, task, labels)) & ~labels["year"].isin(new_years).to_numpy()
        return held

    def holds_places(self, lon: np.ndarray, lat: np.ndarray, pixel_m: float = 0) -> np.ndarray:
        held = older_formats.lie_near(self.hashes, lon, lat, pixel_m / 2) if self.hashes else np.zeros(len(lon), bool)
        for blocks in self.parts:
            held |= blocks.contain(partial(points_inside, LON_LAT, lon, lat))
        return held

    def _holds_clear_of_edges(self, task: Task, held: pd.DataFrame) -> bool:
        """Tells whether any of these held labels lies clear of the polygons' edges."""
        for east, north in product((-EDGE_DEGREES, EDGE_DEGREES), repeat=2) if "lon" in held else ():
            held = held[self.holds(task, held.assign(lon=held["lon"] + east, lat=held["lat"] + north))]
        return len(held) > 0

    def _hashes_reach(self, task: Task, fold: Fold, roles: Sequence[Role]) -> bool:
        """Tells whether a hashed label lies in a block of these roles, however its position was rounded."""
        if any(
            older_formats.of_pixels(self.hashes, task, part).any()
            for part in task.parts(fold, *roles, columns=_COLUMNS)
        ):
            return True
        (lon, lat), tested = older_formats.positions(self.hashes), Footprint.of(task, fold, *roles)
        moves = product((-older_formats.ROUNDING, older_formats.ROUNDING), repeat=2)
        return bool(np.all([tested.holds_places(lon + east, lat + north) for east, north in moves], axis=0).any())


def _with_aliases(outlines: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    shapes = outlines[columns].set_axis(AFFINE, axis=1)
    aliases = shapes.assign(frame=outlines["alias"])
    return joined([shapes.assign(frame=outlines["frame"]), aliases[aliases["frame"] != ""]])


def _public(outlines: pd.DataFrame) -> pd.DataFrame:
    """A square that is centred on a chip gives way to squares of its size that count from the origin of the CRS."""
    located = outlines[outlines["alias"] == ""]
    found = [located[~located["is_centred"]]]
    for frame, chips in located[located["is_centred"]].groupby("frame", observed=True):
        square = bounds(chips[AFFINE].to_numpy())[0]
        cells = cells_under(bounds(chips[AROUND_LABELS].to_numpy()), square - np.tile(square[:2], 2))
        found.append(of_boxes(str(frame), cells))
    return joined(found).drop_duplicates()


def _unpacked(part: dict[str, Any], arrays: Any) -> TrainingBlocks:
    tables = {}
    for name in _PARTS:
        codes, *outlines = arrays[f"{name}{part['number']}"]
        frames = pd.Categorical.from_codes(codes.astype(np.int64), part[name])
        tables[name] = pd.DataFrame({"frame": frames, **dict(zip(AFFINE, outlines, strict=True))})
    return TrainingBlocks(**tables, years=tuple(part["years"]), spares=part["spares"])
