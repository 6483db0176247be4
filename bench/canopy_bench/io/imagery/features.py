"""A table's predictors, and the bands that a model gets for each. No label goes into them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from canopy_bench.io.tables.numbers import MISSING, blanked, is_text
from canopy_bench.io.values.fills import HUGE, is_fill

MOST_CATEGORIES, LEAST_ROWS = 64, 3
_SHARES = np.linspace(0, 1, 17)


@dataclass(frozen=True)
class Feature:
    """A column of numbers has `quantiles`, and one of text has `categories`."""

    name: str
    quantiles: tuple[float, ...] = ()
    """At even steps, from the least value to the greatest."""
    has_gaps: bool = False
    categories: tuple[str, ...] = ()

    @classmethod
    def of(cls, name: str, cells: pa.Array) -> Self:
        if is_text(cells):
            counts = pc.value_counts(_texts(cells).drop_null()).flatten()
            ranked = pa.table(counts, ["text", "rows"]).sort_by([("rows", "descending"), ("text", "ascending")])
            common = [each["text"] for each in ranked[:MOST_CATEGORIES].to_pylist() if each["rows"] >= LEAST_ROWS]
            return cls(name, has_gaps=_texts(cells).null_count > 0, categories=tuple(sorted(common)))
        values = _floats(cells)
        measured = values[~np.isnan(values) & ~is_fill(values)]
        if not len(measured):
            return cls(name)
        values = cls(name, (measured.min(), measured.max())).numbers(cells)
        known = values[~np.isnan(values)]
        quantiles = np.quantile(known, _SHARES, method="nearest")
        return cls(name, tuple(float(str(value)) for value in quantiles), len(known) < len(values))

    @property
    def bands(self) -> list[str]:
        if self.categories:
            return [f"{self.name} is {category}" for category in self.categories]
        return [self.name, f"{self.name} is missing"] if self.has_gaps else [self.name]

    def numbers(self, cells: pa.Array) -> np.ndarray:
        """Gives NaN for a fill, unless it lies between other values, as -999 does in decibels x 100."""
        values = _floats(cells)
        is_beyond = (values < self.quantiles[0]) | (values > self.quantiles[-1])
        return np.where(is_beyond & is_fill(values), np.float32(np.nan), values)

    def encoded(self, cells: pa.Array) -> np.ndarray:
        """Gives (bands, rows). A missing or unknown category is 0 in every band."""
        if self.categories:
            return np.asarray(self._places(cells) == np.arange(len(self.categories))[:, None], np.float32)
        scaled = self._scaled(self.numbers(cells))
        return np.array([scaled, np.isnan(scaled)] if self.has_gaps else [scaled], np.float32)

    def is_new(self, cells: pa.Array) -> np.ndarray:
        """Marks an unknown category, and a gap in a predictor that had none."""
        if not self.categories:
            return np.isnan(self.numbers(cells)) & (not self.has_gaps)
        is_known_gap = np.asarray(_texts(cells).is_null()) & self.has_gaps
        return np.asarray((self._places(cells) < 0) & ~is_known_gap)

    def is_rare(self, cells: pa.Array) -> np.ndarray:
        """Marks what is new, and numbers beyond the middle seven eighths of training's."""
        if self.categories:
            return self.is_new(cells)
        values = self.numbers(cells)
        return np.asarray(self.is_new(cells) | (values < self.quantiles[1]) | (values > self.quantiles[-2]))

    def _places(self, cells: pa.Array) -> np.ndarray:
        return np.asarray(pc.index_in(_texts(cells), pa.array(self.categories)).fill_null(-1))

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        """Gives about -1.5 to 1.5. The rank undoes skew, and the logarithmic tails keep outliers apart but near."""
        knots, knot_of = np.unique(self.quantiles, return_inverse=True)
        ranks = np.bincount(knot_of, _SHARES) / np.bincount(knot_of)
        least, low, median, high, greatest = (self.quantiles[place] for place in (0, 1, 8, -2, -1))
        sd = (high - low) / 3 or (greatest - least) / 2 or 1
        scaled = np.sqrt(3) * (np.interp(values, knots, ranks) - 0.5) + np.arcsinh((values - median) / sd) / 2
        return np.asarray(scaled)


def bands_of(features: Sequence[Feature], columns: Mapping[str, pa.Array]) -> np.ndarray:
    """Gives float32 (bands, rows)."""
    return np.concatenate([feature.encoded(columns[feature.name]) for feature in features])


def are_new(features: Sequence[Feature], columns: Mapping[str, pa.Array]) -> np.ndarray:
    """Marks the rows in which any predictor `is_new`."""
    return np.asarray(np.any([feature.is_new(columns[feature.name]) for feature in features], axis=0))


def _floats(cells: pa.Array) -> np.ndarray:
    values = cells.to_numpy(zero_copy_only=False)
    return np.where(np.abs(values) < HUGE, values, np.nan).astype(np.float32)


def _texts(cells: pa.Array) -> pa.Array:
    """Spellings that differ in letter case, spaces, a last full stop or Unicode's form are one category."""
    coded = pc.dictionary_encode(pa.chunked_array(cells.cast(pa.string())).combine_chunks())
    plain = [" ".join(normalize("NFKC", text).casefold().split()).rstrip(".") for text in coded.dictionary.to_pylist()]
    return blanked(pa.array(plain, pa.string()), MISSING).take(coded.indices)
