"""The variables of a netCDF file, whether it is classic or HDF5."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from scipy.io import netcdf_file

from canopy_bench.core.errors import InputError

_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
_CHUNK_CACHE_BYTES = 16 * 2**20  # as in the netCDF library


class Variable(NamedTuple):
    dimensions: tuple[str, ...]
    """Each is also the name of the variable that holds its coordinates, if there is one."""
    attributes: dict[str, Any]
    data: Any
    """Read when it is sliced."""


def open_variables(path: Path, closing: ExitStack) -> dict[str, Variable]:
    """The result must be emptied before the file is closed, as a classic file is mapped into memory."""
    with path.open("rb") as file:
        signature = file.read(4)
    if signature == b"CDF\5":
        raise InputError(f"{path} is in the CDF-5 format. Convert it with `nccopy -k nc4`.")
    if signature.startswith(b"CDF"):
        classic = closing.enter_context(netcdf_file(path, mmap=True))
        return {
            name: Variable(variable.dimensions, _decoded(vars(variable)), variable.data)
            for name, variable in classic.variables.items()
        }
    hdf5 = closing.enter_context(h5py.File(path, rdcc_nbytes=_CHUNK_CACHE_BYTES, locking=False))
    return _in_group(hdf5)


def _in_group(group: h5py.Group) -> dict[str, Variable]:
    variables: dict[str, Variable] = {}
    for item in group.values():
        if isinstance(item, h5py.Group):
            variables |= _in_group(item)
        elif isinstance(item, h5py.Dataset) and _BARE_DIMENSION not in str(item.attrs.get("NAME")):
            scales = [dimension[0] if len(dimension) else item for dimension in item.dims]
            dimensions = tuple(scale.name.lstrip("/") for scale in scales)
            variables[item.name.lstrip("/")] = Variable(dimensions, _decoded(item.attrs), item)
    return variables


def _decoded(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Text as str, and numbers as one number or an array."""
    found = {}
    for name, stored in attributes.items():
        if name == "data" or not isinstance(stored, bytes | str | np.generic | np.ndarray):
            continue
        value = np.ravel(stored)[0] if np.size(stored) == 1 else stored
        found[name] = value.decode(errors="replace") if isinstance(value, bytes) else value
    return found
