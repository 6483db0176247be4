"""Choosing the one scene that a label meets, where several hold it. Candidates are indexed by label."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Scene
from canopy_bench.io.labels.extraction import YEAR

CHECKSUMS = ["Leading input", "Other inputs"]
_MOSAIC = (
    "If they are parts of one mosaic, write mosaic = true at the top of the file, and the first with data is taken."
)
_LABEL_YEARS = "Give the labels a column of years or dates, or say `year` under [labels]."


class Years:
    """`suit` every part, then `conclude`."""

    def __init__(self, of_scenes: Sequence[int | None], mosaic: bool, path: Path) -> None:
        self._of_scenes, self._mosaic, self._path = np.array(of_scenes, float), mosaic, path
        self._labelled, self._shown, self._doubtful = set[float](), set[float](), set[float]()
        self._unsure = self._suited = 0

    def suit(self, candidates: pd.DataFrame) -> np.ndarray:
        """Which remain. A scene or a label that gives no year suits any."""
        years, shown = candidates[YEAR].to_numpy(), self._of_scenes[candidates["scene"].to_numpy()]
        suits = (shown == years) | np.isnan(shown) | np.isnan(years)
        self._suited += int(suits.sum())
        if not self._suited:
            self._labelled.update(np.unique(years))
            self._shown.update(np.unique(shown))
        undated = pd.Series(shown, candidates.index)[np.isnan(years) & ~np.isnan(shown)]
        if not self._mosaic and undated.index.has_duplicates:
            by_label = undated.groupby(level=0)
            unsure = undated[by_label.transform("max") > by_label.transform("min")]
            self._unsure += unsure.index.nunique()
            self._doubtful.update(unsure.unique())
        return np.asarray(suits)

    def conclude(self) -> None:
        if self._unsure:
            raise InputError(
                f"{self._path}: {self._unsure:,} labels have no year, and lie in scenes of {_listed(self._doubtful)}. "
                f"{_LABEL_YEARS} {_MOSAIC}"
            )
        if not self._suited:
            raise InputError(
                f"No label of {self._path} has imagery of its year: the labels are of {_listed(self._labelled)}, and "
                f"the scenes that hold them of {_listed(self._shown)}. Give imagery of those years, or remove `year` "
                "from [imagery]."
            )


class Disagreements:
    """Between scenes about the pixels of the labels that they share. `add` every part, then `refuse`."""

    def __init__(self) -> None:
        self._shared, self._leading, self._others = (Counter[tuple[int, int]]() for _ in range(3))

    def add(self, candidates: pd.DataFrame) -> None:
        """With their `CHECKSUMS`, first scenes first."""
        later = candidates.index.duplicated()
        first = pd.Series(np.arange(len(candidates)), candidates.index).groupby(level=0).transform("first").to_numpy()
        checksums, scene = candidates[CHECKSUMS].to_numpy(), candidates["scene"].to_numpy()
        differs = ~np.isclose(checksums[later], checksums[first[later]], rtol=1e-6, atol=0)
        pairs = pd.DataFrame(differs, columns=["leading", "others"]).groupby([scene[first[later]], scene[later]])
        self._shared.update(pairs.size().to_dict())
        self._leading.update(pairs["leading"].sum().to_dict())
        self._others.update(pairs["others"].sum().to_dict())

    def refuse(self, scenes: Sequence[Scene], path: Path) -> None:
        """Inputs after the first may have been resampled, so that at a tile's edge a few pixels differ anyway."""
        clashes = [
            pair for pair, count in self._shared.items() if self._leading[pair] or self._others[pair] > count / 2
        ]
        if not clashes:
            return
        one, other = (scenes[number] for number in min(clashes))
        remedy = "If they are dates of one year, make them one `series`."
        if one.year is None or other.year is None:
            remedy = (
                "If they show different years, give each its `year` under [[imagery]], and each label meets its own."
            )
        raise InputError(
            f"{path}: the scenes '{one.name}' and '{other.name}' both hold {self._shared[min(clashes)]:,} labels, with "
            f"different pixels, and nothing says which a label should meet. {remedy} {_MOSAIC}"
        )


def _listed(years: Iterable[float]) -> str:
    return ", ".join(f"{year:.0f}" for year in sorted(years))
