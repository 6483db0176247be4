"""This package draws the figures of one task, and the one across tasks."""

from collections.abc import Iterator, Mapping

from canopy_bench.core.pictures import as_small_png, styled
from canopy_bench.report.board import Picture
from canopy_bench.report.entries import Section
from canopy_bench.report.figures import calibration, comparison, examples, training, widths
from canopy_bench.report.figures.style import Drawing
from canopy_bench.report.standings import Standings

# Each function is listed by how the names of its figures begin.
_DRAWERS = {
    "transfer": calibration.transfer,
    "coverage": calibration.overall,
    "rank-histogram": calibration.rank_histogram,
    "coverage-by": calibration.by_bin,
    "interval-ends": widths.interval_ends,
    "label-against-prediction": examples.label_against_prediction,
    "sparsification": widths.sparsification,
    "residuals": widths.residual_map,
    "width-by": widths.by_terrain,
    "maps": examples.maps,
    "suspect-labels": examples.suspects,
    "score-against-cost": comparison.score_against_cost,
    "training-curves": training.training_curves,
}


def draw_figures(section: Section, colours: Mapping[str, str]) -> dict[str, Picture]:
    """Draw a task's figures, by file name. One that the results have no data for is left out."""
    with styled():
        return {f"{d.name}.png": Picture(as_small_png(d.figure), d.caption) for d in drawings(section, colours)}


def draw_standings(standings: Standings, colours: Mapping[str, str]) -> bytes:
    with styled():
        return as_small_png(comparison.across_tasks(standings, colours))


def drawings(section: Section, colours: Mapping[str, str], only: str | None = None) -> Iterator[Drawing]:
    """Draw all figures, or only the one that is named."""
    for start, draw in _DRAWERS.items():
        if only is None or only.startswith(start):
            yield from (drawing for drawing in draw(section, colours) if only in (None, drawing.name))
