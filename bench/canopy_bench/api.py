"""The calls that `canopy_bench` offers to Python programs. docs/your-data.md shows them."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from canopy_bench.core.errors import InputError, as_input_errors
from canopy_bench.gate.checks import Limits, Tolerances, run_checks
from canopy_bench.gate.summary import as_text, require_judged
from canopy_bench.results import find_results
from canopy_bench.results.folder import RECORD_FILE, task_folders
from canopy_bench.views import ResultSet, ResultView, model_folder
from canopy_bench.workflows.requests.calls import python_call
from canopy_bench.workflows.requests.models import EstimateRequest, RunRequest, TransferRequest
from canopy_bench.workflows.requests.results import ChecksLimits
from canopy_bench.workflows.requests.scoring import ScoreRequest
from canopy_bench.workflows.requests.shared import TaskOptions
from canopy_bench.workflows.requests.tasks import FetchRequest, PrepareRequest, SplitRequest

if TYPE_CHECKING:
    import pandas as pd

Results = ResultView | ResultSet | str | Path


@python_call("run", RunRequest)
def run(
    task: str | Path | Sequence[str | Path] = TaskOptions.task,
    heads: str | Sequence[str] = RunRequest.heads,
    **options: Any,
) -> Any:
    """Trains heads on a task and returns their `ResultSet`, as `bench run` does.

    For several tasks, or "real", it returns a dict with one for each task's name. If a head or one of several tasks
    fails, the others are still stored before its error is raised.

    >>> results = run("task.toml", ["quantile", "gaussian"], repeats=5, out="results/site")
    """
    from canopy_bench.workflows.run import run

    request = RunRequest(task=task, heads=heads, **options)
    by_task, failures = run(request)
    if failures:
        raise InputError(" ".join(map(str, failures)))
    results = {name: ResultSet(of_task) for name, of_task in by_task.items()}
    return results if request.is_suite else next(iter(results.values()), ResultSet([]))


@python_call("fetch", FetchRequest)
def fetch(*, out: str | Path, **options: Any) -> Path | str:
    """Builds a task as `bench fetch` does, and returns its file or, with `dry_run`, the size of the download.

    >>> task = fetch(bbox=(11.99, 47.63, 12.01, 47.65), year=2022, out="site")
    """
    from canopy_bench.workflows.fetching.fetch import fetch

    return fetch(FetchRequest(out=out, **options))


@python_call("prepare", PrepareRequest)
def describe_task(
    task: str | Path = TaskOptions.task, folds: int | None = None, out: str | Path | None = None, **options: Any
) -> dict[str, Any]:
    """Returns what a task holds and draws its split in the folder `out`, as `bench run --dry-run` does.

    >>> about = describe_task("task.toml", folds=3)
    """
    from canopy_bench.workflows.dry_run import dry_run

    return dry_run(RunRequest(task=task, folds=folds, out=out, **options), str(task))


@as_input_errors()
def load(folder: str | Path) -> Any:
    """Returns the result in a folder `DIR/NAME`, or all those in `DIR` by name, or a suite's by task and name.

    >>> load("results/site")["quantile"].metrics["wis"]
    """
    if (tasks := task_folders(Path(folder))) != [Path(folder)]:
        return {path.name: load(path) for path in tasks}
    results = find_results(Path(folder))
    return ResultView(results[0]) if Path(folder, RECORD_FILE).exists() else ResultSet(results)


@python_call("score", ScoreRequest)
def score(predictions: "pd.DataFrame | str | Path | None" = None, **options: Any) -> ResultView:
    """Scores a table of `predictions`, or else a `map`, as `bench score` does. It stores the result only with `out`.

    With `recalibrate`, it returns the recalibrated result.

    >>> result = score("predictions.csv", columns={"se": "sd"})
    """
    from canopy_bench.workflows.score import score

    return ResultView(score(ScoreRequest(predictions=predictions, **options))[-1])


@python_call("split", SplitRequest)
def split(
    task: str | Path = SplitRequest.task, folds: int | None = None, features: bool = False, **options: Any
) -> "pd.DataFrame":
    """Returns a row for each label and fold, with its `role` there, as `bench split` writes it.

    >>> rows = split("task.toml", folds=3, features=True)
    """
    from canopy_bench.workflows.split import split

    return split(SplitRequest(task=task, folds=folds, features=features, **options))


@python_call("estimate", EstimateRequest)
def estimate(result: ResultView | str | Path, task: str | Path, areas: str | Path, **options: Any) -> "pd.DataFrame":
    """Returns a row for each polygon, as `bench estimate` does. `result` is a trained result or its folder.

    >>> stands = estimate("results/site/forest", "task.toml", "stands.gpkg", threshold=20)
    """
    if not isinstance(view := _loaded(result), ResultView):
        raise InputError(f"Give one result to estimate with, of: {', '.join(view)}.")
    return view.estimate(task, areas, **options)


@python_call("transfer", TransferRequest)
def transfer(result: ResultView | str | Path, task: str | Path, **options: Any) -> ResultSet:
    """Scores a trained `result`, or all in a run's folder, on another task's labels, as `bench transfer` does.

    >>> results = transfer("results/site/forest", "other/task.toml")
    """
    from canopy_bench.workflows.transferring.transfer import transfer

    if isinstance(result, ResultSet):
        raise InputError(f"Give the folder of these results, or one of them: {', '.join(result)}.")
    folder = model_folder(result) if isinstance(result, ResultView) else result
    return ResultSet(transfer(TransferRequest(result=folder, task=task, **options)))


@as_input_errors()
def compare(a: ResultView | str | Path, b: ResultView | str | Path) -> dict[str, Any]:
    """Returns the paired ratios of two results, `a` over `b`, as `bench compare --json` prints them.

    >>> compare("results/site/quantile", "results/site/forest")["wis_ratio"]
    """
    from canopy_bench.workflows.compare import compare, results_at

    for given in (a, b):
        if isinstance(given, ResultSet):
            raise InputError(f"These are several results. Give one of them: {', '.join(given)}.")
    return compare(*(one.results if isinstance(one, ResultView) else results_at(Path(one)) for one in (a, b))).to_json()


@python_call("check", ChecksLimits)
def assert_calibrated(
    results: Results, baseline: Results | None = None, *, tolerances: Tolerances | None = None, **options: Any
) -> None:
    """Raises AssertionError where `bench check` would fail, and InputError where it could not judge.

    `results` and `baseline` are results or their folders. `tolerances` says how much worse the results may be.

    >>> assert_calibrated(score("predictions.parquet"), within={"picp_0.8": 0.03})
    """
    __tracebackhide__ = True
    request = ChecksLimits(**options)
    limits = Limits(request.within, request.at_most, request.at_least)
    known = None if baseline is None else _loaded(baseline).results
    verdict = run_checks(_loaded(results).results, known, limits, tolerances or Tolerances(), request.only)
    require_judged(verdict)
    if not verdict.passed:
        raise AssertionError(as_text(verdict))


def _loaded(given: Results) -> ResultView | ResultSet:
    if isinstance(loaded := load(given) if isinstance(given, str | Path) else given, dict):
        raise InputError(f"These results are of several tasks. Give those of one: {', '.join(loaded)}.")
    return loaded
