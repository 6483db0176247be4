"""A result in memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from canopy_bench.results.record import Metrics, Record
from canopy_evaluators.sums import BlockSums


@dataclass(frozen=True)
class Result:
    record: Record
    sums: BlockSums
    figures: Mapping[str, np.ndarray] = field(default_factory=dict)
    """What the figures need besides metrics. Baselines and leaderboard records have none."""
    folder: Path | None = None

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def fingerprint(self) -> str:
        return self.record.task.fingerprint

    @property
    def metrics(self) -> Metrics:
        return self.record.metrics
