"""Splits by spatial block. A block's labels all have one role."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from canopy_bench.core.digests import derived_seed, splitmix64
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
    """The numbers of the blocks, rising."""
    roles: np.ndarray
    """One `Role` a block."""

    def roles_of(self, block: np.ndarray) -> np.ndarray:
        return np.asarray(self.roles[self.blocks.searchsorted(block)])


def split_blocks(blocks: np.ndarray, settings: SplitSettings, folds: int | None) -> list[Fold]:
    """Splits rising block numbers into one fold, or into `folds` of them, whose test sets hold every block once."""
    order = _shuffled(blocks, settings)
    if folds is None:
        tests = [order[: max(round(settings.test * len(blocks)), 1)]]
    else:
        require_between("--folds", folds, 2, MAX_FOLDS)
        tests = np.array_split(order, folds)
    result, start = [], 0
    for number, test in enumerate(tests):
        # Each fold validates and calibrates on the blocks that follow its test blocks.
        roles = _roles(len(blocks), np.roll(order, -start)[len(test) :], settings)
        start += len(test)
        if len(test) == 0 or roles is None:
            raise InputError(
                f"The labels lie in {len(blocks)} block(s) of {settings.block} pixels: too few to give the "
                f"train, validation, calibration and test splits one each{' in every fold' if folds else ''}. "
                "Use a larger area, or a smaller `block` or `block_m` under [split]."
            )
        result.append(Fold(number, blocks, roles))
    return result


def split_around(blocks: np.ndarray, tested: np.ndarray, settings: SplitSettings) -> Fold:
    """Gives one fold that tests the blocks for which `tested` is true."""
    order = _shuffled(blocks, settings)
    if (roles := _roles(len(blocks), order[~tested[order]], settings)) is None:
        raise InputError(
            f"What [split] holds out leaves {np.count_nonzero(~tested)} of {len(blocks)} block(s): too few to train, "
            "validate and calibrate on. Hold out less, or give a smaller `block` or `block_m`. Scenes that show the "
            "same site in other years are held out with `hold_out_years`."
        )
    return Fold(0, blocks, roles)


def _shuffled(blocks: np.ndarray, settings: SplitSettings) -> np.ndarray:
    return np.argsort(splitmix64(blocks + derived_seed("split", settings.seed)))


def _roles(count: int, rest: np.ndarray, settings: SplitSettings) -> np.ndarray | None:
    """Tests all of `count` blocks but `rest`, which it divides. Gives None if none would be left to train on."""
    validation, calibration = (
        max(round(share / (1 - settings.test) * len(rest)), 1) for share in (settings.validation, settings.calibration)
    )
    if len(rest) <= validation + calibration:
        return None
    roles = np.full(count, Role.TEST, np.int8)
    roles[rest] = Role.TRAIN
    roles[rest[:validation]] = Role.VALIDATION
    roles[rest[validation : validation + calibration]] = Role.CALIBRATION
    return roles
