"""What figures need beyond metrics: a seeded subsample, histograms, residuals by block, and the suspect labels."""

from typing import Any

import numpy as np

from canopy_bench.core.digests import splitmix64
from canopy_bench.scoring.blocks import MAPPED_BLOCKS
from canopy_bench.scoring.prediction_table import Chunk, PredictionTable
from canopy_evaluators.bins import Binning
from canopy_evaluators.levels import nearest_interval

SAMPLE_ROWS = 3000
LISTED_SUSPECTS = 100
_STEPS_A_DECADE = 40
_DECADES = 6
_STEPS = _DECADES * _STEPS_A_DECADE
_HISTOGRAMS = ("slope", "border")
_SHARES_REMOVED = np.arange(100) / 100


class FigureData:
    def __init__(self, table: PredictionTable) -> None:
        self._table = table
        self._narrowest = (table.greatest - table.least or 1.0) * 10.0 ** (1 - _DECADES)
        self._count = 0
        self._samples: list[np.ndarray] = []
        self._histograms: dict[str, np.ndarray] = {}
        # Each holds the number of labels, and then the sum of their errors.
        self._by_width, self._by_error = np.zeros((2, _STEPS)), np.zeros((2, _STEPS))
        self._by_block = np.zeros((2, min(table.block_count, MAPPED_BLOCKS)))
        self.suspects: list[dict[str, Any]] = []

    def add(self, chunk: Chunk, bins: list[tuple[Binning, np.ndarray]]) -> None:
        rows = chunk.rows
        draw = splitmix64(np.arange(self._count, self._count + len(rows.label)))
        self._count += len(rows.label)
        chosen = draw % np.uint64(self._table.count) < SAMPLE_ROWS
        self._samples.append(np.vstack([rows.label[chosen], rows.quantiles[:, chosen]]))
        low, median, high = rows.at(0.1), rows.at(0.5), rows.at(0.9)
        if low is not None and high is not None:
            self._add_widths(high - low, [(binning, index) for binning, index in bins if binning.name in _HISTOGRAMS])
        if median is not None:
            self._add_errors(chunk, median - rows.label)
        if high is not None and (suspect := rows.suspect(self._table.scheme.suspect)) is not None:
            self._add_suspects(chunk, np.flatnonzero(suspect), high)

    def arrays(self) -> dict[str, np.ndarray]:
        sample = np.hstack(self._samples).astype(np.float32)
        edges = self._narrowest * np.logspace(0, _DECADES, _STEPS + 1)
        arrays = {"sample_label": sample[0], "sample_quantiles": sample[1:], "width_edges": edges, **self._histograms}
        if self._by_width.any():
            curves = [_error_of_the_rest(*histogram) for histogram in (self._by_width, self._by_error)]
            arrays["sparsification"] = np.array([_SHARES_REMOVED, *curves])
        labels, errors = self._by_block
        if (places := self._table.block_places) is not None and len(held := np.flatnonzero(labels)):
            arrays["block_place"] = places[:, held]
            arrays["block_labels"], arrays["block_bias"] = labels[held], errors[held] / labels[held]
        return arrays

    def _step(self, size: np.ndarray) -> np.ndarray:
        decades = np.log10(np.maximum(size / self._narrowest, 1))
        return np.asarray(np.minimum(decades * _STEPS_A_DECADE, _STEPS - 1), np.intp)

    def _add_widths(self, width: np.ndarray, bins: list[tuple[Binning, np.ndarray]]) -> None:
        step = self._step(width)
        for binning, index in bins:
            counts = np.bincount(index * _STEPS + step, minlength=len(binning.titles) * _STEPS)
            key = f"width_by_{binning.name}"
            self._histograms[key] = self._histograms.get(key, 0) + counts.reshape(-1, _STEPS)

    def _add_errors(self, chunk: Chunk, error: np.ndarray) -> None:
        if interval := nearest_interval(chunk.rows.levels):
            size, width = np.abs(error), chunk.rows.quantiles[interval.upper] - chunk.rows.quantiles[interval.lower]
            _tally(self._by_width, self._step(width), size)
            _tally(self._by_error, self._step(size), size)
        if self._table.block_places is not None:
            mapped = chunk.block < MAPPED_BLOCKS
            _tally(self._by_block, chunk.block[mapped], error[mapped])

    def _add_suspects(self, chunk: Chunk, found: np.ndarray, high: np.ndarray) -> None:
        """Keeps those furthest above their 0.9 quantile."""
        rows = chunk.rows
        for row in found[np.argsort((high - rows.label)[found], kind="stable")[:LISTED_SUSPECTS]]:
            place = {name: rows.columns[name][row] for name in ("lon", "lat") if name in rows.columns}
            self.suspects.append(
                {
                    "label_id": str(chunk.carried["label_id"][row].as_py()),
                    "label": float(rows.label[row]),
                    "quantile_0.9": float(high[row]),
                    **{name: float(value) for name, value in place.items() if np.isfinite(value)},
                }
            )
        self.suspects.sort(key=lambda suspect: suspect["quantile_0.9"] - suspect["label"])
        del self.suspects[LISTED_SUSPECTS:]


def _tally(histogram: np.ndarray, index: np.ndarray, errors: np.ndarray) -> None:
    size = histogram.shape[1]
    histogram += [np.bincount(index, minlength=size), np.bincount(index, errors, size)]


def _error_of_the_rest(labels: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Gives the mean error left as the last steps of a histogram are removed."""
    kept = (1 - _SHARES_REMOVED) * labels.sum()
    return np.asarray(np.interp(kept, np.cumsum([0, *labels]), np.cumsum([0, *errors])) / kept)
