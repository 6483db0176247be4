"""A paired comparison takes two results on the same labels, under the same resamples."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from canopy_evaluators.bootstrap import RESAMPLES
from canopy_evaluators.metrics import LEAST, MOST, nearest_to_nominal, nominal
from canopy_evaluators.noise import Noise
from canopy_evaluators.resampling import Resampled
from canopy_evaluators.statistics import SLACK
from canopy_evaluators.sums import BlockSums


class Change(NamedTuple):
    before: float
    after: float
    """Both allow for ties."""
    noise: Noise
    unpaired_noise: Noise
    """The noise of the later value by itself."""


def changes(before: BlockSums, after: BlockSums) -> dict[str, Change]:
    """Compare each smooth metric that both results have. Both need labels in two blocks or more."""
    # Results of one task are recalibrated on the same labels, so their sampling error pairs up too.
    calibration = max(before.calibration, after.calibration)
    slack = [name for name in before.statistics + after.statistics if name.startswith(SLACK)]
    like = with_regions([after, before])
    old, new = (
        Resampled.of(replace(sums.including(slack), calibration=calibration), RESAMPLES, like)
        for sums in (before, after)
    )
    names = [name for name in old.values if np.isfinite(old.values[name] + new.values.get(name, np.nan))]
    paired = difference_noise(old, new, names)
    alone = {name: noise + new.calibration_noise(name) for name, noise in new.label_noise(names).items()}
    found = {}
    for name in (name for name in names if not name.startswith((LEAST, MOST))):
        was, now = (float(nearest_to_nominal(result.values, name)) for result in (old, new))
        level, noise, unpaired = nominal(name), _of_range(paired, name), _of_range(alone, name)
        if level is not None and (was - level) * (now - level) < 0:
            # Across nominal, pairing cannot cancel the labels' sampling error: it decides which side looks further.
            noise = noise.at_least(unpaired)
        found[name] = Change(was, now, noise, unpaired)
    return found


def _of_range(noise: Mapping[str, Noise], name: str) -> Noise:
    """Where labels tie, a coverage has the noise of the noisier end of their range."""
    return noise[LEAST + name].at_least(noise[MOST + name]) if LEAST + name in noise else noise[name]


def with_regions(results: Iterable[BlockSums]) -> BlockSums | None:
    """Find the first result whose labels had positions. Its regions serve for all."""
    return next((sums for sums in results if sums.layout is not None), None)


def difference_noise(first: Resampled, second: Resampled, names: Sequence[str]) -> dict[str, Noise]:
    difference = Resampled.combined([(-1, first), (1, second)], names)
    noise = difference.label_noise(names)
    if difference.residuals is None:
        # One of them cannot be cut into regions, so the difference is taken to be as correlated as the other is.
        for result in (first, second):
            for name, correlated in result.label_noise(names).items():
                independent = result.block_noise(name).variance
                gain = correlated.variance / independent if independent else 1
                borrowed = Noise(gain * difference.block_noise(name).variance, correlated.degrees_of_freedom)
                noise[name] = noise[name].at_least(borrowed)
    return {name: noise[name] + difference.calibration_noise(name) for name in names}
