"""A result in memory."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_evaluators.bootstrap import Estimate
from canopy_evaluators.scheme import Scheme
from canopy_evaluators.sums import BlockSums

FORMAT = 1
REFERENCES = ("oracle", "climatology")
CONFORMAL = "+conformal"

Record = dict[str, Any]
"""The content of `result.json`."""


@dataclass
class Result:
    record: Record
    sums: BlockSums
    figures: dict[str, np.ndarray] = field(default_factory=dict)
    """What the figures need besides metrics. Baselines and leaderboard records have none."""
    folder: Path | None = None

    @property
    def name(self) -> str:
        return str(self.record["name"])

    @property
    def fingerprint(self) -> str:
        return str(self.record["task"]["fingerprint"])

    @property
    def scheme(self) -> Scheme:
        return Scheme(**self.record["task"]["scheme"])

    @property
    def metrics(self) -> dict[str, Estimate]:
        return {name: Estimate(**estimate) for name, estimate in self.record["metrics"].items()}


def newer_format(source: object, found: object) -> InputError:
    return InputError(f"{source} has format {found}, and this version reads format {FORMAT}. Upgrade canopy-bench.")
