"""The figures of one page of a leaderboard, as its results come and go.

Records suffice for a few figures, which are drawn again. The others need a result's own folder. They are kept for as
long as they show one of the page's results, and results that come later get figures of their own.
"""

from collections.abc import Mapping
from typing import NamedTuple

from canopy_bench.core.digests import digest
from canopy_bench.report.entries import Section

_OF_ALL_LABELS = ("transfer", "coverage", "rank-histogram", "sparsification", "width-by", "score-against-cost")


class Figure(NamedTuple):
    png: bytes
    caption: str
    shows: frozenset[str]
    """The `Entry.key` of each result that it was drawn from."""


def shows_single_labels(name: str) -> bool:
    """Tell whether a figure may show a label, a place or imagery."""
    return not name.startswith(_OF_ALL_LABELS)


def figures_of(section: Section, colours: Mapping[str, str]) -> dict[str, Figure]:
    from canopy_bench.report.figures import draw_figures

    pictures = draw_figures(section, colours)
    return {name: Figure(picture.png, picture.caption, section.keys) for name, picture in pictures.items()}


def updated_figures(
    held: Mapping[str, Figure], section: Section, records: Section, colours: Mapping[str, str]
) -> dict[str, Figure]:
    """Update a page's figures. `records` is its `section` as the leaderboard stores it."""
    given = [entry for entry in section.entries if entry.first.figures]
    if len(given) == len(section.entries):
        return figures_of(section, colours)
    from_records = figures_of(records, colours)
    kept = {name: figure for name, figure in held.items() if name not in from_records and figure.shows & section.keys}
    shown = {key for figure in kept.values() for key in figure.shows}
    added = Section([entry for entry in given if entry.key not in shown])
    for name, figure in (figures_of(added, colours) if added.entries else {}).items():
        if name not in from_records:
            kept[name.replace(".png", f".{digest(sorted(added.keys))[:8]}.png")] = figure
    figures = from_records | kept
    return {name: figures[name] for name in [*held, *figures] if name in figures}
