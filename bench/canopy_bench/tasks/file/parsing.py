"""From a task file's text to its tables, with refusals in the file's own terms."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from canopy_bench.core.errors import InputError, did_you_mean
from canopy_bench.tasks.file import schema
from canopy_evaluators.scheme import EvaluationError

FORMAT = 1

_SECTIONS = ("imagery", "patches", "labels", "target", "split", "training")
_KEYS = {name: list(getattr(schema, name.title()).model_fields) for name in (*_SECTIONS, "series", "raster")}
_KEYS[""] = list(schema.Document.model_fields)
_PLACES = {"": "at the top of the file", "raster": 'with a raster, as in {path = "a.tif", scale = 0.01}'}
_PLACES |= {name: f"in [{name}]" for name in _SECTIONS}
_CAUSES = {
    "string_type": "must be text in quotes, not {input!r}.",
    "bool_type": "must be true or false, without quotes, not {input!r}.",
    "int_type": "must be a whole number, without quotes, not {input!r}.",
    "float_type": "must be a finite number, without quotes, not {input!r}.",
    "list_type": "must be a list in square brackets, not {input!r}.",
    "greater_than": "must be above {ctx[gt]:g}, not {input}.",
    "too_short": "is empty. Give a value.",
    "missing": "is missing. Add it.",
    "value_error": "{ctx[error]}",
    **dict.fromkeys(("model_type", "dict_type"), "must be one table: write its [name] on a line, and its keys below."),
}
_SYNTAX_ADVICE = {
    r"\\": schema.BACKSLASH_ADVICE,
    "\xa0": "Replace the non-breaking space on that line with an ordinary one.",
    "[\u2018\u2019\u201c\u201d]": 'Replace the curly quotes on that line with straight ones (").',
    "": 'Lines look like [table], key = "text", key = 0.5 or key = true.',
}


@contextmanager
def blaming(place: object) -> Iterator[None]:
    """Adds the file or the key to a refusal from code that knows neither."""
    try:
        yield
    except (InputError, EvaluationError) as error:
        raise InputError(f"{place}: {error}") from error


def parse(path: Path) -> schema.Document:
    """Its messages leave it to the caller to name the file."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        tables = tomllib.loads(text)
        if (version := tables.get("format", FORMAT)) != FORMAT and type(version) is int:
            remedy = "Upgrade canopy-bench." if version > FORMAT else f"Write format = {FORMAT}."
            raise InputError(f"format: this version reads format {FORMAT}, not format {version}. {remedy}")
        return schema.Document.model_validate(tables)
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror}). Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError("is not UTF-8 text. Give a TOML file, saved as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1] if number else text.rstrip().rpartition("\n")[2]
        advice = next(advice for sign, advice in _SYNTAX_ADVICE.items() if re.search(sign, line))
        raise InputError(f"is not valid TOML: {error}. Correct {line[:100]!r}. {advice}") from error
    except ValidationError as error:
        # A misspelt key explains a missing one; and of the forms that a value may take, the deepest was meant.
        fault = max(error.errors(), key=lambda each: (each["type"] == "extra_forbidden", len(each["loc"])))
        cause = _CAUSES.get(fault["type"], "{msg}, not {input!r}.").format(**fault)
        if fault["type"] == "extra_forbidden":
            *parents, key = ("", *(step for step in fault["loc"] if isinstance(step, str)))
            cause = _unknown(key, _KEYS.get(parents[-1], _KEYS["raster"]))
        missing = f" {fault['loc'][-1]}" if fault["type"] == "missing" else ""
        raise InputError(f"{_place(tables, fault['loc'])}{missing}: {cause}") from error


def _place(value: Any, steps: tuple[str | int, ...]) -> str:
    """Names a key, as in `[labels] height`, by those of pydantic's steps that are written in the file."""
    words: list[str] = []
    for step in steps:
        if isinstance(value, dict) and step in value:
            value = value[step]
            words.append(f"[{step}]" if not words and isinstance(value, dict) else str(step))
        elif isinstance(value, list) and isinstance(step, int):
            if words == ["imagery"]:
                words = [f"[[imagery]] number {step + 1}"]
            value = value[step]
    return " ".join(words)


def _unknown(key: str, valid: list[str]) -> str:
    advice = did_you_mean(key, valid)
    word = key.lower()
    everywhere = [name for table in _PLACES for name in _KEYS[table]]
    if not advice and word not in everywhere and (advice := did_you_mean(key, everywhere)):
        word = advice.split("'")[1]
    if word not in valid and (places := [place for table, place in _PLACES.items() if word in _KEYS[table]]):
        advice += f" '{word}' belongs {' or '.join(places)}."
    return f"unknown key.{advice} Valid here: {', '.join(valid)}."
