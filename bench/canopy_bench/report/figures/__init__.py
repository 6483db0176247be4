"""The figures of one task."""

from collections.abc import Iterator, Mapping

from canopy_bench.core.pictures import as_png, styled
from canopy_bench.report.entries import Section
from canopy_bench.report.figures import cost, coverage, examples, widths
from canopy_bench.report.figures.style import Drawing

_DRAWERS = (
    coverage.overall,
    coverage.by_bin,
    widths.interval_ends,
    examples.label_against_prediction,
    widths.by_terrain,
    examples.maps,
    examples.suspects,
    cost.score_against_cost,
)


def draw_figures(section: Section, colours: Mapping[str, str]) -> dict[str, tuple[bytes, str]]:
    """A PNG and a caption by file name. A figure that the results have no data for is left out."""
    with styled():
        return {f"{name}.png": (as_png(figure), caption) for name, figure, caption in drawings(section, colours)}


def drawings(section: Section, colours: Mapping[str, str]) -> Iterator[Drawing]:
    for draw in _DRAWERS:
        yield from draw(section, colours)
