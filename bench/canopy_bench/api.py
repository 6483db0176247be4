"""The calls that `canopy_bench` offers to Python programs. docs/your-data.md shows them."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from canopy_bench.core.errors import InputError, as_input_errors, did_you_mean
from canopy_bench.core.progress import showing_messages
from canopy_bench.gate.checks import Limits, Tolerances, run_checks
from canopy_bench.gate.summary import as_text, require_judged
from canopy_bench.io.values import Encoding
from canopy_bench.results import find_results
from canopy_bench.results.folder import RECORD_FILE, file_of
from canopy_bench.scoring.outputs import Output
from canopy_bench.scoring.prediction_table import TableOptions
from canopy_bench.scoring.table_values import Encodings
from canopy_bench.views import ResultSet, ResultView, loading_of
from canopy_bench.workflows.score import score_table
from canopy_evaluators.bootstrap import RESAMPLES

if TYPE_CHECKING:
    import pandas as pd

Results = ResultView | ResultSet | str | Path


@as_input_errors("run")
def run(
    task: str | Path = "demo", heads: str | Sequence[str] = ("quantile",), *, quiet: bool = False, **options: Any
) -> ResultSet:
    """`bench run`, with a keyword for each option: `out`, `folds`, `seed`, `head_options={"members": 3}` and so on.

    If a head fails, the others are still stored before its error is raised.
    """
    from canopy_bench.workflows.run import run
    from canopy_bench.workflows.run_request import RunRequest

    known = inspect.signature(RunRequest).parameters
    if unknown := min(options.keys() - known.keys(), default=None):
        raise InputError(f"run has no option '{unknown}'.{did_you_mean(unknown, known)} It takes: {', '.join(known)}.")
    with showing_messages(quiet):
        outcome = run(RunRequest(task, [heads] if isinstance(heads, str) else heads, **options))
    if outcome.failures:
        raise InputError(" ".join(map(str, outcome.failures)))
    return ResultSet(outcome.results)


@as_input_errors()
def fetch(*, out: str | Path, quiet: bool = False, **options: Any) -> Path | str:
    """`bench fetch`, with a keyword for each option. Gives the task file; with `dry_run`, the size of the download."""
    from canopy_bench.workflows.fetching.fetch import fetch
    from canopy_bench.workflows.fetching.request import FetchRequest

    known = inspect.signature(FetchRequest).parameters
    if unknown := min(options.keys() - known.keys(), default=None):
        raise InputError(f"fetch has no option '{unknown}'.{did_you_mean(unknown, known)}")
    with showing_messages(quiet):
        return fetch(FetchRequest(out, **options))


@as_input_errors()
def describe_task(
    task: str | Path = "demo", folds: int | None = None, out: str | Path | None = None, *, quiet: bool = False
) -> dict[str, Any]:
    """`bench run --dry-run`: what a task holds. It draws the split in `out`."""
    from canopy_bench.workflows.run_request import RunRequest, dry_run

    with showing_messages(quiet):
        return dry_run(RunRequest(task, folds=folds, out=out))


@as_input_errors()
def load(folder: str | Path) -> Any:
    """The result in `DIR/NAME`, or all those in `DIR`."""
    results = find_results(Path(folder))
    return ResultView(results[0]) if Path(folder, RECORD_FILE).exists() else ResultSet(results)


@as_input_errors()
def score(
    predictions: "pd.DataFrame | str | Path",
    *,
    name: str = "predictions",
    task: str | Path | None = None,
    folds: int | None = None,
    columns: Mapping[str, str | float] | None = None,
    label: str | None = None,
    block: str | None = None,
    independent: bool = False,
    family: str | None = None,
    scheme: Mapping[str, Any] | None = None,
    task_name: str | None = None,
    resamples: int = RESAMPLES,
    recalibrate: bool = False,
    out: str | Path | None = None,
    overwrite: bool = False,
    quiet: bool = False,
    **values: Any,
) -> ResultView:
    """Score a prediction table as `bench score` does. With `recalibrate`, gives the recalibrated result.

    `values` are `scale`, `nodata` and `valid_range` for the labels, and the same after `prediction_` and `sd_`.
    """
    encodings = [_encoding(values, prefix) for prefix in ("", "prediction_", "sd_")]
    if values:
        raise InputError(f"score has no option '{min(values)}'.")
    options = TableOptions(label, block, independent, family, resamples, dict(scheme or {}), task_name)
    options = replace(options, columns=columns or {}, encodings=Encodings(*encodings))
    output = Output(Path(out) if out else None, overwrite)
    with showing_messages(quiet):
        results = score_table(predictions, output, options, name=name, task=task, folds=folds, recalibrate=recalibrate)
    return ResultView(results[-1])


def _encoding(values: dict[str, Any], prefix: str) -> Encoding:
    """Takes its keywords out of `values`."""
    scale, nodata, valid_range = (values.pop(prefix + key, None) for key in ("scale", "nodata", "valid_range"))
    return Encoding(scale, () if nodata is None else tuple(np.ravel(nodata).tolist()), valid_range)


@as_input_errors()
def split(
    task: str | Path = "demo", folds: int | None = None, features: bool = False, *, quiet: bool = False
) -> "pd.DataFrame":
    """`bench split`: a row for each label and fold, with its `role` there. `features` adds the forest's."""
    from canopy_bench.workflows.split import split

    with showing_messages(quiet):
        return split(task, folds=folds, features=features)


@as_input_errors("estimate")
def estimate(result: ResultView | str | Path, task: str | Path, areas: str | Path, **options: Any) -> "pd.DataFrame":
    """`bench estimate`: a row for each polygon of the file `areas`. The keywords are its options."""
    if not isinstance(view := _loaded(result), ResultView):
        raise InputError(f"Give one result to estimate with, of: {', '.join(view)}.")
    return view.estimate(task, areas, **options)


@as_input_errors("transfer")
def transfer(
    result: ResultView | str | Path,
    task: str | Path,
    *,
    out: str | Path | None = None,
    fold: int | None = None,
    overwrite: bool = False,
    resamples: int = RESAMPLES,
    quiet: bool = False,
    **options: Any,
) -> ResultSet:
    """`bench transfer`: a stored result, or all in a run's folder, scored on the labels of another task.

    It also takes `head`, `backbone`, `head_options`, `backbone_options`, `device` and `precision`.
    """
    from canopy_bench.workflows.transferring.transfer import TransferRequest, transfer

    if isinstance(result, ResultSet):
        raise InputError(f"Give the folder of these results, or one of them: {', '.join(result)}.")
    folder = file_of(result.results[0], "model").parent if isinstance(result, ResultView) else Path(result)
    with showing_messages(quiet):
        return ResultSet(
            transfer(TransferRequest(folder, task, out, fold, overwrite, resamples), loading_of(**options))
        )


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
    with as_input_errors():
        known = None if baseline is None else _loaded(baseline).results
        verdict = run_checks(_loaded(results).results, known, limits, tolerances or Tolerances(), only)
    require_judged(verdict)
    if not verdict.passed:
        raise AssertionError(as_text(verdict))


def _loaded(given: Results) -> ResultView | ResultSet:
    return load(given) if isinstance(given, str | Path) else given
