"""The figures of one task, and the one across tasks."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from canopy_bench.core.pictures import as_small_png, styled
from canopy_bench.report.entries import Section
from canopy_bench.report.figures import cost, coverage, errors, examples, skill, transfer, widths
from canopy_bench.report.figures.style import Drawing
from canopy_bench.report.standings import Standings

# By how the names of their figures begin.
_DRAWERS = {
    "transfer": transfer.home_and_abroad,
    "coverage": coverage.overall,
    "rank-histogram": coverage.rank_histogram,
    "coverage-by": coverage.by_bin,
    "interval-ends": widths.interval_ends,
    "label-against-prediction": examples.label_against_prediction,
    "sparsification": errors.sparsification,
    "residuals": errors.residual_map,
    "width-by": widths.by_terrain,
    "maps": examples.maps,
    "suspect-labels": examples.suspects,
    "score-against-cost": cost.score_against_cost,
}


class Picture(NamedTuple):
    png: bytes
    caption: str


def draw_figures(section: Section, colours: Mapping[str, str]) -> dict[str, Picture]:
    """By file name. A figure that the results have no data for is left out."""
    with styled():
        return {f"{d.name}.png": Picture(as_small_png(d.figure), d.caption) for d in drawings(section, colours)}


def draw_standings(standings: Standings, colours: Mapping[str, str]) -> bytes:
    with styled():
        return as_small_png(skill.across_tasks(standings, colours))


def drawings(section: Section, colours: Mapping[str, str], only: str | None = None) -> Iterator[Drawing]:
    """All, or the one that is named."""
    for start, draw in _DRAWERS.items():
        if only is None or only.startswith(start):
            yield from (drawing for drawing in draw(section, colours) if only in (None, drawing.name))
