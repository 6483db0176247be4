"""The rules for the columns of a prediction table and the bands of a map, alone and beside their labels."""

import math
from dataclasses import dataclass, replace

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.io.values import Encoding, Settings, Tags, Target, ValueReader
from canopy_bench.io.values.target import FOOT

SD_SETTINGS = Settings("--sd-")
FAR = 6  # A poor model is off by less than this factor, and decimetres by more.


@dataclass(frozen=True)
class PredictionRules:
    target: Target
    encoding: Encoding
    sd_encoding: Encoding
    settings: Settings

    def reader(self, source: str, tags: Tags, is_sd: bool, is_centre: bool) -> ValueReader:
        target, encoding = replace(self.target, role="prediction" if is_centre else "bound"), self.encoding
        if is_sd:
            encoding = replace(self.sd_encoding, scale=self.sd_encoding.scale or encoding.scale)
            return ValueReader(source, replace(target, role="spread"), encoding, SD_SETTINGS, tags)
        if not is_centre:  # An honest bound may be outside the valid range, or one number all over bare ground.
            encoding, tags = replace(encoding, valid_range=None), replace(tags, has_nodata=True)
        return ValueReader(source, target, encoding, self.settings, tags)

    def judge(self, source: str, labels: np.ndarray, values: np.ndarray, scale: float, is_centre: bool) -> None:
        """Asks about predictions that follow their labels at a unit's multiple. `scale` is the file's own."""
        known = np.isfinite(labels + values)
        labels, values = labels[known], values[known]
        if self.encoding.scale == scale or len(labels) < 3 or min(np.ptp(labels), np.ptp(values)) == 0:
            return
        spread = values.std() / labels.std()
        size = spread if self.target.signed else np.abs(values).mean() / np.abs(labels).mean()
        foot = 1 / FOOT if size > 1 else FOOT
        is_feet = is_centre and self.target.is_height and 3.1 < max(size, 1 / size) < 4 and 0.4 < spread / foot < 1.5
        is_far = min(size, spread) > FAR or (is_centre and max(size, spread) < 1 / FAR)
        if (is_feet or is_far) and np.corrcoef(labels, values)[0, 1] > 0.4:
            factor, spell = foot if is_feet else 10.0 ** round(math.log10(size)), self.settings.spell
            answers = [
                f"If the labels are right, give {spell('scale', (self.encoding.scale or scale) / factor)}.",
                f"If it is the labels that need a scale, give {Settings(task_file=True).spell('scale', factor)}.",
            ]
            raise InputError(
                f"{source} is about {factor:.3g} times the labels, so one may be in another unit. "
                f"{' '.join(answers[::-1] if factor == FOOT else answers)} If it is unlike other tiles or columns, "
                f"convert it. If all are right, give {spell('scale', scale)}."
            )

    def judge_sd(
        self, source: str, labels: np.ndarray, centres: np.ndarray, sds: np.ndarray, scale: float, used: float = 0
    ) -> None:
        """Asks about an SD that exceeds the labels themselves, or that is tiny with the scale of the predictions.

        `scale` is the file's own. `used` is the one that was applied, where a unit may have changed it.
        """
        known = np.isfinite(labels + centres + sds)
        if self.sd_encoding.scale == scale or not (labels - centres)[known].any():
            return
        error, sd = math.sqrt(np.mean((labels - centres)[known] ** 2)), sds[known].mean()
        used = used or self.sd_encoding.scale or self.encoding.scale or scale
        is_tiny = not self.sd_encoding.scale and used < scale and sd < error / FAR
        if is_tiny or sd > max(np.abs(labels[known]).mean(), FAR * error):
            # Models are more often too sure than too timid, so the advice rounds up.
            other, kept = (scale, used) if is_tiny else (used / 10 ** math.ceil(math.log10(sd / error / 2)), scale)
            raise InputError(
                f"{source} averages {sd:.4g} where the error is {error:.4g}, so it may be in another unit, or a "
                f"variance. If {sd * other / used:.3g} is meant, give {SD_SETTINGS.spell('scale', other)}. If it is "
                f"unlike other tiles, convert it. If it is right, give {SD_SETTINGS.spell('scale', kept)}."
            )
