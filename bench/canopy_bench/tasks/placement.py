"""Putting labels on the imagery: every scene and pixel that each could meet."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.io.imagery.scene import Scene
from canopy_bench.io.labels import Labels, read_labels
from canopy_bench.io.labels.chips import read_chip_labels
from canopy_bench.io.labels.opening import RASTER_SUFFIXES
from canopy_bench.io.rasters.geometry import LON_LAT, positions
from canopy_bench.io.rasters.point_index import PointIndex
from canopy_bench.io.values import Target
from canopy_bench.tasks.file.reading import TaskFile
from canopy_bench.tasks.surveys import DECIMALS_OF_A_CENTIMETRE, read_surveys

YEAR = "Year of the label"  # A working column; the user's are in lower case.


@dataclass
class Placement:
    scenes: Sequence[Scene]
    same_chip: np.ndarray
    """For each scene, the first that shows the same chip."""
    candidates: pd.DataFrame
    """A row for each label in each scene that holds it, indexed by label, first scenes first."""
    dropped: Counter[str] = field(default_factory=Counter)
    reduction: str | None = None


def place_labels(file: TaskFile, scenes: Sequence[Scene]) -> Placement:
    same_chip = np.arange(len(scenes))
    first_scene: dict[str, int] = {}
    for number, spec in enumerate(file.scenes):
        if spec.chip and not scenes[number].grid.crs:
            same_chip[number] = first_scene.setdefault(spec.chip, number)
    read, candidates = _by_position(file, scenes) if file.label_paths else _of_chips(file, scenes, same_chip)
    for note in read.notes:
        log.info(note)
    dropped = Counter(read.dropped)
    dropped["outside_raster" if file.label_paths else "duplicate"] += len(read.frame) - candidates.index.nunique()
    return Placement(scenes, same_chip, candidates, dropped, read.reduction)


def _by_position(file: TaskFile, scenes: Sequence[Scene]) -> tuple[Labels, pd.DataFrame]:
    located = [scene for scene in scenes if scene.grid.crs]
    if not located:
        raise InputError(
            f"The imagery has no CRS, so the labels of {file.label_paths[0]} cannot be placed on it. Give it one, "
            'or give each chip a label raster, as in path = "labels/{chip}.tif".'
        )
    if all(path.suffix.lower() in RASTER_SUFFIXES for path in file.label_paths):
        read = read_surveys(file.label_paths, file.label_options, Target.of(file.scheme), located)
    else:
        grids = [scene.grid for scene in located]
        read = read_labels(file.label_paths, file.label_options, Target.of(file.scheme), grids)
    pixels = _pixels(scenes, read.frame["lon"], read.frame["lat"])
    if pixels.empty:
        raise InputError(
            f"None of the {len(read.frame):,} labels in {file.label_paths[0]} falls on the imagery: "
            + _why_nothing_fits(scenes, read.frame["lon"], read.frame["lat"])
        )
    candidates = read.frame.assign(**{YEAR: read.years}).loc[pixels.index]
    return read, candidates.assign(**{name: pixels[name].to_numpy() for name in pixels})


def _of_chips(file: TaskFile, scenes: Sequence[Scene], same_chip: np.ndarray) -> tuple[Labels, pd.DataFrame]:
    """Where chips overlap, the same value at the same place and year is one label, which has several candidates."""
    chips = [(scene.grid, spec.labels) for spec, scene in zip(file.scenes, scenes, strict=True)]
    read = read_chip_labels(chips, file.label_options, Target.of(file.scheme))
    frame, scene = read.frame, read.frame["scene"].to_numpy()
    chip_years = np.array([spec.year for spec in file.scenes], float)
    years = np.where(np.isnan(read.years), chip_years[scene], read.years)
    located = frame["lon"].notna()
    identity = pd.DataFrame(
        {
            "chip": np.where(located, -1, same_chip[scene]),
            "x": frame["lon"].round(DECIMALS_OF_A_CENTIMETRE).where(located, frame["col"]),
            "y": frame["lat"].round(DECIMALS_OF_A_CENTIMETRE).where(located, frame["row"]),
            "year": np.nan_to_num(years),
            "label": frame["label"],
        }
    )
    identity["within_chip"] = identity.groupby([scene, *identity], sort=False).cumcount()
    label = identity.groupby(list(identity), sort=False).ngroup().to_numpy()
    candidates = frame.assign(**{YEAR: years}).set_index(label)
    return read, candidates if located.any() else candidates.drop(columns=["lon", "lat"])


def _pixels(scenes: Sequence[Scene], lon: pd.Series, lat: pd.Series) -> pd.DataFrame:
    points, parts = PointIndex(lon.to_numpy(), lat.to_numpy()), []
    for number, scene in enumerate(scenes):
        if scene.grid.crs:
            inside, row, col = points.on(scene.grid)
            parts.append(pd.DataFrame({"scene": number, "row": row, "col": col}, index=lon.index[inside]))
    return pd.concat(parts)


def _why_nothing_fits(scenes: Sequence[Scene], lon: pd.Series, lat: pd.Series) -> str:
    if len(_pixels(scenes, lon=lat, lat=lon)):
        return "longitude and latitude are swapped. Name the right columns with `lon` and `lat` under [labels]."
    grid = next(scene.grid for scene in scenes if scene.grid.crs)
    x, y = positions(grid, *np.meshgrid([0, grid.height], [0, grid.width]), LON_LAT)
    return (
        f"they span longitude {lon.min():.3f} to {lon.max():.3f} and latitude {lat.min():.3f} to "
        f"{lat.max():.3f}, and the imagery {x.min():.3f} to {x.max():.3f} and {y.min():.3f} to {y.max():.3f}. "
        "Give labels of this area, or their `crs` under [labels]."
    )
