"""This module is being replaced by `compare.ratio`."""

from collections.abc import Sequence
from typing import Any

from canopy_evaluators.jackknife import Jackknife
from canopy_evaluators.sums import BlockSums


class Resampled:
    @staticmethod
    def of(sums: BlockSums, *_: Any) -> BlockSums:
        return sums

    @staticmethod
    def combined(terms: Sequence[tuple[float, BlockSums]], names: Sequence[str]) -> Jackknife:
        weight = sum(weight for weight, _ in terms)
        return Jackknife.of(BlockSums.pooled([sums for _, sums in terms])).only(names).scaled(lambda x: weight * x)
