"""From the numbers that one column or band stores to values that can be trusted."""

import math
from collections import Counter

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.io.values.census import Census, Counts
from canopy_bench.io.values.codes import COMMON_HEIGHT, MOST_CODES, find_codes
from canopy_bench.io.values.encoding import Encoding, Settings, listed
from canopy_bench.io.values.target import Target
from canopy_bench.io.values.units import (
    BEYOND_ANY_RETURN,
    SMALLER_UNITS,
    TALLEST_TREE,
    are_too_large,
    possible_units,
    unit_named,
)


class ValueReader:
    """`read` every batch, then `judge`. `source` starts each message, and so names the file.

    `scale` and `offset` are those that the file declares. `unit` is what it calls the unit or the column.
    """

    def __init__(
        self,
        source: str,
        target: Target,
        encoding: Encoding,
        settings: Settings,
        scale: float = 1.0,
        offset: float = 0.0,
        unit: str = "",
    ) -> None:
        self._source, self._encoding, self._settings = source, encoding, settings
        self.target = target
        self.scale, self.offset = encoding.scale or scale, offset
        self._unit, self._census = unit, Census()
        self.dropped: Counter[str] = Counter()

    def decode(self, stored: np.ndarray) -> np.ndarray:
        """Scaled, with NaN for what is no value. Nothing is counted or remembered, and `stored` is not changed."""
        values = self._scaled(stored)
        for unusable in self._unusable(stored).values():
            values = np.where(unusable, np.nan, values) if unusable.any() else values
        return self._checked(values, stored)

    def read(self, stored: np.ndarray) -> np.ndarray:
        """`decode`, counting in `dropped` and remembering for `judge`."""
        values, reasons = self._scaled(stored), self._unusable(stored)
        unknown = reasons["fill_value"] | np.isnan(stored)
        self._census.add(stored[~unknown] if unknown.any() else stored.ravel())
        for reason, unusable in reasons.items():
            if count := int(np.count_nonzero(unusable)):
                self.dropped[reason] += count
                values = np.where(unusable, np.nan, values)
        return self._checked(values, stored)

    def _checked(self, values: np.ndarray, stored: np.ndarray) -> np.ndarray:
        if self.target.is_spread and len(negative := stored[values < 0]):
            raise InputError(
                f"{self._source} has a negative spread, {negative.min():g}. If that means 'no value', give "
                f"{self._settings.spell('nodata', negative.min())}. If it is a logarithm, convert it."
            )
        return values

    def _unusable(self, stored: np.ndarray) -> dict[str, np.ndarray]:
        """By reason, of which a value has at most one."""
        fill = self._encoding.is_nodata(stored)
        if not self._encoding.valid_range:
            return {"fill_value": fill}
        return {"fill_value": fill, "out_of_range": ~fill & self._is_outside(self._scaled(stored))}

    def judge(self) -> None:
        """Raises if what was read cannot be the target."""
        stored = self._census.counts()
        if not len(stored):
            return
        self._refuse_named_unit()
        is_height = self.target.is_height and self._is_in_metres(stored)
        stored = stored.where(~self._is_outside(self._scaled(stored.values)))
        if not len(stored) or any(map(math.isnan, self._encoding.nodata)):
            return
        values = self._scaled(stored.values)
        suspect = find_codes(stored, values, is_height, self.target.signed)
        if is_height:
            suspect |= np.abs(values) >= BEYOND_ANY_RETURN
        is_low = values < np.median(values[~suspect] if not suspect.all() else 0)
        suspect &= np.where(is_low, math.isinf(self._encoding.lowest), math.isinf(self._encoding.highest))
        if suspect.any():
            raise self._not_the_target(stored, suspect)

    def _scaled(self, stored: np.ndarray) -> np.ndarray:
        if self.scale == 1 and self.offset == 0 and stored.dtype.kind == "f":
            return stored
        with np.errstate(over="ignore"):
            return np.asarray(stored * float(self.scale) + float(self.offset))

    def _is_outside(self, values: np.ndarray) -> np.ndarray:
        # With room for rounding, as 35 x 0.01 is above 0.35.
        lowest, highest = self._encoding.lowest, self._encoding.highest
        return np.asarray((values < lowest - 1e-7 * abs(lowest)) | (values > highest + 1e-7 * abs(highest)))

    def _refuse_named_unit(self) -> None:
        unit, spell = unit_named(self._unit), self._settings.spell
        if unit and self.target.is_height and not self._encoding.scale and self.scale != SMALLER_UNITS[unit]:
            raise InputError(
                f"{self._source} may be in {unit}, going by '{self._unit}'. If so, give "
                f"{spell('scale', self.scale * SMALLER_UNITS[unit])}. If in metres, give {spell('scale', self.scale)}."
            )

    def _is_in_metres(self, stored: Counts) -> bool:
        """Raises for heights in a smaller unit. A valid range does not hide them, as it would leave only the lowest."""
        values = self._scaled(stored.values)
        measured = ~find_codes(stored, values, True, self.target.signed) & (values != 0)
        if self._is_outside(values).sum() <= MOST_CODES:
            measured &= ~self._is_outside(values)
        if not measured.any():
            return True
        order = np.argsort(np.abs(values[measured]))
        sizes = Counts(np.abs(values[measured]), stored.counts[measured]).where(order)
        if self.target.is_spread:
            return not are_too_large(sizes)
        if not are_too_large(sizes):
            self._refuse_needless_scale(sizes)
            return True
        is_confirmed = self._encoding.scale == 1 or TALLEST_TREE < sizes.values[-1] <= self._encoding.highest < math.inf
        if is_confirmed or not (units := possible_units(sizes)):
            return False
        spell = self._settings.spell
        remedies = (f"If they are {unit}, give {spell('scale', self.scale * SMALLER_UNITS[unit])}." for unit in units)
        raise InputError(
            f"{self._source} has values around {sizes.quantile(0.5):.5g}, up to {sizes.values[-1]:.5g}, which cannot "
            f"be {self.target}. {' '.join(remedies)} If other files are in metres, convert this one instead. If they "
            f"are not heights, name the target's unit, or take them as stored with {spell('scale', 1)}."
        )

    def _refuse_needless_scale(self, sizes: Counts) -> None:
        """As when one scale is given for files in centimetres and in metres."""
        scale = self._encoding.scale
        if scale and scale <= 0.01 and sizes.values[-1] / scale <= TALLEST_TREE and not self._encoding.valid_range:
            raise InputError(
                f"{self._source} reaches only {sizes.values[-1]:.3g} m with {self._settings.spell('scale', scale)}, so "
                "it seems to be in metres already. Leave the scale out, and convert any file that needs it. If all is "
                f"so low here, confirm it with {self._settings.spell('valid_range', -COMMON_HEIGHT, TALLEST_TREE)}."
            )

    def _not_the_target(self, stored: Counts, suspect: np.ndarray) -> InputError:
        codes, rest = stored.where(suspect), self._scaled(stored.values[~suspect])
        spell, values = self._settings.spell, self._scaled(stored.values)
        others = f" The rest run from {rest[0]:.5g} to {rest[-1]:.5g}." if len(rest) else ""
        if len(codes) <= MOST_CODES:
            shown = listed(tuple(codes.values), ", ")
            declared = spell("nodata", *self._encoding.nodata, *codes.values)
        else:
            shown = f"{codes.values[0]:.6g} to {codes.values[-1]:.6g}"
            declared = spell("valid_range", math.floor(min(rest, default=0)), math.ceil(max(rest, default=100)))
        return InputError(
            f"{self._source} holds {shown} ({codes.total:,} of {stored.total:,} values), which cannot be "
            f"{self.target}.{others} If that means 'no value', give {declared}. If it was measured, give "
            f"{spell('valid_range', math.floor(values[0]), math.floor(values[-1]) + 1)}."
        )
