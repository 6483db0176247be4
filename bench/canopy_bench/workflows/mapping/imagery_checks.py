"""Judges from a sample, before any long work, whether imagery is like that which a model was trained on."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import first_few, printable
from canopy_bench.io.imagery.features import Feature
from canopy_bench.io.imagery.held import HeldScene
from canopy_bench.io.imagery.raster_scene import RasterScene
from canopy_bench.io.imagery.rows import NamedBands
from canopy_bench.io.imagery.scene import Scene, Window
from canopy_bench.workflows.mapping.quantiles import mapped_pixels
from canopy_bench.workflows.mapping.stored import StoredModel

_TILE = 32
_SAMPLED_TILES, _TRIED_TILES = 64, 1000
_NAMED_BANDS = 3
_ALLOW = "pass --allow-unfamiliar (Python: allow_unfamiliar=True)."
_SHRUNK, _ENOUGH_ROWS = 30, 30


def refuse_unfamiliar(stored: StoredModel, scenes: Sequence[Scene]) -> None:
    """Asks if most pixels are unfamiliar, or a band is far off. The scenes are judged together."""
    if stored.input.features:
        return _refuse_other_band_units(stored, scenes, can_allow=True)
    unfamiliar, values = [], []
    for held, window, mapped in _sample(stored, scenes):
        marks = stored.unfamiliar(held, window)
        unfamiliar.append(np.zeros(mapped.sum()) if marks is None else marks[mapped])
        values.append(_band_values(held, window, mapped))
    if not values:
        return None
    share, (medians, spreads), domain = np.concatenate(unfamiliar).mean(), _summary(values), stored.folds[0].domain
    remedy = f"If the imagery is right, {_ALLOW}"
    shifts = np.nan_to_num(np.abs(medians - domain.mean) / domain.sd)
    bands = np.argsort(-shifts)[:_NAMED_BANDS].tolist()
    if share > 0.5:
        suspects = "; ".join(
            f"band {band + 1} is about {medians[band]:.4g}, against {domain.mean[band]:.4g} ± {domain.sd[band]:.3g}"
            for band in bands
        )
        raise InputError(
            f"About {share:.0%} of {_files(scenes, bands[0])} is unlike the imagery of training, so no interval has "
            f"been tested on it. Furthest from training: {suspects}. Check the order of the rasters, their scale "
            f"and offset, and the season. {remedy}"
        )
    try:
        domain.refuse_other_values(medians, spreads)
    except InputError as error:
        raise InputError(f"{_files(scenes, bands[0])}: {error} {remedy}") from None


def refuse_other_values(stored: StoredModel, scenes: Sequence[Scene]) -> None:
    """Refuses only bands in another order or unit, since a transfer is there to score unfamiliar imagery."""
    if stored.input.features:
        _refuse_other_band_units(stored, scenes, can_allow=False)
    elif values := [_band_values(*tile) for tile in _sample(stored, scenes)]:
        stored.folds[0].domain.refuse_other_values(*_summary(values))


def refuse_other_units(features: Sequence[Feature], rows: pa.Table, source: str, can_allow: bool) -> None:
    """Refuses a predictor that lies mostly far beyond those of training, or that is tiny beside them throughout."""
    for feature in (each for each in features if each.quantiles):
        values = feature.numbers(rows[feature.name])
        if not len(values := values[~np.isnan(values)]):
            continue
        least, usual, greatest = np.quantile(feature.quantiles, [0, 0.5, 1])
        median, span = np.median(values), greatest - least or np.inf
        is_tiny = len(values) >= _ENOUGH_ROWS and 0 < _SHRUNK * np.abs(values).max() < abs(usual)
        if is_tiny or not least - span <= median <= greatest + span:
            raise InputError(
                f"{source}: the predictor '{printable(feature.name)}' is about {median:.4g}, and in training it was "
                f"about {usual:.4g}, from {least:.4g} to {greatest:.4g}. Check its unit and scale."
                + (f" If it is right, {_ALLOW}" if can_allow else "")
            )


def _refuse_other_band_units(stored: StoredModel, scenes: Sequence[Scene], can_allow: bool) -> None:
    features = stored.input.features
    tiles = [
        pa.table(NamedBands(held, features).columns(window)).filter(mapped.ravel())
        for held, window, mapped in _sample(stored, scenes)
    ]
    if tiles:
        refuse_other_units(features, pa.concat_tables(tiles), _files(scenes, 0), can_allow)


def _sample(stored: StoredModel, scenes: Sequence[Scene]) -> Iterator[tuple[HeldScene, Window, np.ndarray]]:
    """Gives random tiles that have something to map, each with its mapped pixels."""
    across = [-(-scene.grid.width // _TILE) for scene in scenes]
    starts = np.cumsum([0, *(-(-scene.grid.height // _TILE) * n for scene, n in zip(scenes, across, strict=True))])
    familiarity = stored.folds[0].domain.familiarity

    def tiles() -> Iterator[tuple[HeldScene, Window, np.ndarray]]:
        for tile in np.random.default_rng(0).choice(starts[-1], min(starts[-1], _TRIED_TILES), replace=False):
            number = int(np.searchsorted(starts, tile, "right")) - 1
            row, col = divmod(int(tile - starts[number]), across[number])
            window = Window(row * _TILE, col * _TILE, _TILE, _TILE)
            held = HeldScene.around(scenes[number], window, familiarity.margin if familiarity else 0)
            if (mapped := mapped_pixels(held, window)).any():
                yield held, window, mapped

    return islice(tiles(), _SAMPLED_TILES)


def _band_values(held: HeldScene, window: Window, mapped: np.ndarray) -> np.ndarray:
    image = held.read(window)[..., mapped][..., ::7]
    return image.reshape(len(image), -1)


def _summary(values: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Gives each band's median and SD."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a band that is never there
        return np.nanmedian(np.hstack(values), axis=1), np.nanstd(np.hstack(values), axis=1)


def _files(scenes: Sequence[Scene], band: int) -> str:
    """Names the files that hold a band."""
    parts = [part for scene in scenes if isinstance(scene, RasterScene) for part in scene.parts]
    paths = [part.paths[0] for part in parts if part.bands.start <= band < part.bands.stop]
    return first_few(list(dict.fromkeys(paths)), 2) if paths else scenes[0].name
