"""`bench estimate`: each polygon's mean, total and area above a threshold, with 95% intervals."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely

from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import bar, log
from canopy_bench.core.text import first_few
from canopy_bench.io.areas import Areas, read_areas
from canopy_bench.io.imagery.scene import Scene
from canopy_bench.io.rasters.geometry import centre_lon_lat
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.tasks import load_scenes
from canopy_bench.workflows.estimating import evidence, output
from canopy_bench.workflows.estimating.held_out import HeldOutMaps
from canopy_bench.workflows.estimating.placing import Placing
from canopy_bench.workflows.mapping.stored import StoredModel
from canopy_bench.workflows.predict import check_imagery, warn_of_untrusted_sds
from canopy_evaluators.stands import ErrorModel, Interval, StandSums, TooFewLabels

_PER_HECTARE = re.compile(r"(/|\bper\b) *(ha|hectare)\b|\bha *\^?[({]?[-−⁻][1¹]", re.IGNORECASE)
_FAR_M = 20_000
_NAMED = 20
_DECIMALS = 6


@dataclass(frozen=True)
class EstimateRequest:
    task: str | Path
    areas: Path
    out: Path | None = None
    layer: str | None = None
    crs: str | None = None
    threshold: float | None = None
    year: int | None = None
    noisy_labels: bool | None = None
    """None takes labels that have tracks or an SD as noisy."""
    overwrite: bool = False


class _Shares(NamedTuple):
    """Of each whole polygon."""

    mapped: np.ndarray
    unfamiliar: np.ndarray


def estimate(stored: StoredModel, request: EstimateRequest, runtime: Runtime) -> pd.DataFrame:
    if request.threshold is not None and not math.isfinite(request.threshold):
        raise InputError(f"--threshold must be a number of {stored.result.record.task.scheme.unit}.")
    if request.out:
        output.refuse_to_write(request.out, request.areas, request.overwrite)
    areas = read_areas(request.areas, request.layer, request.crs)
    placing = Placing(areas, _scenes(request))
    _refuse_if_none_is_placed(areas, placing)
    check_imagery(stored, [placing.scenes[number] for number in sorted({visit.scene for visit in placing.visits})])
    warn_of_untrusted_sds(stored)
    rows = evidence.tested_rows(stored)
    residuals, errors, caveat = evidence.residuals_of(stored, rows), None, ""
    noisy = request.noisy_labels
    if noisy is None:
        noisy = residuals.label_sd is not None or bool((residuals.track >= 0).any())
    log.info(
        f"Model: {stored.title}. Errors: from {len(rows):,} test labels, taken as {'noisy' if noisy else 'exact'}."
    )
    try:
        errors = ErrorModel.fit(residuals, stored.input.pixel_m, noisy)
    except TooFewLabels as error:
        caveat = f"Too few labels for an interval or a correction of the bias: {error}."
        log.warning(f"{caveat} Run with --folds, which tests every label, or with more labels.")
    sums = StandSums(placing.pieces, errors, request.threshold)
    maps = HeldOutMaps(stored, rows, residuals, errors) if errors and not noisy and "lon" in rows else None
    with runtime.active():
        shares = _sum_windows(stored, maps, placing, sums)
    notes = _notes(areas, placing, shares, rows if errors else rows[:0])
    _warn(areas, notes)
    columns = _columns(stored, areas, sums, shares)
    table = output.joined(
        areas, {**columns, "note": [notes.get(number, caveat) for number in range(len(areas.polygons))]}
    )
    if request.out and runtime.leads:
        output.write(table, areas, request.out, request.overwrite)
    return output.as_frame(table)


def _scenes(request: EstimateRequest) -> Sequence[Scene]:
    scenes = load_scenes(str(request.task))
    if unplaced := [scene.name for scene in scenes if not scene.grid.crs]:
        raise InputError(
            f"The imagery of '{unplaced[0]}' has no CRS, so no polygon can be placed on it. "
            "Give its rasters a CRS and a position, as with gdal_edit."
        )
    if request.year is None:
        return scenes
    if chosen := [scene for scene in scenes if scene.year == request.year]:
        return chosen
    years = ", ".join(map(str, sorted({scene.year for scene in scenes if scene.year}))) or "none"
    raise InputError(f"No scene is of {request.year}. The years under [imagery] are: {years}.")


def _refuse_if_none_is_placed(areas: Areas, placing: Placing) -> None:
    if placing.visits:
        return
    if 0 in areas.problems and len(areas.problems) == len(areas.polygons):
        raise InputError(f"No polygon of {areas.path} can be used. {areas.name(0)}: {areas.problems[0]}")
    number = min(set(range(len(areas.polygons))) - set(areas.problems))
    west, south, _, _ = shapely.bounds(areas.in_degrees[number])
    lon, lat = centre_lon_lat(placing.scenes[0].grid)
    raise InputError(
        f"Every usable polygon of {areas.path} is off the map. {areas.name(number)} is at longitude {west:.3f}, "
        f"latitude {south:.3f}, and the imagery around {lon:.3f}, {lat:.3f}. Check the file's CRS, and --task."
    )


def _sum_windows(stored: StoredModel, maps: HeldOutMaps | None, placing: Placing, sums: StandSums) -> _Shares:
    shares = _Shares(np.zeros(len(placing.pieces)), np.zeros(len(placing.pieces)))
    for visit in bar("Estimating", placing.visits):
        scene, window = placing.scenes[visit.scene], visit.window
        found, held_out = maps.predict(scene, window) if maps else (evidence.predicted(stored, scene, window), None)
        mapped = np.isfinite(found.mean) & ~placing.taken(visit)
        unfamiliar = np.where(mapped, found.unfamiliar, 0)
        add = sums.window(np.where(mapped, found.mean, np.nan), found.width, placing.frame(visit), held_out)
        for piece, pixels in zip(visit.pieces(), visit.stand_pixels, strict=True):
            add(piece)
            shares.mapped[piece.stand] += np.vdot(piece.cover, piece.of(mapped)) / pixels
            shares.unfamiliar[piece.stand] += np.vdot(piece.cover, piece.of(unfamiliar)) / pixels
    return shares


def _columns(stored: StoredModel, areas: Areas, sums: StandSums, shares: _Shares) -> dict[str, np.ndarray]:
    scheme, hectares = stored.result.record.task.scheme, areas.hectares()
    mean, above = sums.estimates()
    if not scheme.signed:
        mean = Interval(*np.maximum(mean, 0))
    mapped = np.where(np.isnan(hectares), np.nan, np.minimum(shares.mapped, 1))
    mapped_ha = hectares * mapped
    columns = {"mean": mean.value, "low": mean.low, "high": mean.high, "area_ha": hectares, "mapped_ha": mapped_ha}
    if _PER_HECTARE.search(scheme.unit):
        columns |= dict(zip(("total", "total_low", "total_high"), mapped_ha * mean, strict=True))
    if above:
        columns |= dict(zip(("above_ha", "above_low_ha", "above_high_ha"), mapped_ha * above, strict=True))
    columns["nodata_share"] = 1 - mapped
    columns["unfamiliar_share"] = np.where(np.isnan(mean.value), np.nan, np.minimum(shares.unfamiliar, 1))
    return {name: values.round(_DECIMALS) for name, values in columns.items()}


def _notes(areas: Areas, placing: Placing, shares: _Shares, rows: pd.DataFrame) -> dict[int, str]:
    notes = dict.fromkeys(np.flatnonzero(shares.mapped == 0).tolist(), "It lies on nodata, or outside the mask.")
    notes |= dict.fromkeys(np.flatnonzero(placing.pieces == 0).tolist(), "It is off the map.")
    mapped = np.flatnonzero(shares.mapped)
    lon, lat = shapely.get_coordinates(shapely.point_on_surface(areas.in_degrees[mapped])).T
    far = mapped[evidence.metres_to_labels(rows, lon, lat) > _FAR_M]
    assumed = f"No test label is within {_FAR_M // 1000} km: the interval assumes that errors here are like theirs."
    return notes | dict.fromkeys(far.tolist(), assumed) | areas.problems


def _warn(areas: Areas, notes: dict[int, str]) -> None:
    noted = defaultdict(list)
    for number in sorted(notes):
        noted[notes[number]].append(number)
    for note, numbers in list(noted.items())[:_NAMED]:
        log.warning(f"{first_few([areas.name(number) for number in numbers], _NAMED)}: {note}")
    if len(noted) > _NAMED:
        log.warning(f"{len(notes):,} polygons have a problem. The column 'note' gives each.")
