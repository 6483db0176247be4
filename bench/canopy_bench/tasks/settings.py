"""Settings that a task file or the command line gives, with their defaults and limits."""

import math
from dataclasses import dataclass

from canopy_bench.core.errors import InputError

MIN_PATCH = 16
MAX_PATCH = 1024
MAX_BLOCK = 100_000
MAX_BLOCK_M = 1_000_000
MAX_FOLDS = 20
MAX_EPOCHS = 10_000
MAX_BATCH = 1024
MAX_SHIFT_RADIUS = 5
MAX_SEED = 2**32 - 1


def require_between(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise InputError(f"{name} must be between {low:,} and {high:,}, not {value}.")


@dataclass(frozen=True)
class SplitSettings:
    seed: int = 0
    block: int | None = None
    """Side of a spatial block, in pixels. With neither this nor `block_m`, it is chosen from the site."""
    block_m: float | None = None
    patch: int | None = None
    """None is chosen from the site."""
    train: float = 0.60
    validation: float = 0.10
    calibration: float = 0.15
    test: float = 0.15
    hold_out_scenes: tuple[str, ...] = ()
    """The names of scenes, or globs of them."""
    hold_out_years: tuple[int, ...] = ()
    hold_out_areas: str | None = None
    """A file of polygons."""

    @property
    def holds_out(self) -> bool:
        return bool(self.hold_out_scenes or self.hold_out_years or self.hold_out_areas)

    def __post_init__(self) -> None:
        require_between("The split's seed", self.seed, 0, MAX_SEED)
        if self.block is not None and self.block_m is not None:
            raise InputError("block, in pixels, and block_m, in metres, both give the side of a block. Remove one.")
        if self.block is not None:
            require_between("The block size", self.block, 1, MAX_BLOCK)
        if self.block_m is not None:
            require_between("block_m", self.block_m, 1, MAX_BLOCK_M)
        if self.patch is not None:
            require_between("The patch size", self.patch, MIN_PATCH, MAX_PATCH)
        shares = (self.train, self.validation, self.calibration, self.test)
        if not (min(shares) > 0 and math.isclose(sum(shares), 1, abs_tol=1e-6)):
            raise InputError(
                f"The train, validation, calibration and test shares must be positive and add up to 1, "
                f"not {list(shares)}."
            )


@dataclass(frozen=True)
class TrainingSettings:
    epochs: int | None = None
    """The backbone's epochs. None chooses by the number of training patches."""
    head_epochs: int | None = None
    batch_size: int = 4
    """Patches a step, for each process."""
    learning_rate: float | None = None
    """None takes the rate that suits each stage and backbone."""
    patience: int | None = None
    """Epochs without a better validation loss before stopping. None is half the epochs, at least 3."""
    shift_radius: int = 1

    def __post_init__(self) -> None:
        for name in ("epochs", "head_epochs", "patience"):
            if getattr(self, name) is not None:
                require_between(name, getattr(self, name), 1, MAX_EPOCHS)
        require_between("batch_size", self.batch_size, 1, MAX_BATCH)
        if self.learning_rate is not None:
            require_between("learning_rate", self.learning_rate, 1e-8, 1e6)
        require_between("shift_radius", self.shift_radius, 1, MAX_SHIFT_RADIUS)
