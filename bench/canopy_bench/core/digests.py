"""Digests that are the same on every platform."""

import hashlib
import json
from functools import cache
from pathlib import Path

import numpy as np


def digest(*parts: object) -> str:
    """Hashes arrays by their values, and anything that JSON can hold."""
    hashed = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hashed.update(f"{part.dtype.kind}{part.shape}".encode())
            hashed.update(np.ascontiguousarray(part, part.dtype.newbyteorder("<")).data)
        else:
            hashed.update(json.dumps(part, sort_keys=True).encode() + b"\0")
    return hashed.hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


@cache
def source_digest(*layers: str) -> str:
    """Covers the source of these layers of `canopy_bench`, or of all."""
    root = Path(__file__).parents[1]
    return digest(sorted(file_digest(path) for layer in layers or ("",) for path in (root / layer).rglob("*.py")))


def derived_seed(*parts: object) -> int:
    return int(digest(*parts)[:8], 16)


def splitmix64(values: np.ndarray) -> np.ndarray:
    """Gives a well-mixed uint64 for each integer: the finaliser of SplitMix64."""
    x = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(x ^ (x >> np.uint64(31)))


def row_hashes(*columns: np.ndarray) -> np.ndarray:
    """Gives a uint64 for each row of some integer columns."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes = splitmix64(hashes ^ column.astype(np.uint64))
    return hashes


def inverse_splitmix64(values: np.ndarray) -> np.ndarray:
    """Undoes `splitmix64`."""
    x = values ^ (values >> np.uint64(31)) ^ (values >> np.uint64(62))
    x = x * np.uint64(pow(0x94D049BB133111EB, -1, 2**64))
    x = (x ^ (x >> np.uint64(27)) ^ (x >> np.uint64(54))) * np.uint64(pow(0xBF58476D1CE4E5B9, -1, 2**64))
    return np.asarray((x ^ (x >> np.uint64(30)) ^ (x >> np.uint64(60))) - np.uint64(0x9E3779B97F4A7C15))
