"""This package draws the figures of one task, and the one across tasks."""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path

from matplotlib.figure import Figure

from canopy_bench.core.pictures import as_small_png, styled
from canopy_bench.core.storage import write_whole
from canopy_bench.report.board import Picture
from canopy_bench.report.entries import Section
from canopy_bench.report.figures import calibration, comparison, examples, training, widths
from canopy_bench.report.figures.style import Drawing, colours_of
from canopy_bench.report.standings import Standings

# Each key is how the names of that function's figures begin, so that one figure can be drawn without the rest.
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


def save_figures(sections: Mapping[str, Section], out: Path, form: str) -> list[Path]:
    """Write each figure as a file. Several tasks get a folder each, beside the standings."""
    colours, paths = colours_of(sections.values()), []

    def save(figure: Figure, name: str) -> None:
        written = io.BytesIO()
        figure.savefig(written, format=form, dpi=300)
        paths.append(out / f"{name}.{form}")
        write_whole(paths[-1], written.getvalue())

    with styled():
        for folder, section in sections.items():
            for drawing in drawings(section, colours):
                save(drawing.figure, f"{folder}/{drawing.name}" if len(sections) > 1 else drawing.name)
        if len(sections) > 1 and (standings := Standings.of(sections)).tasks:
            save(comparison.across_tasks(standings, colours), "standings")
    return paths


def drawings(section: Section, colours: Mapping[str, str], only: str | None = None) -> Iterator[Drawing]:
    """Draw all figures, or only the one that is named."""
    for start, draw in _DRAWERS.items():
        if only is None or only.startswith(start):
            yield from (drawing for drawing in draw(section, colours) if only in (None, drawing.name))
