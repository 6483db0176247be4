"""Results as Python programs and notebooks get them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from canopy_bench.core.errors import InputError, as_input_errors, did_you_mean
from canopy_bench.core.progress import showing_messages
from canopy_bench.core.text import printable
from canopy_bench.io.maps.published import OF_LABEL, OF_TRUE_VALUE
from canopy_bench.report.entries import by_task, section_of
from canopy_bench.results import Result
from canopy_bench.results.folder import PREDICTIONS_FILE, file_of
from canopy_evaluators.bins import PREDICTED
from canopy_evaluators.bootstrap import Estimate

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from canopy_bench.methods.base import Loading
    from canopy_bench.methods.neural.runtime import Runtime
    from canopy_bench.workflows.mapping.stored import StoredModel

_HEADLINES = ("wis", "mae", "r2", "picp_0.8", "mpiw_0.8")
_ROWS_SHOWN = 16


class _View:
    results: Sequence[Result]

    def table(self, end: str = "value") -> "pd.DataFrame":
        """A row a result and a column a metric: their values, or the `low` or `high` end of their 95% intervals."""
        import pandas as pd

        rows = {result.name: _numbers(result.metrics, end) for result in self.results}
        return pd.DataFrame.from_dict(rows, "index", float).rename_axis("result")

    def bins(self, by: str = PREDICTED, end: str = "value") -> "pd.DataFrame":
        """The same in each bin of `predicted_height`, `label_height`, `slope`, `border`, `familiarity` or a task's."""
        import pandas as pd

        _choose(by, [name for result in self.results for name in result.record.bins], "bins")
        rows = [
            {"result": result.name, "bin": part.bin, "labels": part.labels, **_numbers(part.metrics, end)}
            for result in self.results
            for part in result.record.bins.get(by, ())
        ]
        return pd.DataFrame(rows).set_index(["result", "bin"])

    def figures(self) -> dict[str, "Figure"]:
        """Every figure of the report that these results have data for, by name."""
        return self._drawn()

    def plot(self, name: str = "coverage") -> "Figure":
        """One of `figures`."""
        figures = self._drawn(name) or self._drawn()
        return figures[_choose(name, list(figures), "figure")]

    @as_input_errors()
    def _drawn(self, only: str | None = None) -> dict[str, "Figure"]:
        from canopy_bench.core.pictures import as_png, styled
        from canopy_bench.report.figures import drawings
        from canopy_bench.report.figures.style import colours_of

        if len(by_task(self.results)) > 1:
            raise InputError("These results are of several tasks, which share no figure. Load one task's.")
        section = section_of(self.results)
        colours = colours_of(entry.family for entry in section.entries)
        with styled():
            drawn = {drawing.name: drawing.figure for drawing in drawings(section, colours, only)}
        for figure in drawn.values():
            # A notebook then shows it, whether or not pyplot has been imported.
            vars(figure)["_repr_png_"] = partial(as_png, figure)
        return drawn

    def __repr__(self) -> str:
        if not self.results:
            return "No results."
        table = self.table().filter(_HEADLINES).dropna(axis=1, how="all").rename(index=printable)
        tasks = ", ".join(dict.fromkeys(printable(result.record.task.name) for result in self.results))
        rows = table.to_string(max_rows=_ROWS_SHOWN, float_format="%.3f", na_rep="–", index_names=False)
        return f"Task {tasks}:\n{rows}"


class ResultView(_View):
    """One result."""

    def __init__(self, result: Result) -> None:
        self.results = [result]
        self.name, self.fingerprint, self.folder = result.name, result.fingerprint, result.folder
        self.metrics: dict[str, Estimate] = dict(result.metrics)

    @property
    def record(self) -> dict[str, Any]:
        """As `result.json` holds it."""
        return self.results[0].record.to_json()

    @property
    def quantiles_of(self) -> str:
        """What `predict`, `map` and `estimate` are about: 'true value' if the labels had an SD, else 'label'."""
        return OF_TRUE_VALUE if self.results[0].record.true_value_rule else OF_LABEL

    @as_input_errors()
    def predictions(self) -> "pd.DataFrame":
        """A row for each test label."""
        import pandas as pd

        return pd.read_parquet(file_of(self.results[0], PREDICTIONS_FILE))

    @as_input_errors()
    def predict(
        self,
        image: np.ndarray,
        *,
        slope: np.ndarray | None = None,
        allow_unfamiliar: bool = False,
        quiet: bool = False,
        **options: Any,
    ) -> np.ndarray:
        """(bands, dates, rows, columns), in the task's units and with NaN for nodata, to (levels, rows, columns).

        Where the task's labels have an SD, these are quantiles of the true value, without that noise.
        `slope` is (rows, columns), in degrees over 140 m. The other keywords are those of `map`.
        """
        from canopy_bench.workflows.predict import predict_array

        with showing_messages(quiet):
            stored, _ = self._stored(**options)
            return predict_array(stored, image, slope, allow_unfamiliar)

    @as_input_errors()
    def map(
        self,
        task: str | Path,
        out: str | Path,
        *,
        overwrite: bool = False,
        allow_unfamiliar: bool = False,
        quiet: bool = False,
        **options: Any,
    ) -> list[Path]:
        """`bench predict`. It has a keyword for each option: `raw`, `fold`, `head`, `device` and so on."""
        from canopy_bench.workflows.predict import map_task

        with showing_messages(quiet):
            stored, runtime = self._stored(**options)
            return map_task(stored, str(task), Path(out), runtime, overwrite, allow_unfamiliar)

    @as_input_errors()
    def estimate(
        self, task: str | Path, areas: str | Path, out: str | Path | None = None, *, quiet: bool = False, **options: Any
    ) -> "pd.DataFrame":
        """`bench estimate`, with a keyword for each option: `threshold`, `layer` and so on, and those of `map`."""
        from canopy_bench.workflows.estimating.estimate import EstimateRequest, estimate

        asked = {field.name: options.pop(field.name) for field in fields(EstimateRequest) if field.name in options}
        with showing_messages(quiet):
            stored, runtime = self._stored(**options)
            return estimate(stored, EstimateRequest(task, Path(areas), Path(out) if out else None, **asked), runtime)

    def _stored(self, *, raw: bool = False, fold: int | None = None, **options: Any) -> tuple["StoredModel", "Runtime"]:
        from canopy_bench.workflows.mapping.stored import StoredModel

        folder, loading = file_of(self.results[0], "model").parent, loading_of(**options)
        return StoredModel.load(folder, loading, raw=raw, fold=fold), loading.runtime


class ResultSet(_View, Mapping[str, ResultView]):
    """Results by name."""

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


def loading_of(
    *,
    head: str | None = None,
    backbone: str | None = None,
    head_options: Mapping[str, str] | None = None,
    backbone_options: Mapping[str, str] | None = None,
    device: str = "auto",
    precision: str = "auto",
    **unknown: Any,
) -> "Loading":
    """Gather the keywords of every call that loads a stored model."""
    from canopy_bench.methods.base import GivenPlugin, Loading
    from canopy_bench.methods.neural.runtime import Runtime

    if unknown:
        raise InputError(f"This call has no option '{min(unknown)}'. Its keywords are its command's options.")
    plugins = {"head": GivenPlugin(head, head_options or {}), "backbone": GivenPlugin(backbone, backbone_options or {})}
    return Loading(Runtime.choose(device, precision), plugins)


def _numbers(metrics: Mapping[str, Estimate], end: str) -> dict[str, float | None]:
    _choose(end, Estimate._fields, "end")
    return {name: getattr(estimate, end) for name, estimate in metrics.items()}


def _choose(name: str, known: Sequence[str], kind: str) -> str:
    if name not in known:
        raise InputError(f"These results have no {kind} '{name}'. Choose from {', '.join(dict.fromkeys(known))}.")
    return name
