"""A published map: its files, and what users say about them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from canopy_bench.core.errors import InputError
from canopy_bench.io.values import Encoding, Settings, Target
from canopy_bench.io.values.predictions import PredictionRules

QUANTILES_TAG, OF_LABEL, OF_TRUE_VALUE = "QUANTILES_OF", "label", "true value"
"""How our own maps say that they leave the labels' noise out."""
NOISE_BAND = "noise_left_out"
"""The share of a label's SD that such a map leaves out. It has this band only if that is not 1 everywhere."""
LOWEST_TAG = "LOWEST_LABEL"


@dataclass(frozen=True)
class PublishedMap:
    paths: Sequence[Path]
    sd_paths: Sequence[Path] = ()
    levels: Sequence[float] | None = None
    """Of bands that are not described."""
    encoding: Encoding = field(default_factory=Encoding)
    sd_encoding: Encoding = field(default_factory=Encoding)
    """Without a scale of its own, an SD takes that of `encoding`."""
    overlap: str | None = None
    """What a label takes where tiles disagree: `first` or `mean`."""
    crs: str | None = None
    """For rasters that declare none."""

    def __post_init__(self) -> None:
        if not self.paths:
            raise InputError("No map was given. Name its rasters with --map.")
        if self.overlap not in (None, "first", "mean"):
            raise InputError(f"--overlap is '{self.overlap}'. Give first or mean.")

    def rules(self, target: Target) -> PredictionRules:
        return PredictionRules(target, self.encoding, self.sd_encoding, Settings("--map-"))
