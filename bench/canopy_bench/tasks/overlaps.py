"""Choosing the one scene that a label meets, where several hold it. Candidates are indexed by label."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Scene
from canopy_bench.tasks.patches import Patches

_MOSAIC = (
    "If they are parts of one mosaic, write mosaic = true at the top of the file, and the first with data is taken."
)
_LABEL_YEARS = "Give the labels a column of years or dates, or say `year` under [labels]."


def of_the_labels_year(scenes: Sequence[Scene], candidates: pd.DataFrame, years: np.ndarray, path: Path) -> np.ndarray:
    """Which candidates remain. A scene or a label that gives no year suits any."""
    shown = _years_shown(scenes, candidates)
    suits = (shown == years) | np.isnan(shown) | np.isnan(years)
    if not suits.any():
        raise InputError(
            f"No label of {path} has imagery of its year: the labels are of {_listed(years)}, and the scenes that "
            f"hold them of {_listed(shown)}. Give imagery of those years, or remove `year` from [imagery]."
        )
    return np.asarray(suits)


def refuse_unknown_years(scenes: Sequence[Scene], candidates: pd.DataFrame, years: np.ndarray, path: Path) -> None:
    undated = candidates[np.isnan(years)]
    shown = pd.Series(_years_shown(scenes, undated), undated.index)
    by_label = shown.groupby(level=0)
    unsure = shown[by_label.transform("max") > by_label.transform("min")]
    if len(unsure):
        raise InputError(
            f"{path}: {unsure.index.nunique():,} labels have no year, and lie in scenes of {_listed(unsure)}. "
            f"{_LABEL_YEARS} {_MOSAIC}"
        )


def refuse_differing_pixels(
    scenes: Sequence[Scene], candidates: pd.DataFrame, checksums: np.ndarray, path: Path
) -> None:
    """Inputs after the first may have been resampled, so that at a tile's edge a few of their pixels differ anyway."""
    later = candidates.index.duplicated()
    if not later.any():
        return
    first = pd.Series(np.arange(len(candidates)), candidates.index).groupby(level=0).transform("first").to_numpy()
    differs = ~np.isclose(checksums[later], checksums[first[later]], rtol=1e-6, atol=0)
    scene = candidates["scene"].to_numpy()
    pairs = pd.DataFrame(differs, columns=["leading", "others"]).groupby([scene[first[later]], scene[later]])
    shares = pairs.mean()
    clashes = shares.index[(shares["leading"] > 0) | (shares["others"] > 0.5)]
    if clashes.empty:
        return
    one, other = (scenes[number] for number in clashes[0])
    if one.year is None or other.year is None:
        remedy = "If they show different years, give each its `year` under [[imagery]], and each label meets its own."
    else:
        remedy = "If they are dates of one year, make them one `series`."
    raise InputError(
        f"{path}: the scenes '{one.name}' and '{other.name}' both hold {pairs.size()[clashes[0]]:,} labels, with "
        f"different pixels, and nothing says which a label should meet. {remedy} {_MOSAIC}"
    )


def on_copied_chips(patches: Patches, labels: pd.DataFrame) -> np.ndarray:
    """Which labels are on a chip with the pixels and labels of an earlier one. Without a CRS, nothing else shows it."""
    unlocated = [number for number, scene in enumerate(patches.scenes) if scene.grid.crs is None]
    contents = {}
    for number, chip in labels[labels["scene"].isin(unlocated)].groupby("scene"):
        pixels = patches.digests[np.unique(chip["patch"])]
        contents[number] = digest(pixels, chip[["row", "col", "label"]].to_numpy(float))
    copies = pd.Series(contents, dtype=object).duplicated()
    return np.asarray(labels["scene"].isin(copies.index[copies]))


def _years_shown(scenes: Sequence[Scene], candidates: pd.DataFrame) -> np.ndarray:
    return np.asarray(np.array([scene.year for scene in scenes], float)[candidates["scene"]])


def _listed(years: Iterable[float]) -> str:
    return ", ".join(f"{year:.0f}" for year in np.unique(np.asarray(years)) if not np.isnan(year))
