"""Typed access to the tables of a TOML file, with errors that name the file and the key."""

import math
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from canopy_bench.core.errors import InputError, did_you_mean
from canopy_evaluators.scheme import EvaluationError

_KIND_NAMES = {
    str: "text in quotes",
    bool: "true or false, without quotes",
    int: "a whole number, without quotes",
    float: "a finite number, without quotes",
}
_BACKSLASH_ADVICE = 'A backslash in double quotes starts an escape: write Windows paths as "C:/data/a.tif".'


@dataclass(frozen=True)
class TomlTable:
    file: Path
    place: str
    """How messages name the table, such as `[labels]`; empty at the top of the file."""
    values: Mapping[str, Any]

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def error(self, key: str, cause: str) -> InputError:
        where = f"{self.place} {key}".strip()
        return InputError(f"{self.file}: {where}: {cause}" if where else f"{self.file}: {cause}")

    @contextmanager
    def blaming(self, key: str = "") -> Iterator[None]:
        """Add the file and the key to a refusal from code that knows neither."""
        try:
            yield
        except (InputError, EvaluationError) as error:
            raise self.error(key, str(error)) from error

    def allow_only(self, keys: Sequence[str], homes: Mapping[str, Sequence[str]]) -> None:
        """`homes` has the keys of every table, so that a misplaced key can be sent to the right one."""
        for key in self.values:
            if key not in keys:
                advice = _advice_on_unknown(key, keys, homes)
                raise self.error(key, f"unknown key.{advice} Valid here: {', '.join(keys)}.")

    def get(self, key: str, kind: type, default: Any = None) -> Any:
        return self.checked(key, self.values[key], kind) if key in self else default

    def given(self, kinds: Mapping[str, type]) -> dict[str, Any]:
        """Those of the keys that are present, so that a dataclass keeps its defaults for the others."""
        return {key: self.get(key, kind) for key, kind in kinds.items() if key in self}

    def one_or_many(self, key: str) -> list[Any]:
        value = self.values.get(key, [])
        return value if isinstance(value, list) else [value]

    def numbers(self, key: str) -> tuple[float, ...]:
        value = self.values[key]
        if not isinstance(value, list):
            raise self.error(key, f"must be a list of numbers in square brackets, not {value!r}.")
        return tuple(self.checked(key, item, float) for item in value)

    def table(self, key: str) -> "TomlTable":
        value = self.values.get(key, {})
        if not isinstance(value, dict):
            raise self.error(key, f"must be one table: write [{key}] on a line, with its keys below it.")
        return TomlTable(self.file, f"[{key}]", value)

    def nested(self, key: str, values: Mapping[str, Any]) -> "TomlTable":
        return TomlTable(self.file, f"{self.place} {key}", values)

    def checked(self, key: str, value: Any, kind: type) -> Any:
        if kind is float and type(value) is int and value.bit_length() <= 64:
            value = float(value)
        if type(value) is not kind or (isinstance(value, float) and not math.isfinite(value)):
            raise self.error(key, f"must be {_KIND_NAMES[kind]}, not {value!r}.")
        if isinstance(value, str):
            # "data\new.tif" is valid TOML, with a line break in it.
            if re.search(r"[\x00-\x1f]", value):
                raise self.error(key, f"{value!r} holds a control character. {_BACKSLASH_ADVICE}")
            if not value.strip():
                raise self.error(key, "is empty. Give a value, or remove it.")
        return value


def read_toml(path: Path) -> TomlTable:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Give a TOML file, saved as UTF-8.") from error
    try:
        return TomlTable(path, "", tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. {_syntax_advice(text, str(error))}") from error


def _syntax_advice(text: str, message: str) -> str:
    number = re.search(r"at line (\d+)", message)
    line = text.split("\n")[int(number[1]) - 1] if number else text.rstrip().rpartition("\n")[2]
    if "\\" in line:
        return _BACKSLASH_ADVICE
    if "\xa0" in line:
        return "Replace the non-breaking space on that line with an ordinary one."
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return 'Replace the curly quotes on that line with straight ones (").'
    return f'Correct {line[:100]!r}. Lines look like [table], key = "text", key = 0.5 or key = true.'


def _advice_on_unknown(key: str, keys: Sequence[str], homes: Mapping[str, Sequence[str]]) -> str:
    def places(word: str) -> str:
        return " or ".join(place for place, members in homes.items() if word in members)

    if key.lower() not in keys and places(key.lower()):
        return f"{did_you_mean(key, keys)} '{key.lower()}' belongs {places(key.lower())}."
    if near := did_you_mean(key, keys):
        return near
    elsewhere = [word for members in homes.values() for word in members]
    near = did_you_mean(key, elsewhere)
    return next((f"{near} It belongs {places(word)}." for word in elsewhere if f"'{word}'" in near), "")
