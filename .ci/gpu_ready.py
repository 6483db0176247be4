"""Lists everything that `make gpu-check` lacks here, at once. It needs only the standard library."""

import re
import sys
import tomllib
from collections.abc import Iterator
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

# Besides the package's own dependencies. The demo and profiling need no geospatial library.
FROM_EXTRAS = ("cloudpickle", "hypothesis", "joblib", "nvidia-ml-py", "pandas", "pytest", "torch")


def lower_bounds() -> dict[str, str]:
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    optional = [line for lines in project["optional-dependencies"].values() for line in lines]
    needed = project["dependencies"] + [line for line in optional if line.partition(">=")[0] in FROM_EXTRAS]
    return dict(line.split(">=") for line in needed)


def release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def problems() -> Iterator[str]:
    for name, oldest in lower_bounds().items():
        try:
            found = metadata.version(name)
        except metadata.PackageNotFoundError:
            yield f"{name}>={oldest} (not installed)"
            continue
        if release(found) < release(oldest):
            yield f"{name}>={oldest} ({found} is installed)"
    if find_spec("torch"):
        import torch

        if not torch.cuda.is_available():
            yield "a CUDA GPU (torch finds none)"


if __name__ == "__main__" and (lacking := list(problems())):
    sys.exit("\n  ".join(["gpu-check needs:", *lacking]))
