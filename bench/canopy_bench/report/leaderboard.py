"""These calls write a leaderboard, add to one, and check that it still follows from its records."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError, did_you_mean
from canopy_bench.core.progress import log
from canopy_bench.core.text import printable
from canopy_bench.report import board
from canopy_bench.report.board import PROFILES, Board, Manifest, Page, Picture
from canopy_bench.report.board_changes import is_same, refuse_to_lose_repeats, with_profiles, with_results, without
from canopy_bench.report.entries import Section, by_task, section_of
from canopy_bench.report.pages import QUOTED, STANDINGS_FIGURE, SUBMISSIONS, text_files
from canopy_bench.report.questions import QUANTILE, TERRAINS
from canopy_bench.report.standings import Standings
from canopy_bench.report.table import paragraph
from canopy_bench.results import Result
from canopy_bench.results.folder import folder_name
from canopy_bench.results.profiles import Profile, profile_bytes
from canopy_bench.results.record import Bin
from canopy_bench.scoring.held_out import on_shared_labels
from canopy_evaluators.metrics import LEAST, MOST

_SHOW_NO_LABEL = ("transfer", "coverage", "rank-histogram", "sparsification", "width-by", "score-", "training-")
"""Figures whose names begin so show no single label, place or imagery."""


@dataclass(frozen=True)
class Publishing:
    """These options say how results are shown. A leaderboard remembers each."""

    paper: bool | None = None
    metrics_only: Collection[str] = ()
    """Tasks whose imagery, labels and predictions must not be shown."""
    credits: Mapping[str, str] = field(default_factory=dict)


def write_leaderboard(
    results: Sequence[Result], out: Path, publishing: Publishing, profiles: Sequence[Profile] = ()
) -> None:
    """Make `out` hold these results and no others, as the report of a run does."""
    with board.editing(out):
        sections = _sections({}, results, overwrite=False)
        _write(out, [], sections, profiles, _with_options(Manifest(), publishing, sections))


def update_leaderboard(
    results: Sequence[Result],
    out: Path,
    publishing: Publishing,
    profiles: Sequence[Profile] = (),
    *,
    remove: Collection[str] = (),
    overwrite: bool = False,
) -> None:
    """Add to what `out` holds, and remove only what is named. With neither, write it again from its records."""
    if tuning := next((result for result in results if result.record.task.validating), None):
        raise InputError(
            f"'{printable(tuning.name)}' was scored on inner folds, which is for tuning and has no place on a "
            "leaderboard. Run it without --validate."
        )
    with board.editing(out):
        before = board.read_board(out, missing_ok=True)
        held, held_profiles = without(before, remove)
        sections = _sections(held, results, overwrite=overwrite)
        all_profiles = with_profiles(held_profiles, profiles, overwrite=overwrite)
        if not sections and not all_profiles:
            raise InputError(f"{out} would hold nothing. Give one or more folders of results, such as results/demo.")
        names = _task_names(sections.values())
        if unknown := {*publishing.metrics_only, *publishing.credits} - names:
            name = min(unknown)
            raise InputError(f"No result is of a task named '{printable(name)}'.{did_you_mean(name, names)}")
        submitted = {old.name for of_page in held.values() for old in of_page if old.name in before.manifest.submitted}
        submitted |= {result.name for result in results if result.record.sources}
        manifest = _with_options(_remembered(before), publishing, sections).replaced(submitted=sorted(submitted))
        _write(out, before.pages, sections, all_profiles, manifest, redraw=not (results or profiles or remove))


def stale_files(out: Path, results: Sequence[Result] = (), profiles: Sequence[Profile] = ()) -> list[str]:
    """List what differs from what the stored records give, and any `results` or `profiles` that are not held."""
    if board.is_half_written(out):
        return ["its last change was interrupted"]
    held = board.read_board(out)
    changed = [page.folder for page in held.pages if _digest(page.section) != page.digest]
    stale = [f"{folder}: its records changed after its figures were drawn" for folder in changed]
    for result in results:
        if not any(old.fingerprint == result.fingerprint and is_same(old, result) for old in held.results):
            stale.append(printable(f"records: they do not hold this {result.name} of {result.record.task.name}"))
    if not set(map(profile_bytes, profiles)) <= set(map(profile_bytes, held.profiles)):
        stale.append(f"records/{PROFILES}: they do not hold the given profiles")
    for path, text in text_files(held).items():
        if not (out / path).is_file() or (out / path).read_text("utf-8", "replace") != text:
            stale.append(path)
    return stale + [path for path in held.manifest.files if not (out / path).is_file() and path not in stale]


def terminal_standings(results: Sequence[Result], beside: Path | None = None) -> str:
    """Give the standings over these results' tasks. The records of the leaderboard `beside` join them there."""
    given = {(result.fingerprint, result.name) for result in results}
    fingerprints, names = {result.fingerprint for result in results}, _task_names(sections_of(results).values())
    held = held_results(beside) if beside else []
    joining = [old for old in held if old.fingerprint in fingerprints and (old.fingerprint, old.name) not in given]
    standings = Standings.of(sections_of([*results, *joining]))
    if not standings.tasks:
        return ""
    sentences = [standings.headline(), *standings.limits()]
    if beside and (absent := names - {old.record.task.name for old in held if old.fingerprint in fingerprints}):
        sentences.append(f"{beside} has no results on the same labels and folds of {', '.join(sorted(absent))}.")
    tables = [table.terminal() for table in (standings.by_task(intervals=False), standings.table()) if table.rows]
    return "\n\n".join([*tables, paragraph(" ".join(sentences))])


def held_results(out: Path) -> list[Result]:
    return board.read_board(out).results


def sections_of(results: Sequence[Result]) -> dict[str, Section]:
    """Group results by task, under the names that their pages would have."""
    pages: dict[str, list[Result]] = {}
    for of_task in by_task(results):
        pages[_new_folder(of_task[0], pages)] = of_task
    return {folder: section_of(of_task) for folder, of_task in pages.items()}


def _write(
    out: Path,
    old_pages: Sequence[Page],
    sections: Mapping[str, Section],
    profiles: Sequence[Profile],
    manifest: Manifest,
    *,
    redraw: bool = False,
) -> None:
    from canopy_bench.report.figures import draw_standings
    from canopy_bench.report.figures.style import colours_of

    colours, pages = colours_of(sections.values()), []
    for folder, section in sections.items():
        stored = _cut_down(section, (manifest.credits or {}).get(section.task.name))
        old = next((page for page in old_pages if page.folder == folder), None)
        figures = _updated_figures(old, section, stored, colours, redraw=redraw) if old else _draw(section, colours)
        if not _task_names([section]).isdisjoint(manifest.metrics_only or ()):
            figures = {name: figure for name, figure in figures.items() if name.startswith(_SHOW_NO_LABEL)}
        pages.append(Page(folder, stored, figures, _digest(section)))
    new = Board(manifest, pages, profiles)
    derived = {path: text.encode() for path, text in text_files(new).items()}
    standings = Standings.of({page.folder: page.section for page in pages})
    if len(pages) > 1 and standings.tasks:
        derived[STANDINGS_FIGURE] = draw_standings(standings, colours)
    board.write_board(out, new, derived)


def _draw(section: Section, colours: Mapping[str, str]) -> dict[str, Picture]:
    from canopy_bench.report.figures import draw_figures

    return {name: figure._replace(shows=section.keys) for name, figure in draw_figures(section, colours).items()}


def _updated_figures(
    old: Page, section: Section, stored: Section, colours: Mapping[str, str], *, redraw: bool
) -> dict[str, Picture]:
    """Draw again the few figures that the `stored` records suffice for.

    The others need a result's own folder. They are kept for as long as they show one of the page's results, and
    results that come later get figures of their own.
    """
    held = {name: figure for name, figure in old.figures.items() if figure.png}
    given = [entry for entry in section.entries if entry.first.figures]
    if len(given) == len(section.entries):
        return _draw(section, colours)
    if not given and not redraw and _digest(section) == old.digest:
        return held
    from_records = _draw(stored, colours)
    kept = {name: figure for name, figure in held.items() if name not in from_records and figure.shows & section.keys}
    shown = {key for figure in kept.values() for key in figure.shows}
    added = Section([entry for entry in given if entry.key not in shown])
    for name, figure in (_draw(added, colours) if added.entries else {}).items():
        if name not in from_records:
            kept[name.replace(".png", f".{digest(sorted(added.keys))[:8]}.png")] = figure
    figures = from_records | kept
    return {name: figures[name] for name in [*held, *figures] if name in figures}


def _sections(held: Mapping[str, Sequence[Result]], new: Sequence[Result], *, overwrite: bool) -> dict[str, Section]:
    """Give each page's results by its folder, which a task keeps for as long as it is held."""
    pages = dict(held)
    folders = {results[0].fingerprint: folder for folder, results in held.items()}
    for of_task in by_task(new):
        folder = folders.get(of_task[0].fingerprint) or _new_folder(of_task[0], pages)
        joined = with_results(folder, held.get(folder, ()), of_task, overwrite=overwrite)
        if not overwrite:
            refuse_to_lose_repeats(folder, held.get(folder, ()), joined)
        pages[folder] = on_shared_labels(joined)
        folders[of_task[0].fingerprint] = folder
    in_order = by_task(result for results in pages.values() for result in results)
    return {folders[results[0].fingerprint]: section_of(results) for results in in_order}


def _new_folder(result: Result, pages: Mapping[str, Sequence[Result]]) -> str:
    task = result.record.task
    folder = re.sub(r"[^a-z0-9]+", "-", task.name.lower()).strip("-")[:40] or "task"
    if folder not in (*pages, "records", QUOTED, PROFILES, SUBMISSIONS):
        return folder_name(folder)
    own = f"{folder}-{task.fingerprint[:8]}"
    if folder in pages and pages[folder][0].record.task.name == task.name:
        log.warning(
            f"The page {folder} has other labels, splits or bins than these results of {printable(task.name)}, so "
            f"they get the page {own}. To drop the first, pass --remove {folder}."
        )
    return own


def _task_names(sections: Iterable[Section]) -> set[str]:
    """Name the tasks whose labels these pages show. A transfer shows those of the task that it was tested on."""
    tasks = [result.record.task for section in sections for result in section.results]
    return {task.name for task in tasks} | {task.transfer.target for task in tasks if task.transfer}


def _remembered(held: Board) -> Manifest:
    if held.manifest.metrics_only is not None:
        return held.manifest
    # Version 0.2 did not store these. A task that it showed no label of stays so, and each keeps its credit.
    sections = [page.section for page in held.pages]
    shown = [page.section for page in held.pages if not all(name.startswith(_SHOW_NO_LABEL) for name in page.figures)]
    credits = {section.task.name: section.task.credit for section in sections if section.task.credit}
    return held.manifest.replaced(metrics_only=sorted(_task_names(sections) - _task_names(shown)), credits=credits)


def _with_options(before: Manifest, publishing: Publishing, sections: Mapping[str, Section]) -> Manifest:
    """Join the new options to the remembered ones, and forget those of tasks that have gone."""
    names, credits = _task_names(sections.values()), {**(before.credits or {}), **publishing.credits}
    return Manifest(
        paper=before.paper if publishing.paper is None else publishing.paper,
        metrics_only=sorted(names & {*(before.metrics_only or ()), *publishing.metrics_only}),
        credits={name: text for name, text in credits.items() if name in names},
    )


def _cut_down(section: Section, credit: str | None) -> Section:
    """Keep what the text needs: no single label, and of the bins only the first seed's that tables show."""
    shown = ["rmse", "bias", *map(section.at_coverage, ("picp", "mpiw", "clean_picp"))]
    shown += [end + name for name in shown for end in (LEAST, MOST)]
    statistics = ("count", "pinball", "absolute_error", section.at_coverage("mpiw"))

    def cut(part: Bin) -> Bin:
        return part.replaced(metrics={name: part.metrics[name] for name in shown if name in part.metrics})

    results = []
    for entry in section.entries:
        for result in entry.seeds:
            binnings = result.record.bins if result is entry.first else {}
            bins = {binning: tuple(map(cut, parts)) for binning, parts in binnings.items()}
            suspects = result.record.suspects.replaced(listed=())
            task = result.record.task.replaced(credit=credit or result.record.task.credit)
            record = result.record.replaced(task=task, bins=bins, suspects=suspects, recalibration=())
            kept = result.sums.statistics if record.sources else statistics  # A submission's metrics are checked.
            results.append(Result(record, result.sums.reduced(kept, TERRAINS if entry.name == QUANTILE else ())))
    return section_of(results)


def _digest(section: Section) -> str:
    return digest([(result.name, result.metrics) for result in section.results])
