"""The commands that read users' labels, predictions and maps."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from canopy_bench.core.errors import InputError
from canopy_bench.workflows.requests.base import Options, commas, option
from canopy_bench.workflows.requests.shared import TASK, WritesResults, WritesTable

if TYPE_CHECKING:
    from canopy_bench.io.labels import LabelOptions

Numbers = tuple[float, ...]


def _scale(*flags: str) -> Any:
    return option("S", "multiplies the stored values, as 0.01 does centimetres", flags=flags)


def _nodata(*flags: str) -> Any:
    return option("V,V,...", "stored values that mean no value", flags=flags, parse=commas)


def _valid_range(*flags: str) -> Any:
    return option("LOW,HIGH", "drop values outside this, after the scale", flags=flags, parse=commas)


def _label_sd(*flags: str) -> Any:
    return option("COL|NUMBER", "the label's own SD, such as agbd_se", flags=flags)


def _meaning(text: str) -> tuple[str, str]:
    column, _, meaning = text.rpartition("=")  # A column's name may hold one too.
    return column, meaning


def _binned_column(text: str) -> tuple[str, list[str]]:
    column, _, edges = text.partition("=")
    return column.strip().lower(), commas(edges) if edges else []


class LabelValueOptions(Options, heading="values of the labels"):
    scale: float | None = _scale()
    nodata: Sequence[float] = _nodata()
    valid_range: Numbers | None = _valid_range()


class LabelSdOptions(Options, heading="the labels' SD"):
    label_sd: str | None = _label_sd()
    label_sd_scale: float | None = _scale()
    label_sd_nodata: Sequence[float] = _nodata()
    label_sd_valid_range: Numbers | None = _valid_range()


class LabelFileOptions(LabelValueOptions, LabelSdOptions, heading="label files"):
    height: str | None = option("COL", "the label, such as rh98")
    lon: str | None = option("COL", "longitudes or eastings, if their name is not a usual one")
    lat: str | None = option("COL", "likewise, latitudes or northings")
    track: str | None = option("COL", "likewise, tracks")
    shot: str | None = option("COL", "likewise, GEDI shot numbers")
    crs: str | None = option("CRS", "of the coordinates, if the file does not say")
    layer: str | None = option("NAME", "of a GeoPackage")
    year: str | None = option("YEAR|COL|filename", "of the labels, if their file has no usual date column")
    quality_filter: bool = option("", "drop shots that their flags mark as poor; default: yes", True)
    min_sensitivity: float | None = option("S", "keep only shots of at least this sensitivity")
    power_beams: bool = option("", "keep only power beams")
    night: bool = option("", "keep only night shots")

    def label_options(self, *more: str) -> "LabelOptions":
        """Returns these options, and `more` of the request's, as the readers of labels take them."""
        from canopy_bench.io.labels import LabelOptions

        given = self.given(*LabelFileOptions.options, *more)
        return LabelOptions(**{name.removeprefix("label_"): value for name, value in given.items()})


class LabelsRequest(LabelFileOptions, WritesTable):
    """Read and filter GEDI shots into a table."""

    files: Sequence[Path] = option("FILE", "granules, tables, point layers or rasters", positional=True, nargs="+")
    out: Path | None = option("F.parquet|F.csv", "without it, the labels are only counted")
    keep: Sequence[str] = option("COL", "also keep this column; repeats")
    label_sd: str | None = _label_sd("--sd", "--label-sd")  # In `bench score`, --sd is the map's.
    json: bool = option("", "print the counts as JSON")

    def check(self) -> None:
        super().check()
        if not self.out:
            self.refuse("keep", "overwrite", because="is for --out")


class TargetOptions(Options, heading="target and bins"):
    task_name: str | None = option("NAME", "the heading of these labels on a leaderboard")
    target: str | None = option("NAME", "what the labels measure; default: canopy height")
    unit: str | None = option("UNIT", "of the target; default: m")
    levels: Numbers | None = option("T,T,...", "to score a mean and sd at, or of a map's unnamed bands", parse=commas)
    bins: Numbers | None = option("E,E,...", "inner edges of the bins of prediction and label", parse=commas)
    by: Mapping[str, Numbers] = option("COL[=E,E,...]", "also bin by this column; repeats", parse=_binned_column)
    scheme: Mapping[str, Any] = option(
        "", "any of target, unit, levels, edges, columns and suspect", flags=("scheme",), only_in="python"
    )


class MapOptions(Options, heading="published maps"):
    map: Sequence[Path] = option("H.tif", "heights or quantile bands, in one file or many tiles", nargs="+")
    sd: Sequence[Path] = option("SD.tif", "the map's SD", nargs="+")
    map_crs: str | None = option("EPSG:N", "of rasters of --map and --sd that name none")
    overlap: Literal["first", "mean"] | None = option("", "what a label takes where tiles disagree")
    labels: Sequence[Path] = option("FILE", "to score the map against", nargs="+")
    reduce: str | None = option("mean|max|pNN", "of lidar that is at least twice as fine as the map; default: mean")


class PredictionValueOptions(Options, heading="values of the predictions or the map, and of their SD"):
    prediction_scale: float | None = _scale("--map-scale", "--prediction-scale")
    prediction_nodata: Sequence[float] = _nodata("--map-nodata", "--prediction-nodata")
    prediction_valid_range: Numbers | None = _valid_range("--map-valid-range", "--prediction-valid-range")
    sd_scale: float | None = _scale()
    sd_nodata: Sequence[float] = _nodata()
    sd_valid_range: Numbers | None = _valid_range()


class ScoreRequest(TargetOptions, MapOptions, PredictionValueOptions, LabelFileOptions, WritesResults):
    """Evaluate a prediction table or a published map."""

    predictions: Any = option("TABLE", "the predictions, as CSV or Parquet", positional=True, nargs="?")
    task: str | Path | None = option(TASK, "score on this task's test labels, and join its results")
    folds: int | None = option("K", "as given to `bench run` or `bench split` for that task")
    name: str | None = option("NAME", "of the result; in a shell, the file's by default")
    label: str | None = option("COL", "the column of labels; default: label")
    columns: Mapping[str, str] = option(
        "COL=MEANING",
        "what a column of the table is, as in se=sd, lower,upper=80% or error=ignore; repeats",
        flags=("--column",),
        parse=_meaning,
    )
    block: str | None = option("COL", "the column of blocks; default: block, else squares formed from coordinates")
    independent: bool = option("", "declare that the labels are not clustered")
    family: str | None = option("NAME", "of mean and sd: gaussian (default), log-gaussian, gamma, laplace or logistic")
    recalibrate: bool = option("", "also fit conformal intervals, and score them on other blocks")
    out_of_fold: bool = option("", "recalibrate on all rows outside each test fold, predicted by their inner_fold")
    out: Path | None = option("DIR", "for the results; in a shell, results/scores or results/TASK by default")

    def check(self) -> None:
        super().check()
        if (self.predictions is None) != bool(self.map):
            raise InputError("Give either a prediction table or --map.")
        if self.map or not (self.recalibrate and self.task and (self.folds or 1) > 1):
            self.refuse("out_of_fold", because="is for a table with --task, --folds and --recalibrate")
        if self.map:
            self.refuse("columns", because="is for a table")
        else:
            of_label_files = [name for name in LabelFileOptions.options if name not in LabelValueOptions.options]
            self.refuse(*MapOptions.options, *of_label_files, because="is for --map")
        if self.task:
            settled = ["block", "independent", "labels", "reduce", *LabelFileOptions.options, *TargetOptions.options]
            if self.map:
                settled.append("label")
            if self.map and not self.sd:
                settled.remove("levels")  # They then name the map's bands.
            self.refuse(*settled, because="cannot go with --task, which settles it")
        elif not self.map:
            if self.folds is not None:
                raise InputError("--folds belongs to a task. Give --task too, or leave it out.")
        elif self.labels:
            self.refuse("label", "folds", because="is not for --labels, whose label column is --height")
        else:
            raise InputError("A map needs labels to be scored against. Give --labels FILE or --task FILE.toml.")
