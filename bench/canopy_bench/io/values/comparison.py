"""Predictions beside their labels. A poor model is off by a share, and a unit by a factor."""

import math

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.io.values.encoding import SD_SETTINGS, Encoding, Settings
from canopy_bench.io.values.target import Target
from canopy_bench.io.values.units import FOOT

ENOUGH_LABELS = 30
TIMID = 6  # times the error
_FEET_A_METRE = (3.1, 3.85)  # A model that is three times too high or low is only poor.


class UnitComparison:
    """`add` each batch, then judge. `declared` is the scale that a file states for itself."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self.count = 0
        self._sums = np.zeros(3)
        self._products = np.zeros((2, 2))

    def add(self, labels: np.ndarray, predictions: np.ndarray, spreads: np.ndarray | None = None) -> None:
        rows = np.stack([labels, predictions, np.zeros(len(labels)) if spreads is None else spreads], dtype=np.float64)
        if not np.isfinite(rows).all():
            rows = rows[:, np.isfinite(rows).all(axis=0)]
        self.count += rows.shape[1]
        self._sums += rows.sum(axis=1)
        self._products += np.einsum("in,jn->ij", rows[:2], rows[:2])

    @property
    def label_size(self) -> float:
        """A root mean square, like `error`."""
        return math.sqrt(self._products[0, 0] / max(self.count, 1))

    @property
    def error(self) -> float:
        squares = self._products[0, 0] - 2 * self._products[0, 1] + self._products[1, 1]
        return math.sqrt(max(squares, 0) / max(self.count, 1))

    @property
    def spread(self) -> float:
        return float(self._sums[2] / max(self.count, 1))

    @property
    def widest_spread(self) -> float:
        """A timid model's is a few times its error, or about the labels' own."""
        labels = self.label_size
        if self.count >= ENOUGH_LABELS:
            labels = 1.5 * math.sqrt(max(labels**2 - (self._sums[0] / self.count) ** 2, 0))
        return max(TIMID * self.error, labels)

    def judge(self, source: str, encoding: Encoding, settings: Settings, declared: float = 1) -> None:
        """`source` holds the predictions, and `encoding` is theirs."""
        if encoding.scale == declared or (factor := self.factor()) is None:
            return
        if factor == 1 / FOOT and encoding.scale:
            return  # The user has named their unit.
        labels, predictions, _ = self._sums / self.count
        scale = encoding.scale or declared
        remedy = f"If the labels are right, give {settings.spell('scale', scale / factor)}."
        of_labels = Settings(task_file=True).spell("scale", factor)
        if factor == FOOT:
            remedy = f"If the labels are in feet, give {of_labels}."
        elif factor < 1:
            remedy += f" If it is the labels that lack a scale, give {of_labels}."
        raise InputError(
            f"{source} averages {predictions:.4g} where the labels average {labels:.4g}, so the two seem to be in "
            f"different units. {remedy} If both are right as stored, give {settings.spell('scale', declared)}."
        )

    def judge_bound(self, source: str, encoding: Encoding, settings: Settings, declared: float = 1) -> None:
        """For an outer quantile. An honest one may be far from any tree, but is not a multiple of each label."""
        if encoding.scale != declared and (factor := self.factor(least_correlation=0.5) or 1) >= 10:
            raise InputError(
                f"{source} is about {factor:g} times the labels, unlike the median, so it seems to be in another "
                f"unit. Convert it. If all are right as stored, give {settings.spell('scale', declared)}."
            )

    def judge_spread(self, source: str, given: float | None, inherited: float | None, declared: float = 1) -> None:
        """Without a scale `given` for them, the spreads took the one `inherited` from the predictions."""
        spread, error = self.spread, self.error
        if given == declared or spread == 0 or error == 0:
            return
        scale, spell = given or inherited or declared, SD_SETTINGS.spell
        found = f"{source} has a spread of about {spread:.4g} where the error is {error:.4g}"
        if spread > self.widest_spread:
            # Models are more often too sure than too timid.
            factor = 10 ** math.ceil(math.log10(spread / error / 2))
            raise InputError(
                f"{found}, so it seems to be in another unit. If {spread / factor:.3g} is meant, give "
                f"{spell('scale', scale / factor)}. If not, give the scale of its unit, or a variance's root. "
                f"If it is right as stored, give {spell('scale', declared)}."
            )
        if inherited and not given and scale <= declared / 10 and spread < min(0.2, 3 * scale / declared) * error:
            raise InputError(
                f"{found}, after taking the scale of the predictions. If it needs none, give "
                f"{spell('scale', declared)}. If it is in their unit, give {spell('scale', scale)}."
            )

    def factor(self, least_correlation: float = 0) -> float | None:
        """From the labels' unit to the predictions', if they differ."""
        if self.count < 3:
            return None
        squares, means = np.diag(self._products) / self.count, self._sums[:2] / self.count
        variances = squares - means**2
        if (variances <= 1e-9 * squares).any():  # a constant has no unit to show
            return None
        correlation = (self._products[0, 1] / self.count - means.prod()) / math.sqrt(variances.prod())
        if least_correlation and correlation < least_correlation:
            return None
        size, spread = math.sqrt(squares[1] / squares[0]), math.sqrt(variances[1] / variances[0])
        follows = correlation > max(0.2, min(0.9, 3 / math.sqrt(self.count)))
        # A weak model of a signed target rightly stays near 0; a unit shrinks a good one as well.
        shrunk = size < 1 / 6 and spread < correlation / 4 and follows
        if shrunk or (size > 5 and spread > 2 and (follows or self.count >= ENOUGH_LABELS)):
            return float(10.0 ** round(math.log10(size)))
        if not (self._target.is_height and follows and correlation > 0.5):
            return None
        if not self._target.signed and (means > 0).all():
            size = means[1] / means[0]  # which smoothing leaves as it is
        factor = 1 / FOOT if size > 1 else FOOT
        fewest, most = _FEET_A_METRE
        return factor if fewest < max(size, 1 / size) < most and 0.5 < spread / factor < 1.5 else None
