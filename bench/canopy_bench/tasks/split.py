"""Splits by spatial block. A block's labels all have one role."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from canopy_bench.core.digests import derived_seed, scramble
from canopy_bench.core.errors import InputError
from canopy_bench.tasks.settings import MAX_FOLDS, SplitSettings, require_between


class Role(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    CALIBRATION = 2
    TEST = 3


@dataclass(frozen=True)
class Fold:
    number: int
    blocks: np.ndarray
    """Their numbers, rising."""
    roles: np.ndarray
    """One `Role` a block."""

    def roles_of(self, block: np.ndarray) -> np.ndarray:
        return np.asarray(self.roles[self.blocks.searchsorted(block)])


def split_blocks(blocks: np.ndarray, settings: SplitSettings, folds: int | None) -> list[Fold]:
    """One fold by the settings' shares, or `folds` of them, whose test sets hold every block once.

    `blocks` are their numbers, rising.
    """
    order = np.argsort(scramble(blocks + derived_seed("split", settings.seed)))
    if folds is None:
        tests = [order[: max(round(settings.test * len(blocks)), 1)]]
    else:
        require_between("--folds", folds, 2, MAX_FOLDS)
        tests = np.array_split(order, folds)
    result, start = [], 0
    for number, test in enumerate(tests):
        # Each fold validates and calibrates on the blocks that follow its test blocks.
        rest = np.roll(order, -start)[len(test) :]
        start += len(test)
        validation, calibration = (
            max(round(share / (1 - settings.test) * len(rest)), 1)
            for share in (settings.validation, settings.calibration)
        )
        if len(test) == 0 or len(rest) <= validation + calibration:
            raise InputError(
                f"The labels lie in {len(blocks)} block(s) of {settings.block} pixels: too few to give the "
                f"train, validation, calibration and test splits one each{' in every fold' if folds else ''}. "
                "Use a larger area, or a smaller `block` or `block_m` under [split]."
            )
        roles = np.full(len(blocks), Role.TRAIN, np.int8)
        roles[test] = Role.TEST
        roles[rest[:validation]] = Role.VALIDATION
        roles[rest[validation : validation + calibration]] = Role.CALIBRATION
        result.append(Fold(number, blocks, roles))
    return result
