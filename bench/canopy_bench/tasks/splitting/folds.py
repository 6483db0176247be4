"""Splits by spatial block. A block's labels all have one role."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from canopy_bench.core.digests import derived_seed, splitmix64
from canopy_bench.core.errors import InputError
from canopy_bench.tasks.settings import MAX_FOLDS, SplitSettings, require_between

INNER_FOLDS = 3
_NO_ROLE = -1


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
    """One `Role` a block, by the split's shares."""
    inner: np.ndarray | None = None
    """Each block's inner fold, or -1 if it is tested. With inner folds, the shares count only for outside models:
    all other blocks train, and validate and calibrate through their out-of-fold predictions."""

    def holds(self, *roles: Role) -> np.ndarray:
        """Gives a mask of the blocks that have any of these roles."""
        held = np.isin(self.roles, roles)
        if self.inner is not None and any(role != Role.TEST for role in roles):
            return np.asarray(held | (self.inner >= 0))
        return held

    def has_role(self, block: np.ndarray, *roles: Role) -> np.ndarray:
        return np.asarray(self.holds(*roles)[self.blocks.searchsorted(block)])

    def roles_of(self, block: np.ndarray) -> np.ndarray:
        return np.asarray(self.roles[self.blocks.searchsorted(block)])

    def inner_of(self, block: np.ndarray) -> np.ndarray:
        """Gives the member that left each block out, or -1 where all did."""
        return np.full(len(block), -1) if self.inner is None else self.inner[self.blocks.searchsorted(block)]

    @property
    def members(self) -> list["Fold"]:
        """Gives one split for each model of an average, which validates on the inner fold that it leaves out."""
        if self.inner is None:
            return [self]
        trained = np.where(self.inner >= 0, Role.TRAIN, self.roles)
        return [
            Fold(self.number, self.blocks, np.where(self.inner == left_out, Role.VALIDATION, trained).astype(np.int8))
            for left_out in range(self.inner.max() + 1)
        ]

    @property
    def by_shares(self) -> "Fold":
        return replace(self, inner=None)

    def among(self, blocks: np.ndarray) -> "Fold":
        """Gives the same fold on more blocks. The others have no role, so nothing reads their labels."""

        def widened(values: np.ndarray) -> np.ndarray:
            wide = np.full(len(blocks), _NO_ROLE, np.int8)
            wide[blocks.searchsorted(self.blocks)] = values
            return wide

        return Fold(self.number, blocks, widened(self.roles), None if self.inner is None else widened(self.inner))


def split_blocks(blocks: np.ndarray, settings: SplitSettings, folds: int | None, deal: int = 0) -> list[Fold]:
    """Splits rising block numbers once, or into `folds` whose test sets hold every block once."""
    folds = 1 if folds is None else folds
    require_between("--folds", folds, 1, MAX_FOLDS)
    order, is_single = _shuffled(blocks, settings, deal), folds == 1
    tests = [order[: max(round(settings.test * len(blocks)), 1)]] if is_single else np.array_split(order, folds)
    result, start = [], 0
    for number, test in enumerate(tests):
        # Each fold validates and calibrates on the blocks that follow its test blocks.
        rest = np.roll(order, -start)[len(test) :]
        roles = _roles(len(blocks), rest, settings)
        start += len(test)
        if len(test) == 0 or roles is None:
            raise InputError(
                f"The labels lie in {len(blocks)} block(s): too few to give the "
                f"train, validation, calibration and test splits one each{'' if is_single else ' in every fold'}. "
                "Use a larger area, or a smaller `block` or `block_m` under [split]."
            )
        result.append(Fold(number, blocks, roles, None if is_single else _inner_folds(len(blocks), rest)))
    return result


def split_around(blocks: np.ndarray, tested: np.ndarray, settings: SplitSettings, deal: int = 0) -> Fold:
    """Gives one fold that tests the blocks for which `tested` is true."""
    order = _shuffled(blocks, settings, deal)
    if (roles := _roles(len(blocks), order[~tested[order]], settings)) is None:
        raise InputError(
            f"What [split] holds out leaves {np.count_nonzero(~tested)} of {len(blocks)} block(s): too few to train, "
            "validate and calibrate on. Hold out less, or give a smaller `block` or `block_m`. Scenes that show the "
            "same site in other years are held out with `hold_out_years`."
        )
    return Fold(0, blocks, roles)


def _shuffled(blocks: np.ndarray, settings: SplitSettings, deal: int) -> np.ndarray:
    seed = derived_seed("split", settings.seed)
    return np.argsort(splitmix64(blocks + (derived_seed(seed, "deal", deal) if deal else seed)))


def _inner_folds(count: int, rest: np.ndarray) -> np.ndarray:
    inner = np.full(count, -1, np.int8)
    for number, part in enumerate(np.array_split(rest, INNER_FOLDS)):
        inner[part] = number
    return inner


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
