"""A result in memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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
    def model_settings(self) -> dict[str, Any]:
        """All seeds of a result share these. The machine's settings are left out, since they act like a seed."""
        machine = ("device", "precision", "processes")
        return {key: value for key, value in self.record.settings.items() if key not in machine}

    @property
    def metrics(self) -> Metrics:
        return self.record.metrics
