"""Applies what users say that a column means, and asks where one looks like uncertainty and would go unused."""

import re
import shlex
from collections.abc import Collection, Mapping

import pyarrow as pa

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import printable
from canopy_bench.io.spellings import LOWER, UPPER, looks_uncertain, names_a_level
from canopy_bench.io.tables import Table
from canopy_bench.scoring.cells import distinct_texts
from canopy_bench.scoring.survey import describes_noise
from canopy_bench.scoring.user_tables.columns import MARGIN, VARIANCE, PredictionColumns
from canopy_evaluators.levels import canonical, column_of
from canopy_evaluators.statistics import SPREAD_COLUMNS

LEVEL = "quantile_level"
_NEW_NAMES = {name: name for name in ("prediction", "mean", "sd", "label_id", "fold")}
_NEW_NAMES |= {"variance": VARIANCE, "level": LEVEL, "ignore": ""}


def with_meanings(table: Table, meanings: Mapping[str, str | float]) -> Table:
    """Gives the table the names that say those meanings. A key may name several columns, as in 'lower,upper'."""
    names: dict[str, str] = {}
    for key, meaning in meanings.items():
        given = [key] if key.strip().lower() in table.columns else key.split(",")
        columns = [table.find(name, "--column") for name in given]
        names.update(zip(columns, _new_names(key, str(meaning).strip().lower(), len(columns)), strict=True))
    return table.renamed(names)


def _new_names(key: str, meaning: str, count: int) -> list[str]:
    if meaning == "ignore" or (meaning in _NEW_NAMES and count == 1):
        return [_NEW_NAMES[meaning]] * count
    if count == 1 and re.fullmatch(r"0?\.[0-9]+", meaning):
        return [column_of(float(meaning))]
    if match := re.fullmatch(r"(half-)?([1-9][0-9]?(?:\.[0-9]+)?)%", meaning):
        coverage = float(match[2]) / 100
        if match[1] and count == 1:
            return [f"{MARGIN}{canonical(coverage)}"]
        if not match[1] and count == 2:
            return [column_of((1 - coverage) / 2), column_of((1 + coverage) / 2)]
    raise InputError(
        f"--column {key}={meaning} is not understood. One column is a quantile level such as 0.1, half of an interval "
        f"such as half-95%, or one of {', '.join(_NEW_NAMES)}. Two are the ends of an interval, as in lower,upper=80%."
    )


def refuse_unused_uncertainty(
    table: Table, columns: PredictionColumns, attributes: Collection[str], family: str | None
) -> None:
    """A `family` chooses the mean and SD over any quantiles."""
    known = {*columns.names, *attributes, *SPREAD_COLUMNS, *filter(describes_noise, table.columns)}
    unused = [name for name in table.columns if name not in known and not (family and names_a_level(name))]
    suspects = [name for name in unused if looks_uncertain(name) or name.startswith(MARGIN)]
    first = next(table.batches([], suspects), None) if suspects else None
    suspects = [name for name in suspects if first is None or not _holds_words(first[name], name)]
    if not suspects:
        return
    lower, upper = ([name for name in suspects if re.search(end, name)] for end in (LOWER, UPPER))
    ends = f"{lower[0]},{upper[0]}" if lower and upper and lower[0] != upper[0] else "LOWER,UPPER"
    name = suspects[0]
    choices = {
        "an SD of the prediction": f"{name}=sd",
        "a variance": f"{name}=variance",
        "the ends of an interval, with its coverage": f"{ends}=80%",
        "half the width of one": f"{name}=half-95%",
        "a quantile, with its level": f"{name}=0.9",
        "none of these": f"{','.join(suspects)}=ignore",
    }
    options = "".join(f"\n  {what}: --column {shlex.quote(printable(option))}" for what, option in choices.items())
    either = "\nTo score a mean and SD in place of the quantiles, give --family." if "sd" in suspects else ""
    raise InputError(
        f"{table.name} has what looks like uncertainty, and it would not be scored: {printable(', '.join(suspects))}. "
        f"Say what it is.{options}{either}"
    )


def _holds_words(cells: pa.Array, name: str) -> bool:
    """A column `confidence` holds words when its cells are 'high' or 'low'."""
    if pa.types.is_nested(cells.type) or pa.types.is_floating(cells.type):
        return False
    texts = [text for text in distinct_texts(cells, name)[0] if text.lower() not in ("", "na", "nan")]
    return bool(texts) and not re.search("[0-9]", "".join(texts))
