"""What the manifest of a prepared folder says, for imagery and tables alike, and the task that follows from it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from canopy_bench.core.cache import HeldFolder
from canopy_bench.core.progress import log
from canopy_bench.core.records import save_record
from canopy_bench.tasks.file.reading import TaskFile
from canopy_bench.tasks.label_shards import LabelIndex, LabelShards, read_parquet
from canopy_bench.tasks.patches import Patches
from canopy_bench.tasks.settings import SplitSettings
from canopy_bench.tasks.splitting.folds import split_blocks
from canopy_bench.tasks.task import Task

BLOCK_TABLE = "blocks.parquet"


@dataclass(frozen=True)
class Manifest(LabelIndex):
    digests: np.ndarray
    """Of each patch that was decoded or packed."""
    block_m: float
    clustered: bool | None
    clusters_are_blocks: bool
    dropped: dict[str, int]
    notes: list[str]
    reduction: str | None

    def save(self, folder: Path, others: Iterable[Path]) -> None:
        """Completes the folder. It is prepared again if its labels, its tables or one of `others` is damaged."""
        save_record(folder, self, [*self.files(folder), *folder.glob("*.parquet"), *others])

    def task(self, file: TaskFile, held: HeldFolder, patches: Patches, split: SplitSettings, folds: int | None) -> Task:
        for note in self.notes:
            log.info(note)
        return Task(
            name=file.name,
            scheme=file.scheme,
            split=split,
            training=file.training,
            patches=patches,
            labels=LabelShards(self, held),
            outlines=read_parquet(held.path / BLOCK_TABLE),
            folds=split_blocks(self.blocks, split, folds),
            block_m=self.block_m,
            clustered=self.clustered,
            clusters_are_blocks=self.clusters_are_blocks,
            dropped=self.dropped,
            credit=file.credit,
            reduction=self.reduction,
        )
