"""Applies the rules for fills, codes and units to the columns of a prediction table."""

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from canopy_bench.io.values import Encoding, Settings, Tags, Target, ValueReader
from canopy_bench.io.values.predictions import SD_SETTINGS, PredictionRules
from canopy_bench.scoring.user_tables.columns import VARIANCE, PredictionColumns
from canopy_evaluators.levels import is_true_column
from canopy_evaluators.statistics import LABEL_SD, SIMULATED_TRUTHS, SPREAD_COLUMNS

_COMPARED_ROWS = 2**14


@dataclass(frozen=True)
class Encodings:
    labels: Encoding = field(default_factory=Encoding)
    predictions: Encoding = field(default_factory=Encoding)
    sd: Encoding = field(default_factory=Encoding)

    def scale_of(self, column: str) -> float:
        """Gives the scale of an optional column, which is stored like the SD, the predictions or the labels."""
        if column in SPREAD_COLUMNS:
            return self.sd.scale or self.predictions.scale or 1
        if is_true_column(column):
            return self.predictions.scale or 1
        if column in (LABEL_SD, *SIMULATED_TRUTHS):
            return self.labels.scale or 1
        return 1


class PredictionReader:
    """It makes one pass over a table's predictions. If it is `judging`, the caller ends with `judge`."""

    def __init__(
        self, table: str, columns: PredictionColumns, target: Target, encodings: Encodings, judging: bool
    ) -> None:
        self._columns = columns
        self._rules = PredictionRules(target, encodings.predictions, encodings.sd, Settings("--prediction-"))
        self._sources = {name: f"{table}: column '{name}'" for name in (columns.centre, *columns.names)}
        self._readers = {
            name: self._rules.reader(source, Tags(), is_sd=name == columns.spread, is_centre=name == columns.centre)
            for name, source in self._sources.items()
        }
        variance = replace(target, role="spread")
        self._variances = ValueReader(table, variance, Encoding(nodata=encodings.sd.nodata), SD_SETTINGS, Tags())
        # The ends show what the centre cannot: a code or a unit that only the bounds have.
        self._judged = list(dict.fromkeys((columns.centre, columns.names[0], columns.names[-1]))) if judging else []
        self._sample, self._stride = np.empty((1 + len(self._judged), 0)), 1

    def quantiles(self, batch: pa.RecordBatch, labels: np.ndarray) -> np.ndarray:
        numbers: dict[str, np.ndarray] = {}
        is_gap = np.zeros(0, bool)
        for name, reader in self._readers.items():
            stored = batch[name].to_numpy(zero_copy_only=False)
            if is_gap.any():  # Where there is no prediction, the other columns may hold anything.
                stored = np.where(is_gap, np.nan, stored)
            stored = np.sqrt(self._variances.read(stored)) if name == VARIANCE else stored
            numbers[name] = reader.read(stored, remember=name in self._judged)
            if name == self._columns.centre:
                is_gap = np.isnan(numbers[name])
        rows = [column[:: self._stride] for column in (labels, *(numbers[name] for name in self._judged))]
        self._sample = np.hstack([self._sample, rows])
        while self._sample.shape[1] > _COMPARED_ROWS:
            self._sample, self._stride = self._sample[:, ::2], 2 * self._stride
        return self._columns.quantiles(numbers)

    def judge(self) -> None:
        for reader in (self._variances, *self._readers.values()):
            reader.judge()
        labels, centres = self._sample[:2]
        for name, values in zip(self._judged, self._sample[1:], strict=True):
            if name == self._columns.spread:
                self._rules.judge_sd(self._sources[name], labels, centres, values, 1)
            else:
                is_centre = name == self._columns.centre and (0.5 in self._columns.levels or bool(self._columns.spread))
                self._rules.judge(self._sources[name], labels, values, 1, is_centre)
