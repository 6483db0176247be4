"""What a result keeps of single labels: a seeded subsample, histograms of width, and the suspect labels."""

from typing import Any

import numpy as np

from canopy_bench.core.digests import scramble
from canopy_bench.scoring.prediction_table import Chunk, PredictionTable
from canopy_evaluators.bins import Binning

SAMPLE_ROWS = 3000
LISTED_SUSPECTS = 100
_WIDTH_STEPS_A_DECADE = 40
_WIDTH_DECADES = 6
_HISTOGRAMS = ("slope", "border")


class FigureData:
    def __init__(self, table: PredictionTable) -> None:
        self._table = table
        self._narrowest = (table.greatest - table.least or 1.0) * 10.0 ** (1 - _WIDTH_DECADES)
        self._seen = 0
        self._samples: list[np.ndarray] = []
        self._histograms: dict[str, np.ndarray] = {}
        self.suspects: list[dict[str, Any]] = []

    def add(self, chunk: Chunk, bins: list[tuple[Binning, np.ndarray]]) -> None:
        rows = chunk.rows
        draw = scramble(np.arange(self._seen, self._seen + len(rows.label)))
        self._seen += len(rows.label)
        chosen = draw % np.uint64(self._table.count) < SAMPLE_ROWS
        self._samples.append(np.vstack([rows.label[chosen], rows.quantiles[:, chosen]]))
        low, high = rows.at(0.1), rows.at(0.9)
        if low is not None and high is not None:
            self._add_widths(high - low, [pair for pair in bins if pair[0].name in _HISTOGRAMS])
        if high is not None and (suspect := rows.suspect(self._table.scheme.suspect)) is not None:
            self._add_suspects(chunk, np.flatnonzero(suspect), high)

    def arrays(self) -> dict[str, np.ndarray]:
        sample = np.hstack(self._samples).astype(np.float32)
        edges = self._narrowest * np.logspace(0, _WIDTH_DECADES, _WIDTH_DECADES * _WIDTH_STEPS_A_DECADE + 1)
        return {"sample_label": sample[0], "sample_quantiles": sample[1:], "width_edges": edges, **self._histograms}

    def _add_widths(self, width: np.ndarray, bins: list[tuple[Binning, np.ndarray]]) -> None:
        steps = _WIDTH_DECADES * _WIDTH_STEPS_A_DECADE
        for binning, index in bins:
            decades = np.log10(np.maximum(width / self._narrowest, 1))
            step = np.minimum(decades * _WIDTH_STEPS_A_DECADE, steps - 1).astype(np.intp)
            counts = np.bincount(index * steps + step, minlength=len(binning.titles) * steps)
            key = f"width_by_{binning.name}"
            self._histograms[key] = self._histograms.get(key, 0) + counts.reshape(-1, steps)

    def _add_suspects(self, chunk: Chunk, found: np.ndarray, high: np.ndarray) -> None:
        """Keep those furthest above their 0.9 quantile."""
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
