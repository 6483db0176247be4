"""The calls that `canopy_bench` offers to Python programs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from canopy_bench.core.errors import InputError
from canopy_bench.gate.checks import Limits, Tolerances, run_checks
from canopy_bench.gate.summary import as_text
from canopy_bench.io.tables import frame_table, open_table
from canopy_bench.results import Result, find_results
from canopy_bench.scoring.outputs import Output
from canopy_bench.scoring.prediction_table import METADATA_KEY, PredictionTable, TableOptions
from canopy_evaluators.scheme import EvaluationError

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Result", "Tolerances", "assert_calibrated", "score"]

Results = Result | str | Path


def score(
    predictions: "pd.DataFrame | str | Path",
    *,
    name: str = "predictions",
    label: str | None = None,
    block: str | None = None,
    independent: bool = False,
    family: str | None = None,
    scheme: Mapping[str, Any] | None = None,
    recalibrate: bool = False,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Result:
    """Score a prediction table as `bench score` does. With `recalibrate`, gives the recalibrated result."""
    if isinstance(predictions, str | Path):
        table = open_table(Path(predictions))
    else:
        table = frame_table(predictions)
        if about := predictions.attrs.get(METADATA_KEY):
            table.metadata = {METADATA_KEY.encode(): about.encode()}
    output = Output(Path(out) if out else None, overwrite)
    try:
        rows = PredictionTable(table, TableOptions(label, block, independent, family, scheme=dict(scheme or {})))
        return output.add_held_out(name, rows) if recalibrate else output.add_outside(name, rows)
    except EvaluationError as error:
        raise InputError(str(error)) from error


def assert_calibrated(
    results: Results,
    baseline: Results | None = None,
    *,
    within: Mapping[str, float] | None = None,
    at_most: Mapping[str, float] | None = None,
    at_least: Mapping[str, float] | None = None,
    only: Sequence[str] = (),
    tolerances: Tolerances | None = None,
) -> None:
    """`bench check` for a test suite: AssertionError for a failed check, InputError if it cannot judge."""
    __tracebackhide__ = True
    limits = Limits(within or {}, at_most or {}, at_least or {})
    known = None if baseline is None else _results(baseline)
    verdict = run_checks(_results(results), known, limits, tolerances or Tolerances(), only)
    if not verdict.passed:
        raise AssertionError(as_text(verdict))


def _results(given: Results) -> list[Result]:
    return [given] if isinstance(given, Result) else find_results(Path(given))
