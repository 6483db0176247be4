"""A result keeps the arrays of all its folds in one safetensors file."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy

from canopy_bench.core.errors import InputError


def save_folds(path: Path, folds: Sequence[Mapping[str, np.ndarray]]) -> None:
    named = {f"fold{number}.{name}": values for number, fold in enumerate(folds) for name, values in fold.items()}
    path.write_bytes(safetensors.numpy.save({name: np.ascontiguousarray(values) for name, values in named.items()}))


def load_fold(path: Path, fold: int) -> dict[str, np.ndarray]:
    prefix = f"fold{fold}."
    try:
        with safetensors.safe_open(path, "np") as file:
            names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
            return {name.removeprefix(prefix): file.get_tensor(name) for name in names}
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{path} is missing or damaged. Give the whole result folder, or train again.") from error
