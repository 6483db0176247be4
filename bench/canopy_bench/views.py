"""Results as Python programs and notebooks get them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tabulate import tabulate

from canopy_bench.core.errors import InputError, as_input_errors, did_you_mean
from canopy_bench.core.text import printable
from canopy_bench.io.maps.published import OF_LABEL, OF_TRUE_VALUE
from canopy_bench.report.entries import by_task, section_of
from canopy_bench.report.table import number
from canopy_bench.results import Result
from canopy_bench.results.folder import PREDICTIONS_FILE, file_of
from canopy_bench.workflows.requests.calls import python_call
from canopy_bench.workflows.requests.models import AppliesModel, EstimateRequest, PredictRequest
from canopy_bench.workflows.requests.results import FiguresRequest
from canopy_evaluators.bins import PREDICTED
from canopy_evaluators.intervals import Estimate

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_HEADLINES = ("wis", "mae", "r2", "picp_0.8", "mpiw_0.8")
_ROWS_SHOWN = 16


class _View:
    results: Sequence[Result]

    @as_input_errors()
    def table(self, end: str = "value") -> "pd.DataFrame":
        """Returns a row for each result and a column for each metric, as in `results.table("low")["wis"]`.

        `end` is "value", or the "low" or "high" end of the 95% intervals.
        """
        import pandas as pd

        rows = {result.name: _numbers(result.metrics, end) for result in self.results}
        return pd.DataFrame.from_dict(rows, "index", float).rename_axis("result")

    @as_input_errors()
    def bins(self, by: str = PREDICTED, end: str = "value") -> "pd.DataFrame":
        """Returns `table` for each bin, as in `results.bins("slope")["picp_0.8"]`.

        `by` is "predicted_height", "label_height", "slope", "border", "familiarity" or a column of the task.
        """
        import pandas as pd

        _choose(by, [name for result in self.results for name in result.record.bins], "bins")
        rows = [
            {"result": result.name, "bin": part.bin, "labels": part.labels, **_numbers(part.metrics, end)}
            for result in self.results
            for part in result.record.bins.get(by, ())
        ]
        return pd.DataFrame(rows).set_index(["result", "bin"])

    def figures(self) -> dict[str, "Figure"]:
        """Returns each figure that these results have data for, by name, as in `results.figures()["coverage"]`."""
        return self._drawn()

    def plot(self, name: str = "coverage") -> "Figure":
        """Returns the one of `figures` that has this name, as in `results.plot("coverage").savefig("a.png")`."""
        figures = self._drawn(name) or self._drawn()
        return figures[_choose(name, list(figures), "figure")]

    @python_call("figures", FiguresRequest)
    def save_figures(self, out: str | Path = FiguresRequest.out, **options: Any) -> list[Path]:
        """Writes each of `figures` as a file, as `bench figures` does, and returns their paths.

        >>> paths = results.save_figures("figures", format="svg")
        """
        from canopy_bench.report.figures import save_figures
        from canopy_bench.report.leaderboard import sections_of

        request = FiguresRequest(out=out, **options)
        return save_figures(sections_of(self.results), request.out, request.format)

    @as_input_errors()
    def _drawn(self, only: str | None = None) -> dict[str, "Figure"]:
        from canopy_bench.core.pictures import as_png, styled
        from canopy_bench.report.figures import drawings
        from canopy_bench.report.figures.style import colours_of

        if len(by_task(self.results)) > 1:
            raise InputError("These results are of several tasks, which share no figure. Load one task's.")
        section = section_of(self.results)
        colours = colours_of([section])
        with styled():
            drawn = {drawing.name: drawing.figure for drawing in drawings(section, colours, only)}
        for figure in drawn.values():
            # A notebook then shows it, whether or not pyplot has been imported.
            vars(figure)["_repr_png_"] = partial(as_png, figure)
        return drawn

    def __repr__(self) -> str:
        if not self.results:
            return "No results."
        values = {result.name: _numbers(result.metrics, "value") for result in self.results[:_ROWS_SHOWN]}
        shown = [name for name in _HEADLINES if any(row.get(name) is not None for row in values.values())]
        rows = [[printable(result), *(number(row.get(name), 3) for name in shown)] for result, row in values.items()]
        table = tabulate(rows, ["", *shown], "plain", disable_numparse=True)
        tasks = ", ".join(dict.fromkeys(printable(result.record.task.name) for result in self.results))
        rest = len(self.results) - _ROWS_SHOWN
        return f"Task {tasks}:\n{table}" + (f"\nand {rest} more" if rest > 0 else "")


class ResultView(_View):
    """This is one result. `metrics` has an `Estimate(value, low, high)` for each metric."""

    def __init__(self, result: Result) -> None:
        self.results = [result]
        self.name, self.fingerprint, self.folder = result.name, result.fingerprint, result.folder
        self.metrics: dict[str, Estimate] = dict(result.metrics)

    @property
    def record(self) -> dict[str, Any]:
        """The record is a dict, as `result.json` holds it."""
        return self.results[0].record.to_json()

    @property
    def quantiles_of(self) -> str:
        """`predict`, `map` and `estimate` are about the 'true value' if the labels had an SD, else the 'label'."""
        return OF_TRUE_VALUE if self.results[0].record.true_value_rule else OF_LABEL

    @as_input_errors()
    def predictions(self) -> "pd.DataFrame":
        """Returns a row for each test label, as in `result.predictions()["quantile_0.5"]`."""
        import pandas as pd

        return pd.read_parquet(file_of(self.results[0], PREDICTIONS_FILE))

    @python_call("predict", AppliesModel)
    def predict(
        self,
        image: "np.ndarray | pd.DataFrame",
        *,
        slope: np.ndarray | None = None,
        elevation: np.ndarray | None = None,
        **options: Any,
    ) -> Any:
        """Returns the quantiles of an image, of shape (levels, rows, columns). `quantiles_of` says of what.

        `image` is (bands, dates, rows, columns), in the task's units and with NaN or a mask for nodata.
        `slope` is (rows, columns), in degrees over 140 m. A forest or a blend that was trained with a DEM
        needs `elevation`, of that shape, in metres.
        A result of a table takes a DataFrame instead, and returns it with the predictions as further columns.

        >>> quantiles = result.predict(raster.read(masked=True)[:, None])
        """
        import pandas as pd

        from canopy_bench.workflows.predict import predict_array, predict_frame

        request = AppliesModel(result=model_folder(self), **options)
        if not isinstance(image, pd.DataFrame):
            return predict_array(request, image, slope, elevation)
        if slope is not None or elevation is not None:
            raise InputError("`slope` and `elevation` are for an image. Leave them out for a DataFrame.")
        return predict_frame(request, image)

    @python_call("predict", PredictRequest)
    def map(self, task: str | Path, out: str | Path, **options: Any) -> list[Path]:
        """Writes a GeoTIFF for each scene of a task, as `bench predict` does, and returns their paths.

        >>> paths = result.map("task.toml", "map.tif")
        """
        from canopy_bench.workflows.predict import map_task

        return map_task(PredictRequest(result=model_folder(self), task=task, out=out, **options))

    @python_call("estimate", EstimateRequest)
    def estimate(
        self, task: str | Path, areas: str | Path, out: str | Path | None = None, **options: Any
    ) -> "pd.DataFrame":
        """Returns a row for each polygon, with its mean and total and their intervals, as `bench estimate` does.

        >>> stands = result.estimate("task.toml", "stands.gpkg", threshold=20)
        """
        from canopy_bench.workflows.estimating.estimate import estimate

        return estimate(EstimateRequest(result=model_folder(self), task=task, areas=areas, out=out, **options))


class ResultSet(_View, Mapping[str, ResultView]):
    """This maps names to results, as in `results["quantile"]`."""

    def __init__(self, results: Sequence[Result]) -> None:
        self.results = results

    def __getitem__(self, name: str) -> ResultView:
        for result in self.results:
            if result.name == name:
                return ResultView(result)
        raise KeyError(f"There is no result '{name}'.{did_you_mean(str(name), self)}")

    def __iter__(self) -> Iterator[str]:
        return (result.name for result in self.results)

    def __len__(self) -> int:
        return len(self.results)


def model_folder(result: ResultView) -> Path:
    return file_of(result.results[0], "model").parent


def _numbers(metrics: Mapping[str, Estimate], end: str) -> dict[str, float | None]:
    _choose(end, Estimate._fields, "end")
    return {name: getattr(estimate, end) for name, estimate in metrics.items()}


def _choose(name: str, known: Sequence[str], kind: str) -> str:
    if name not in known:
        raise InputError(f"These results have no {kind} '{name}'. Choose from {', '.join(dict.fromkeys(known))}.")
    return name
