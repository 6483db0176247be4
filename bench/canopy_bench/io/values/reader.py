"""From the numbers that one column or band stores to trusted values. docs/labels.md lists the questions."""

import math
import re
from collections import Counter

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.io.values.encoding import Encoding, Settings, Tags, listed
from canopy_bench.io.values.fills import CODES, FILLS, is_among, is_fill, stands_out
from canopy_bench.io.values.histogram import Histogram
from canopy_bench.io.values.target import TALLEST_TREE, UNITS, Target, metres_in

TALL = 50  # metres. Few forests are so tall, and most reach 50 feet.
TALL_MEDIAN = 30
ONE_PLOT, FEW_ROWS = 1000, 100  # So small a raster or table may well be of one bare or tall stand.
BEYOND_ANY_RETURN, BEYOND_ANY_TOWER = 250, 1000  # GEDI's outliers, from clouds and cliffs, end at 213 m.


class ValueReader:
    """A caller gives every batch to `read`, then calls `judge`. `source` names the file in each message."""

    def __init__(self, source: str, target: Target, encoding: Encoding, settings: Settings, tags: Tags) -> None:
        self._source, self._encoding, self._spell, self._tags = source, encoding, settings.spell, tags
        self.target, self._histogram, self.dropped = target, Histogram(exact=(*CODES, *FILLS)), Counter[str]()
        self._is_height = target.is_height and target.role in ("label", "prediction")  # A bound may pass any tree.
        # Some files give the unit of the stored numbers, beside the scale that converts it.
        is_converted = encoding.scale or not target.is_height or math.isclose(tags.unit or 1, tags.scale, rel_tol=1e-4)
        unit = 1 if is_converted else tags.unit or 1
        self.scale, self._offset = float((encoding.scale or tags.scale) * unit), float(tags.offset * unit)
        # The ends get room for rounding, as 35 x 0.01 is above 0.35.
        lowest, highest = encoding.valid_range or (-math.inf, math.inf)
        self._lowest, self._highest = lowest - 1e-7 * abs(lowest), highest + 1e-7 * abs(highest)

    def read(self, stored: np.ndarray, remember: bool = True) -> np.ndarray:
        """Returns the scaled values, with NaN for what is no value. A second pass need not `remember` them."""
        with np.errstate(over="ignore"):
            values: np.ndarray = stored * self.scale + self._offset
        values[fill := self._encoding.is_nodata(stored)] = np.nan
        outside = (values < self._lowest) | (values > self._highest)
        if remember:
            self._histogram.add(stored[~gaps] if (gaps := np.isnan(values)).any() else stored.ravel())
            self.dropped += Counter(fill_value=int(np.count_nonzero(fill)), out_of_range=int(np.count_nonzero(outside)))
        values[outside] = np.nan
        if self.target.role == "spread" and len(negative := stored[values < 0]):
            raise InputError(
                f"{self._source} has a negative spread, {negative.min():g}. If that means 'no value', give "
                f"{self._spell('nodata', negative.min())}. If it is a logarithm, convert it."
            )
        return values

    def judge(self) -> None:
        """Raises the question that the values leave open, if there is one."""
        stored, counts, declared = self._histogram.values, self._histogram.counts, self._encoding.nodata
        values = stored * self.scale + self._offset
        if len(values) > 1 and not is_fill(stored).any() and np.abs(values).min() > 1000 * TALLEST_TREE:
            return  # Not even millimetres explain them, so they measure something else.
        if self._is_height and self._encoding.scale != 1:
            is_measured = (values != 0) & ~is_among(stored, (*CODES, *FILLS))
            self._judge_unit(np.abs(values[is_measured]), counts[is_measured])
        inside = (values >= self._lowest) & (values <= self._highest)
        # A valid range vouches for the values within its ends, but does not say whether 0 is a background.
        is_open = np.isinf(np.where(values < 0, self._lowest, self._highest)) | (stored == 0)
        if not (suspect := self._suspects(stored, counts, values) & inside & is_open).any():
            return
        codes, rest = stored[suspect], values[inside & ~suspect]
        shown, drop = listed(codes, ", "), self._spell("nodata", *declared, *codes)
        if len(codes) > 8 or not ((codes % 1 == 0) | is_among(codes, (*CODES, *FILLS))).all():
            shown = f"values from {codes[0]:.4g} to {codes[-1]:.4g}"
            drop = self._spell("valid_range", math.floor(min(rest, default=0)), math.ceil(max(rest, default=100)) + 1)
        keep = ("valid_range", values[0], values[-1] + 1) if np.isnan(declared).any() else ("nodata", *declared, np.nan)
        meant = self.target if self.target.unit else "a measurement"
        raise InputError(
            f"{self._source} holds {shown} ({counts[suspect].sum():,} of {counts.sum():,} values), which may not be "
            f"{meant}. If that means 'no value', give {drop}. If it was measured, give {self._spell(*keep)}."
        )

    def _suspects(self, stored: np.ndarray, counts: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Marks the distinct values that may be a background or a code, or are too large to be a height.

        With a nodata tag, only usual codes and repeated heights that no tree has count as codes. Without one, so does a
        whole number that stands out below 0 or above a tall forest. A table has no background, so its 0 is a value.
        """
        target, has_nodata = self.target, bool(self._encoding.nodata) or self._tags.has_nodata
        is_whole, is_negative, share = stored % 1 == 0, values < 0, counts / max(counts.sum(), 1)
        if np.isnan(self._encoding.nodata).any():  # The known fills are kept, unless they cannot be measurements.
            is_far = np.abs(stored) > 3 * np.abs(stored[~is_fill(stored)]).max(initial=0)
            return np.asarray(is_fill(stored) & (is_far | (is_negative & (not target.signed))))
        is_height, is_apart = self._is_height, stands_out(stored, counts)
        is_code, is_common = is_among(stored, CODES), (share >= 0.01) & (counts >= 3)
        is_beyond = (stored > stored[~is_code].max(initial=0)) | (stored < stored[~is_code].min(initial=0))
        suspect = is_code & is_apart & (is_beyond | (counts > 5))
        is_repeated = is_apart & is_whole & (counts > 5) & (share < 1)
        is_rounded_noise = is_negative & (share[is_whole].sum() > 0.95) & (share < 2 * share[values == 0].sum())
        if has_nodata:  # A tower may have a code's height, and noise below the ground may be rounded to one.
            is_no_tree = (is_negative & (not target.signed)) | (np.abs(values) > TALLEST_TREE)
            suspect |= is_repeated & (counts > 20) & is_no_tree & is_height
            is_possible = (values > -TALL) & (values < (BEYOND_ANY_RETURN if target.role == "label" else TALL))
            suspect &= ~is_possible | (is_common & ~is_rounded_noise)
        elif len(stored) > 1:
            suspect |= is_repeated & (is_negative | (values > (TALL if is_height else 100)))
            is_noise = target.signed or (is_negative.sum() > 1 and (0 in values or not is_whole.all()))
            suspect |= is_negative & is_whole & (not is_noise)
        if has_nodata is False and target.role != "spread":
            suspect |= ((stored == 0) & is_common) | (is_repeated & (share > 0.5))
        elif self._tags.has_nodata and not self._encoding.nodata and target.role == "label" and not target.signed:
            # Shots are often burnt into zeros, and saved with a tag that was copied from the imagery.
            may_be_bare = counts.sum() < ONE_PLOT or is_rounded_noise.any()
            suspect |= is_repeated & (stored == 0) & (share > (0.9 if may_be_bare else 0.5))
        is_huge = np.abs(values) >= (BEYOND_ANY_TOWER if has_nodata else BEYOND_ANY_RETURN)
        is_confirmed = self._encoding.scale == 1 and share[is_huge].sum() > 0.1
        return np.asarray(suspect | (is_huge & (is_height and not is_confirmed)))

    def _judge_unit(self, sizes: np.ndarray, counts: np.ndarray) -> None:
        name, given = self._tags.name, self._encoding.scale
        declared = given or self._tags.unit
        named = None if declared else metres_in(name)
        # GEDI's heights are known to be metres, and predictions show feet beside their labels.
        is_stated = declared or named or re.fullmatch(r"rh_?\d+", name) or self.target.role == "prediction"
        vouched = np.nan_to_num(self._highest, posinf=0)
        is_tall = sizes > max(TALLEST_TREE if is_stated else TALL, vouched)
        is_often_tall = 10 * counts[is_tall].sum() > counts.sum() and (is_tall.sum() >= 3 or is_tall.all())
        is_site = counts.sum() >= (FEW_ROWS if self._tags.has_nodata is None else ONE_PLOT)
        is_mostly_tall = (
            not is_stated and is_site and 2 * counts[sizes > max(TALL_MEDIAN, vouched)].sum() > counts.sum()
        )
        if named and named not in (1, self.scale):
            found, units = f"may not be in metres, going by '{name}'", [named]
        elif is_often_tall or is_mostly_tall:
            median, tall = np.quantile(sizes, [0.5, 0.9], weights=counts, method="inverted_cdf")
            found = f"has heights around {median:.4g}, up to {sizes.max():.4g}, which are rare in metres"
            units = [unit for unit in UNITS if unit < 1 and 1 < tall * unit < 1.2 * TALL] or [0.001]
        elif (given or 1) <= 0.01 and 0 < sizes.max(initial=0) <= self.scale * TALLEST_TREE and np.isinf(self._highest):
            raise InputError(
                f"{self._source} reaches only {sizes.max():.3g} m with that scale, which applies to every file. If it "
                f"is in metres already, convert the others. If it is so low, give {self._spell('valid_range', -9, 9)}."
            )
        else:
            return
        answers = (f"If they are {UNITS[each]}, give {self._spell('scale', self.scale * each)}." for each in units)
        raise InputError(
            f"{self._source} {found}. {' '.join(answers)} If they are right, give "
            f"{self._spell('scale', 1 if given else self.scale)}. A scale applies to every file."
        )
