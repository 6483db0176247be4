"""The rule for fills, codes and units, applied to the columns of a prediction table."""

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from canopy_bench.io.values import SD_SETTINGS, Encoding, Settings, Target, UnitComparison, ValueReader
from canopy_bench.scoring.columns import VARIANCE, PredictionColumns

_OF_PREDICTIONS = Settings("--prediction-")
_NEAR_THE_GROUND = 9


@dataclass(frozen=True)
class Encodings:
    labels: Encoding = field(default_factory=Encoding)
    predictions: Encoding = field(default_factory=Encoding)
    sd: Encoding = field(default_factory=Encoding)
    """Without a scale of its own, an SD takes that of the predictions."""

    @property
    def sd_scale(self) -> float | None:
        return self.sd.scale or self.predictions.scale


class PredictionReader:
    """One pass over a table's predictions. What is `judging` remembers them, and ends with `judge`."""

    def __init__(
        self, table: str, columns: PredictionColumns, target: Target, encodings: Encodings, judging: bool
    ) -> None:
        self._columns, self._encoding = columns, encodings.predictions
        self._sources = {name: f"{table}: column '{name}'" for name in columns.names}
        self._readers = {name: self._reader(name, target, encodings) for name in columns.names}
        # The ends show what the centre cannot: a code or a unit that only the bounds have.
        ends = () if self._encoding.valid_range and not columns.spread else (columns.names[0], columns.names[-1])
        self._judged = dict.fromkeys((columns.centre, *ends) if judging else ())
        self._units, self._encodings = UnitComparison(target), encodings
        bounds = [name for name in self._judged if name not in (columns.centre, columns.spread)]
        self._bounds = {name: UnitComparison(target) for name in bounds}
        variance, unscaled = Target("a variance", "", is_spread=True), Encoding(nodata=encodings.sd.nodata)
        self._variances = ValueReader(f"{table}: the variance", variance, unscaled, SD_SETTINGS)

    def quantiles(self, batch: pa.RecordBatch, labels: np.ndarray) -> np.ndarray:
        columns = self._columns
        centre = self._read(columns.centre, batch[columns.centre].to_numpy(zero_copy_only=False))
        numbers, gaps = {columns.centre: centre}, np.isnan(centre)
        for name in set(columns.names) - {columns.centre}:
            stored = batch[name].to_numpy(zero_copy_only=False)
            # Where there is no prediction, the other columns may hold anything.
            numbers[name] = self._read(name, np.where(gaps, np.nan, stored) if gaps.any() else stored)
        if self._judged and (0.5 in columns.levels or columns.spread):
            self._units.add(labels, centre, numbers[columns.spread] if columns.spread else None)
        for name, comparison in self._bounds.items():
            comparison.add(labels, numbers[name])
        return columns.quantiles(numbers)

    def judge(self) -> None:
        self._variances.judge()
        for name in self._judged:
            self._readers[name].judge()
        self._units.judge(self._sources[self._columns.centre], self._encoding, _OF_PREDICTIONS)
        for name, comparison in self._bounds.items():
            comparison.judge_bound(self._sources[name], self._encoding, _OF_PREDICTIONS)
        if self._columns.spread:
            self._units.judge_spread(
                self._sources[self._columns.spread], self._encodings.sd.scale, self._encoding.scale
            )

    def _reader(self, name: str, target: Target, encodings: Encodings) -> ValueReader:
        columns, encoding = self._columns, encodings.predictions
        if name == columns.spread:
            nodata = () if name == VARIANCE else encodings.sd.nodata
            encoding = Encoding(encodings.sd_scale, nodata, encodings.sd.valid_range)
            return ValueReader(self._sources[name], target.spread, encoding, SD_SETTINGS)
        if name != columns.centre:
            # An honest interval may reach past the valid range, above any tree and below the ground.
            encoding = replace(encoding, valid_range=None)
            target = replace(target, unit="", signed=target.signed or name == columns.names[0])
        return ValueReader(self._sources[name], target, encoding, _OF_PREDICTIONS)

    def _read(self, name: str, stored: np.ndarray) -> np.ndarray:
        reader = self._readers[name]
        if name == VARIANCE:
            stored = np.sqrt(self._variances.read(stored))
        if name in self._judged and name == self._columns.names[0] != self._columns.centre:
            # Wherever a model predicts bare ground, its lower bound may be one and the same negative number.
            reader.read(np.where(np.abs(stored) < _NEAR_THE_GROUND, 0, stored))
            return reader.decode(stored)
        return reader.read(stored) if name in self._judged else reader.decode(stored)
