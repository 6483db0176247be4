"""`bench estimate` gives each polygon's mean, total and area above a threshold, with intervals."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import shapely

from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import bar, log
from canopy_bench.core.text import first_few
from canopy_bench.io.imagery.scene import Scene
from canopy_bench.io.rasters.geometry import centre_lon_lat
from canopy_bench.io.vectors.areas import Areas, read_areas
from canopy_bench.scoring.prediction_table import IMAGERY_SIGNATURE
from canopy_bench.tasks import load_scenes
from canopy_bench.workflows.estimating import evidence, output
from canopy_bench.workflows.estimating.held_out import HeldOutMaps
from canopy_bench.workflows.estimating.placing import Placing
from canopy_bench.workflows.mapping.imagery_checks import check_imagery
from canopy_bench.workflows.mapping.stored import StoredModel
from canopy_bench.workflows.predict import load_model
from canopy_bench.workflows.requests.models import EstimateRequest
from canopy_evaluators.stands.estimators import Estimates
from canopy_evaluators.stands.sums import StandSums
from canopy_evaluators.stands.variables import ErrorModel

_PER_HECTARE = re.compile(r"(/|\bper\b) *(ha|hectare)\b|\bha *\^?[({]?[-−⁻][1¹]", re.IGNORECASE)
_FAR_M = 20_000
_NAMED = 20
_DECIMALS = 6
_LABELS_ARE = {True: "noisy", False: "exact", None: "exact or noisy"}
_STATE_NOISE = (
    "Under [labels] in the task file, write noisy = true if they scatter about the truth, as GEDI's shots do, or "
    "noisy = false if each is its pixel's true value, as with airborne lidar or field plots."
)


class _Shares(NamedTuple):
    """These are shares of each polygon's area. `far` is the share that has no test label near it."""

    mapped: np.ndarray
    unfamiliar: np.ndarray
    far: np.ndarray

    @property
    def is_mostly_unfamiliar(self) -> np.ndarray:
        return np.asarray(self.unfamiliar > self.mapped / 2)


def estimate(request: EstimateRequest) -> pd.DataFrame:
    stored, runtime = load_model(request)
    if stored.input.features:
        raise InputError(f"{request.result} was trained on a table, and estimates need a result of imagery.")
    unit = stored.result.record.task.scheme.unit
    if request.out:
        output.refuse_to_write(request.out, request.areas, request.overwrite)
    areas = read_areas(request.areas, request.layer, request.crs)
    placing = Placing(areas, _scenes(request))
    _refuse_if_none_is_placed(areas, placing)
    visited = [placing.scenes[number] for number in sorted({visit.scene for visit in placing.visits})]
    check_imagery(stored, visited, request.allow_unfamiliar)
    rows = evidence.tested_rows(stored)
    model = _error_model(stored, rows, request)
    sums = StandSums(placing.pieces, model, request.threshold)
    with runtime.active():
        shares = _sum_windows(HeldOutMaps(stored, rows, model.residuals, placing.plane), placing, sums)
    found = sums.estimates(request.level)
    notes = _notes(placing, found[0], shares, sums, model) | areas.problems
    _warn(areas, notes)
    columns, count = _columns(stored, areas, found, shares), len(areas.polygons)
    columns |= {"note": [notes.get(number, "") for number in range(count)], "estimator": found[0].estimator.tolist()}
    about = {"unit": unit, "level": request.level, "labels_are": _LABELS_ARE[model.noisy]}
    columns |= {name: [value] * count for name, value in about.items()}
    table = output.joined(areas, columns)
    if request.out and runtime.leads:
        output.write(table, areas, request.out, request.overwrite)
    return output.as_frame(table)


def _error_model(stored: StoredModel, rows: pd.DataFrame, request: EstimateRequest) -> ErrorModel:
    noisy = evidence.stated_noise(stored, str(request.task)) if request.noisy_labels is None else request.noisy_labels
    model = ErrorModel(evidence.residuals_of(stored, rows), stored.input.pixel_m, noisy)
    unsaid = f"Neither {request.task} nor {stored.result.folder} says whether the labels are noisy"
    if model.noisy is None and request.threshold is not None:
        raise InputError(f"{unsaid}, and the area above --threshold depends on it. {_STATE_NOISE}")
    log.info(f"Model: {stored.title}. Errors: from {len(rows):,} test labels, taken as {_LABELS_ARE[model.noisy]}.")
    if model.noisy is None:
        log.warning(f"{unsaid}, so the intervals allow for both. {_STATE_NOISE}")
    if IMAGERY_SIGNATURE not in rows:
        log.warning(
            f"{stored.result.folder} does not record the imagery that its labels were tested on, so they correct no "
            "polygon. Run it again for narrower intervals."
        )
    elif model.has_unknown_tracks:
        log.warning(
            "The labels lie along lines and have no track numbers, so they correct no small polygon: neighbours may "
            "share an error of the instrument. Name `track` or `shot` under [labels], and run again."
        )
    return model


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


def _sum_windows(maps: HeldOutMaps, placing: Placing, sums: StandSums) -> _Shares:
    shares = _Shares(*np.zeros((3, len(placing.pieces))))
    for visit in bar("Estimating", placing.visits):
        scene = placing.scenes[visit.scene]
        window, marks = maps.predict(scene, visit.window, placing.frame(visit), placing.taken(visit, maps.stored))
        mapped, add = np.isfinite(window.mapped.mean), sums.window(window)
        layers = np.where(mapped, [mapped, marks, window.metres_to_label > _FAR_M], 0)
        for piece, pixels in zip(visit.pieces(), visit.stand_pixels, strict=True):
            add(piece)
            for share, layer in zip(shares, piece.of(layers), strict=True):
                share[piece.stand] += np.vdot(piece.cover, layer) / pixels
    return shares


def _columns(stored: StoredModel, areas: Areas, found: list[Estimates], shares: _Shares) -> dict[str, Any]:
    scheme, hectares = stored.result.record.task.scheme, areas.hectares()

    def numbers(estimates: Estimates, least: float, most: float) -> np.ndarray:
        value, *ends = np.clip([estimates.value, estimates.low, estimates.high], least, most)
        return np.array([value, *np.where(shares.is_mostly_unfamiliar, np.nan, [*ends, estimates.se])])

    mean = numbers(found[0], -np.inf if scheme.signed else 0, np.inf)
    mapped = np.where(np.isnan(hectares), np.nan, np.minimum(shares.mapped, 1))
    mapped_ha = hectares * mapped
    columns = dict(zip(("mean", "low", "high", "se"), mean, strict=True))
    columns |= {"area_ha": hectares, "mapped_ha": mapped_ha}
    if _PER_HECTARE.search(scheme.unit):
        columns |= zip(("total", "total_low", "total_high", "total_se"), mapped_ha * mean, strict=True)
    for above in found[1:]:
        names = ("above_ha", "above_low_ha", "above_high_ha", "above_se_ha")
        columns |= zip(names, mapped_ha * numbers(above, 0, 1), strict=True)
    columns["nodata_share"] = 1 - mapped
    columns["unfamiliar_share"] = np.where(np.isnan(mean[0]), np.nan, np.minimum(shares.unfamiliar, 1))
    return {name: values.round(_DECIMALS) for name, values in columns.items()}


def _notes(placing: Placing, means: Estimates, shares: _Shares, sums: StandSums, model: ErrorModel) -> dict[int, str]:
    is_mapped, is_beyond, is_outdated = shares.mapped > 0, means.is_beyond_labels, sums.is_outdated
    remarks = {
        "It is off the map.": placing.pieces == 0,
        "It lies on nodata, or outside the mask.": (placing.pieces > 0) & ~is_mapped,
        "No interval: most of its imagery is unlike the training's.": shares.is_mostly_unfamiliar,
        f"Too few labels for an interval: {model.too_few}. Run with --folds, which tests every label.": (
            is_mapped & np.isnan(means.se) & ~is_beyond
        ),
        "No interval: only labels spread all over a polygon this large can speak for it, and these are clustered or "
        "lie elsewhere.": is_beyond & ~is_outdated,
        "Its labels were tested on another year, other imagery or another DEM, so they do not correct it.": is_outdated,
        "No interval: a polygon this large needs labels of its own imagery.": is_beyond & is_outdated,
        f"No test label is within {_FAR_M // 1000} km: any interval assumes that errors here are like theirs.": (
            shares.far > shares.mapped / 2
        ),
    }
    noted = np.flatnonzero(np.any(list(remarks.values()), axis=0)).tolist()
    return {number: " ".join(text for text, is_true in remarks.items() if is_true[number]) for number in noted}


def _warn(areas: Areas, notes: dict[int, str]) -> None:
    noted = defaultdict(list)
    for number in sorted(notes):
        noted[notes[number]].append(number)
    for note, numbers in list(noted.items())[:_NAMED]:
        log.warning(f"{first_few([areas.name(number) for number in numbers], _NAMED)}: {note}")
    if len(noted) > _NAMED:
        log.warning(f"{len(notes):,} polygons have a problem. The column 'note' gives each.")
