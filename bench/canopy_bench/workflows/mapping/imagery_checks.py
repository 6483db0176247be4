"""Judges, before any long work, whether imagery is like that which a model was trained on."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.core.text import first_few, printable
from canopy_bench.io.imagery.features import Feature, are_new
from canopy_bench.io.imagery.held import HeldScene
from canopy_bench.io.imagery.raster_scene import RasterScene
from canopy_bench.io.imagery.rows import NamedBands, packed
from canopy_bench.io.imagery.scene import Scene, Window
from canopy_bench.workflows.mapping.quantiles import mapped_pixels
from canopy_bench.workflows.mapping.stored import StoredModel

_TILE = 32
_SAMPLED_TILES, _TRIED_TILES = 64, 1000
_NAMED_BANDS = 3
_FURTHEST_SDS = 10
_ALLOW = "pass --allow-unfamiliar (Python: allow_unfamiliar=True)."
_SHRUNK, _ENOUGH_ROWS = 20, 30
_PIXEL_RATIO = 1.25
WITHOUT_SLOPE = "This result is recalibrated by slope. Without one, its intervals hold only on average over slopes."
DEM = "`dem` under [imagery]"


class _Tile(NamedTuple):
    held: HeldScene
    window: Window
    has_imagery: np.ndarray
    mapped: np.ndarray
    """The pixels with imagery that also have every input that the model needs."""


def check_imagery(stored: StoredModel, scenes: Sequence[Scene], allow_unfamiliar: bool, slope_from: str = DEM) -> None:
    # Chips are judged together: one may well be all lake.
    groups = [[scene for scene in scenes if is_chip(scene)], *([scene] for scene in scenes if not is_chip(scene))]
    check_groups(stored, list(filter(None, groups)), allow_unfamiliar, for_map=True)
    if stored.uses_slope and any(scene.slope(Window(0, 0, 1, 1)) is None for scene in scenes):
        log.warning(f"{WITHOUT_SLOPE} Give {slope_from}.")


def check_groups(stored: StoredModel, groups: Sequence[Sequence[Scene]], allow_unfamiliar: bool, for_map: bool) -> None:
    """Judges one sample of each group of scenes, by its values and by the inputs that it lacks.

    A map is also refused if most pixels are unfamiliar, or if none can be predicted. A transfer is not, since it is
    there to score such imagery, and its labels may lie in a part that the sample misses.
    """
    for scene in chain(*groups):
        refuse_other_layout(stored, scene)
    if allow_unfamiliar and not (stored.uses_terrain or stored.input.features):
        return
    gaps, is_any_mapped = [], False
    for scenes in groups:
        tiles = list(_sample(stored, scenes))
        if tiles and not allow_unfamiliar:
            _refuse_other_values(stored, tiles, scenes, for_map)
        if any((tile.has_imagery & ~tile.mapped).any() for tile in tiles):
            gaps.append(_gap_in_words(stored, tiles, scenes))
        is_any_mapped |= any(tile.mapped.any() for tile in tiles)
    if for_map and gaps and not is_any_mapped:
        raise InputError(f"{gaps[0]} Give one that covers it.")
    for gap in gaps:
        log.warning(f"{gap} Nothing is predicted there.")


def _gap_in_words(stored: StoredModel, tiles: Sequence[_Tile], scenes: Sequence[Scene]) -> str:
    share = max(1 - np.concatenate([tile.mapped[tile.has_imagery] for tile in tiles]).mean(), 0.01)
    needed = "the DEM"
    if features := stored.input.features:
        rows = _rows(features, tiles)
        suspect = max(features, key=lambda feature: feature.is_new(rows[feature.name]).sum())
        needed = f"the predictor '{printable(suspect.name)}'"
    return f"{stored.result.name} needs {needed}, which has no data on about {share:.0%} of {_files(scenes, 0)}."


def is_chip(scene: Scene) -> bool:
    return isinstance(scene, RasterScene) and scene.is_chip


def refuse_other_layout(stored: StoredModel, scene: Scene) -> None:
    trained, layout = stored.input, stored.as_trained(scene).layout
    if layout.features != trained.features:
        raise InputError(f"{stored.result.name} was trained on imagery, so it predicts imagery and not a table.")
    if trained.features:
        return
    if (len(layout.bands), layout.dates) != (len(trained.bands), trained.dates):
        raise InputError(
            f"The imagery has {len(layout.bands)} band(s) and {layout.dates} date(s), and the model was trained "
            f"on {len(trained.bands)} and {trained.dates}. List the same rasters, in the same order."
        )
    for place, (given, wanted) in enumerate(zip(layout.bands, trained.bands, strict=True), start=1):
        if given.lower() != wanted.lower() and f"band {place}" not in (given, wanted):
            raise InputError(
                f"Band {place} of the imagery is '{given}', and the model was trained on '{wanted}'. "
                "List the same rasters, in the same order."
            )
    if stored.uses_terrain and scene.terrain(Window(0, 0, 1, 1)) is None:
        raise InputError(
            f"{stored.result.name} learnt from the terrain, and {scene.name} has no DEM. Give `dem` under [imagery], "
            "or `elevation` with an array; or train on a task without `dem`."
        )
    down, across = scene.grid.pixel_sides_m
    ratios = (down / trained.pixel_m, across / (trained.pixel_across_m or across))
    if not all(1 / _PIXEL_RATIO < ratio < _PIXEL_RATIO for ratio in ratios):
        raise InputError(
            f"The imagery has pixels of {_in_words(down, across)} on the ground, and the model was trained on "
            f"{_in_words(trained.pixel_m, trained.pixel_across_m or trained.pixel_m)}. Resample its first raster."
        )


def _refuse_other_values(stored: StoredModel, tiles: Sequence[_Tile], scenes: Sequence[Scene], for_map: bool) -> None:
    """Refuses the tiles if a band is far from the training's, as in another order or unit."""
    if features := stored.input.features:
        mapped = np.concatenate([tile.mapped.ravel() for tile in tiles])
        refuse_other_rows(stored, _rows(features, tiles).filter(mapped), _files(scenes, 0), for_map)
        return
    unfamiliar, values = [], []
    for held, window, has_imagery, _ in tiles:
        marks = stored.unfamiliar(held, window) if for_map else None
        unfamiliar.append(np.zeros(has_imagery.sum()) if marks is None else marks[has_imagery])
        values.append(held.read(window)[..., has_imagery][..., ::7])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a band that is never there
        pixels = np.concatenate(values, axis=2)
        medians, spreads = np.nanmedian(pixels, axis=(1, 2)), np.nanstd(pixels, axis=(1, 2))
    share, mean, sd = np.concatenate(unfamiliar).mean(), stored.folds[0].domain.mean, stored.folds[0].domain.sd
    shifts = np.nan_to_num(np.abs(medians - mean) / sd)
    is_shrunk = (np.abs(medians) + spreads < np.abs(mean) / 100) & (np.abs(mean) > sd) & (spreads > 0)
    is_odd = (shifts > _FURTHEST_SDS) | is_shrunk
    bands = np.argsort(-np.where(is_odd, np.inf, shifts), kind="stable")[:_NAMED_BANDS].tolist()
    if share > 0.5 or is_odd.any():
        part = f"About {share:.0%}" if share > 0.5 else f"Band {bands[0] + 1}"
        suspects = "; ".join(
            f"band {band + 1} is about {medians[band]:.4g}, against {mean[band]:.4g} ± {sd[band]:.3g}" for band in bands
        )
        raise InputError(
            f"{part} of {_files(scenes, bands[0])} is unlike the imagery of training, so no interval has "
            f"been tested on it. Furthest from training: {suspects}. Check the order of the rasters, their scale "
            f"and offset, the season, and that none is missing. If the imagery is right, {_ALLOW}"
        )


def _rows(features: Sequence[Feature], tiles: Sequence[_Tile]) -> pa.Table:
    """Gives the tiles' pixels as rows, for a model of a table."""
    return pa.concat_tables(pa.table(NamedBands(tile.held, features).columns(tile.window)) for tile in tiles)


def refuse_other_rows(stored: StoredModel, rows: pa.Table, source: str, for_map: bool) -> None:
    """Does for a table's predictors what `_refuse_other_values` does for imagery."""
    features = stored.input.features
    for feature in (each for each in features if each.quantiles):
        _refuse_other_unit(feature, feature.numbers(rows[feature.name]), source)
    if not for_map or len(rows) < _ENOUGH_ROWS:  # A few rows are read one by one, each with its mark.
        return
    scene = packed(features, rows)
    marks = stored.unfamiliar(scene, scene.held)
    assert marks is not None
    if (share := np.mean(marks.ravel()[: len(rows)] | are_new(features, rows))) > 0.5:
        suspect = max(features, key=lambda feature: feature.is_rare(rows[feature.name]).sum())
        raise InputError(
            f"About {share:.0%} of {source} is unlike the rows of training, so no interval has been tested on it. "
            f"The predictor '{printable(suspect.name)}' differs most. Check its offset, gaps or categories. "
            f"If it is right, {_ALLOW}"
        )


def _refuse_other_unit(feature: Feature, values: np.ndarray, source: str) -> None:
    """Refuses a predictor that lies mostly far beyond those of training, or that is tiny beside them throughout."""
    if not len(values := values[~np.isnan(values)]):
        return
    least, low, usual, high, greatest = np.quantile(feature.quantiles, [0, 0.125, 0.5, 0.875, 1])
    median, span = np.median(values), greatest - least or np.inf
    is_tiny = len(values) >= _ENOUGH_ROWS and 0 < _SHRUNK * np.abs(values).max() < max(-low, high)
    if is_tiny or not least - span <= median <= greatest + span:
        raise InputError(
            f"{source}: the predictor '{printable(feature.name)}' is about {median:.4g}, and in training it was "
            f"about {usual:.4g}, from {least:.4g} to {greatest:.4g}. Check its unit and scale. If it is right, {_ALLOW}"
        )


def _sample(stored: StoredModel, scenes: Sequence[Scene]) -> Iterator[_Tile]:
    """Gives random tiles that have imagery inside the mask."""
    across = [-(-scene.grid.width // _TILE) for scene in scenes]
    starts = np.cumsum([0, *(-(-scene.grid.height // _TILE) * n for scene, n in zip(scenes, across, strict=True))])
    familiarity = stored.folds[0].domain.familiarity
    sampled = 0
    for tile in np.random.default_rng(0).choice(starts[-1], min(starts[-1], _TRIED_TILES), replace=False):
        number = int(np.searchsorted(starts, tile, "right")) - 1
        row, col = divmod(int(tile - starts[number]), across[number])
        window = Window(row * _TILE, col * _TILE, _TILE, _TILE)
        held = HeldScene.around(scenes[number], window, familiarity.margin if familiarity else 0)
        if (has_imagery := mapped_pixels(held, window)).any():
            yield _Tile(held, window, has_imagery, has_imagery & stored.mapped(held, window))
            sampled += 1
        if sampled == _SAMPLED_TILES:
            return


def _in_words(down: float, across: float) -> str:
    return " by ".join(dict.fromkeys([f"{across:.3g}", f"{down:.3g}"])) + " m"


def _files(scenes: Sequence[Scene], band: int) -> str:
    """Names the files that hold a band."""
    parts = [part for scene in scenes if isinstance(scene, RasterScene) for part in scene.parts]
    paths = [part.paths[0] for part in parts if part.bands.start <= band < part.bands.stop]
    return first_few(list(dict.fromkeys(paths)), 2) if paths else scenes[0].name
