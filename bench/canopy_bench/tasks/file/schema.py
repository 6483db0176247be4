"""The tables and keys of a task file. docs/task-file.md says what they mean."""

import math
import re
from dataclasses import fields
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from pydantic import BaseModel, BeforeValidator, Field, ValidationInfo, create_model, field_validator

from canopy_bench.io.labels import LabelOptions
from canopy_bench.tasks.settings import SplitSettings, TrainingSettings

BACKSLASH_ADVICE = 'A backslash in double quotes starts an escape: write Windows paths as "C:/data/a.tif".'
_MAY_BE_INFINITE = ("nodata", "valid_range")

OneOrMany = BeforeValidator(lambda value: tuple(value) if isinstance(value, list) else (value,))
PathAlone = BeforeValidator(lambda value: value if isinstance(value, dict) else {"path": value})
EpsgCode = BeforeValidator(lambda value: f"EPSG:{value}" if type(value) is int else value)


def _east_and_north(shift: Any) -> Any:
    if not isinstance(shift, list) or len(shift) != 2:
        raise ValueError(f"must be metres as [east, north], such as [-60, 30], not {shift}.")
    return tuple(shift)


Shift = Annotated[tuple[float, ...] | None, BeforeValidator(_east_and_north)]


class Table(BaseModel, strict=True, extra="forbid"):
    @field_validator("*")
    @classmethod
    def _plain(cls, value: Any, info: ValidationInfo) -> Any:
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, float) and not math.isfinite(item) and info.field_name not in _MAY_BE_INFINITE:
                raise ValueError(f"must be a finite number, not {item}.")
            # "data\new.tif" is valid TOML, with a line break in it.
            if isinstance(item, str) and re.search(r"[\x00-\x1f]", item):
                raise ValueError(f"{item!r} holds a control character. {BACKSLASH_ADVICE}")
            if isinstance(item, str) and not item.strip() and not isinstance(value, list):
                raise ValueError("is empty. Give a value, or remove it.")
        return value

    def given(self, *but: str) -> dict[str, Any]:
        return {key: value for key, value in self if key in self.model_fields_set and key not in but}


def _table_of(settings: type, **particular: Any) -> Any:
    """Makes a key for each field of a dataclass, so that a new setting needs no edit here."""
    hints = get_type_hints(settings)
    keys: dict[str, Any] = {}
    for field in fields(settings):
        hint = hints[field.name]
        is_tuple = any(get_origin(kind) is tuple for kind in (hint, *get_args(hint)))
        keys[field.name] = (Annotated[hint, OneOrMany] if is_tuple else hint, None)
    keys = {name: key for name, key in (keys | particular).items() if key}
    return create_model(settings.__name__, __base__=Table, **keys)


class Encoding(Table):
    scale: float | None = None
    offset: float | None = None
    nodata: Annotated[tuple[float, ...], OneOrMany] | dict[str, Annotated[tuple[float, ...], OneOrMany]] = ()
    background: float | None = None
    valid_range: Annotated[tuple[float, ...], OneOrMany] | None = None
    bands: Annotated[tuple[int | str, ...], OneOrMany] = ()
    crs: Annotated[str | None, EpsgCode] = None
    shift_m: Shift = None

    @field_validator("valid_range")
    @classmethod
    def _two_ends(cls, ends: tuple[float, ...]) -> tuple[float, ...]:
        if len(ends) != 2 or not ends[0] < ends[1]:
            raise ValueError(f"must be [lowest, highest], not {list(ends)}.")
        return ends

    @field_validator("scale")
    @classmethod
    def _not_zero(cls, scale: float) -> float:
        if scale == 0:
            raise ValueError("must not be 0: a value is the stored number x scale + offset.")
        return scale


class Raster(Encoding):
    path: Annotated[tuple[str, ...], OneOrMany, Field(min_length=1)]
    """One file, or one for each band."""


class Series(Encoding):
    paths: str | list[Literal[""] | Annotated[Raster, PathAlone]]

    def dates(self) -> list[Raster | None]:
        """Gives each date with the keys that it inherits. A glob counts as one date."""
        dates = [Raster.model_construct(path=(self.paths,))] if isinstance(self.paths, str) else self.paths
        return [date.model_copy(update=self.given("paths") | date.given()) if date else None for date in dates]


def _whole_series(value: Any) -> list[Any]:
    entries = value if isinstance(value, list) else [value]
    is_whole = [isinstance(entry, list) or (isinstance(entry, dict) and "paths" in entry) for entry in entries]
    if any(is_whole) and not all(is_whole):
        raise ValueError("mixes single dates with whole series. Write each series as {paths = ...}.")
    return [entry if isinstance(entry, dict) else {"paths": entry} for entry in (entries if any(is_whole) else [value])]


class Imagery(Table):
    name: str | None = None
    series: Annotated[list[Series], BeforeValidator(_whole_series)] = []
    rasters: Annotated[tuple[Annotated[Raster, PathAlone], ...], OneOrMany] = ()
    dem: Annotated[Raster, PathAlone] | None = None
    mask: Annotated[Raster, PathAlone] | None = None
    year: int | None = Field(default=None, ge=1900, le=2200)
    pixel_m: float | None = Field(default=None, gt=0)
    crs: Annotated[str | None, EpsgCode] = None
    shift_m: Shift = None


class Patches(Table):
    path: str


class Target(Table):
    name: str = "canopy height"
    unit: str = "m"
    signed: bool = False
    levels: list[float] | None = None
    bins: list[float] | None = None
    slope_bins: list[float] | None = None
    border_step: float | None = Field(default=None, gt=0)
    suspect: list[float] | Literal[False] | None = None


Labels = _table_of(
    LabelOptions, path=(Annotated[tuple[str, ...], OneOrMany], ()), crs=(Annotated[str, EpsgCode], None), keep=None
)
Split, Training = _table_of(SplitSettings), _table_of(TrainingSettings)


class Document(Table):
    format: int = 1
    name: str | None = None
    credit: str | None = None
    mosaic: bool = False
    imagery: Annotated[tuple[Imagery, ...], OneOrMany] = ()
    patches: Patches | None = None
    labels: Labels = Labels()  # type: ignore[valid-type]
    target: Target = Target()
    bins: dict[str, list[float]] = {}
    split: Split = Split()  # type: ignore[valid-type]
    training: Training = Training()  # type: ignore[valid-type]
