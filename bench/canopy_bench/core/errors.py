"""The error that users see."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from canopy_evaluators.scheme import EvaluationError

FAILED_CHECK = 1
UNUSABLE_INPUT = 2
_REMEDIES = {
    errno.ENOSPC: "Free some disk space and run the same command again.",
    errno.EDQUOT: "Free some disk space and run the same command again.",
    errno.EACCES: "Check its permissions, or choose another --out.",
    errno.EROFS: "Choose another --out.",
}
# The modules that each extra of pyproject.toml adds.
EXTRAS = {
    "geo": (
        *("affine", "h5py", "pyogrio", "pyproj", "rasterio", "shapely"),
        *("cloudpickle", "duckdb", "joblib", "pandas", "requests", "urllib3"),
    ),
    "train": ("pynvml", "sklearn", "threadpoolctl", "timm", "torch", "torchvision"),
    "fetch": ("planetary_computer", "pystac", "pystac_client"),
    "cluster": ("dask", "distributed"),
}
_NEED_TORCH = ("estimate", "heads", "predict", "profile", "run", "submit", "transfer")


class InputError(ValueError):
    """Unusable input. The message names the cause and the remedy; the command exits with status 2."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Gives a sentence to append to an error, with a leading space, or nothing when no choice is near."""
    near = get_close_matches(word.lower(), list(choices), n=1)
    return f" Did you mean '{near[0]}'?" if near else ""


@contextmanager
def as_input_errors(command: str = "") -> Iterator[None]:
    """Wraps every command and Python call, so that both end in the same error."""
    try:
        yield
    except EvaluationError as error:
        raise InputError(str(error)) from error
    except ModuleNotFoundError as error:
        module = str(error.name).partition(".")[0]
        extra = next((extra for extra, modules in EXTRAS.items() if module in modules), None)
        if extra is None:
            raise
        if extra == "geo" and command in _NEED_TORCH:
            extra = "train"  # It includes `geo`, so one install is enough.
        raise InputError(
            f"This needs the extra `{extra}`, since {module} is not installed. "
            f'In a clone, run: pip install ".[{extra}]". From a repository: '
            f'pip install "canopy-bench[{extra}] @ git+URL".'
        ) from error
    except OSError as error:
        raise InputError(f"{error}. {_REMEDIES.get(error.errno or 0, 'Check the path and the disk.')}") from error
    except MemoryError as error:
        raise InputError("Out of memory. Lower --batch-size, or use a smaller patch or backbone.") from error
