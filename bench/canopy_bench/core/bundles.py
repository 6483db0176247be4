"""A dataclass of arrays and plain values as bytes, for the cache. No pickle, since a cache may be shared."""

import json
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy

Bundle = TypeVar("Bundle")
_PLAIN = "plain values"


def as_bytes(bundle: Any) -> bytes:
    values = {field.name: getattr(bundle, field.name) for field in fields(bundle)}
    arrays = {name: np.ascontiguousarray(value) for name, value in values.items() if isinstance(value, np.ndarray)}
    plain = json.dumps({name: value for name, value in values.items() if name not in arrays})
    return safetensors.numpy.save({**arrays, _PLAIN: np.frombuffer(plain.encode(), np.uint8)})


def from_bytes(kind: type[Bundle], stored: bytes) -> Bundle:
    """Tuples come back as lists."""
    arrays = safetensors.numpy.load(stored)
    plain = json.loads(arrays.pop(_PLAIN).tobytes())
    return kind(**arrays, **plain)
