"""The rule for fills, codes and units, applied to the columns of a prediction table."""

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from canopy_bench.core.errors import InputError
from canopy_bench.io.values import Encoding, Settings, Target, UnitComparison, ValueReader
from canopy_bench.scoring.columns import VARIANCE, PredictionColumns

_OF_LABELS, _OF_PREDICTIONS, _OF_SD = Settings("--"), Settings("--prediction-"), Settings("--sd-")
_TIMID = 6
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


def label_reader(table: str, column: str, target: Target, encodings: Encodings) -> ValueReader:
    return ValueReader(f"{table}: column '{column}'", target, encodings.labels, _OF_LABELS)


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
        self._units, self._encodings = UnitComparison(), encodings
        self._squares = np.zeros(3)  # of the spreads, the errors and the labels
        self._variances = ValueReader(
            f"{table}: the variance", Target("a variance", ""), Encoding(nodata=encodings.sd.nodata), _OF_SD
        )

    def quantiles(self, batch: pa.RecordBatch, labels: np.ndarray) -> np.ndarray:
        columns = self._columns
        centre = self._read(columns.centre, batch[columns.centre].to_numpy(zero_copy_only=False))
        numbers, gaps = {columns.centre: centre}, np.isnan(centre)
        for name in set(columns.names) - {columns.centre}:
            stored = batch[name].to_numpy(zero_copy_only=False)
            # Where there is no prediction, the other columns may hold anything.
            numbers[name] = self._read(name, np.where(gaps, np.nan, stored) if gaps.any() else stored)
        if self._judged and 0.5 in columns.levels:
            self._units.add(labels, centre)
        if self._judged and columns.spread:
            sizes = np.stack([numbers[columns.spread], centre - labels, labels])
            self._squares += np.square(sizes).sum(axis=1, where=~np.isnan(sizes).any(axis=0))
        return columns.quantiles(numbers)

    def judge(self) -> None:
        self._variances.judge()
        for name in self._judged:
            self._readers[name].judge()
        self._units.judge(self._sources[self._columns.centre], self._encoding, _OF_PREDICTIONS)
        if self._columns.spread and self._encodings.sd.scale != 1:
            self._judge_spread(self._sources[self._columns.spread])

    def _judge_spread(self, source: str) -> None:
        """A timid model's spread is a few times its error. One that also exceeds the labels is in another unit."""
        spread, error, label = np.sqrt(self._squares)
        if error > 0 and spread > max(_TIMID * error, label):
            scale = (self._encodings.sd_scale or 1) / 10 ** round(np.log10(spread / error))
            raise InputError(
                f"{source} is {spread / error:,.0f} times the size of the errors, so it seems to be in another unit. "
                f"If so, give {_OF_SD.spell('scale', scale)}. If it is a variance, give --column NAME=variance. "
                f"If it is right, give {_OF_SD.spell('scale', 1)}."
            )

    def _reader(self, name: str, target: Target, encodings: Encodings) -> ValueReader:
        columns, encoding = self._columns, encodings.predictions
        if name == columns.spread:
            spread = Target(f"a spread of {target.name}", target.unit)
            # A scale of 1 leaves the unit to `_judge_spread`: 30 is a usual height, but no usual SD.
            nodata = () if name == VARIANCE else encodings.sd.nodata
            encoding = Encoding(encodings.sd_scale or 1, nodata, encodings.sd.valid_range)
            return ValueReader(self._sources[name], spread, encoding, _OF_SD)
        if name != columns.centre:
            # An honest interval may reach past the valid range, and its lower end below the ground.
            encoding = replace(encoding, valid_range=None)
            target = replace(target, unit="", signed=True) if name == columns.names[0] else target
        return ValueReader(self._sources[name], target, encoding, _OF_PREDICTIONS)

    def _read(self, name: str, stored: np.ndarray) -> np.ndarray:
        reader = self._readers[name]
        if name == VARIANCE:
            stored = self._variances.read(stored)
            self._refuse_negative(name, stored[stored < 0])
            stored = np.sqrt(stored)
        if name in self._judged and name == self._columns.names[0] != self._columns.centre:
            # Wherever a model predicts bare ground, its lower bound may be one and the same negative number.
            reader.read(np.where(np.abs(stored) < _NEAR_THE_GROUND, 0, stored))
            return reader.decode(stored)
        values = reader.read(stored) if name in self._judged else reader.decode(stored)
        if name == self._columns.spread:
            self._refuse_negative(name, stored[values < 0])
        return values

    def _refuse_negative(self, name: str, negative: np.ndarray) -> None:
        if len(negative):
            raise InputError(
                f"{self._sources[name]} holds {negative.min():g}, and a spread is never negative. If that means "
                f"'no value', give {_OF_SD.spell('nodata', negative.min())}. If it is a logarithm, convert it."
            )
