"""These calls write a leaderboard, add to one, and check that it still follows from its records."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError, did_you_mean
from canopy_bench.core.progress import log
from canopy_bench.core.text import printable
from canopy_bench.report import board
from canopy_bench.report.board import ListedPage, Manifest, Page, Picture
from canopy_bench.report.board_changes import is_same, with_profiles, with_results, without
from canopy_bench.report.entries import Section, by_task, section_of
from canopy_bench.report.pages import PROFILES, QUOTED, STANDINGS_FIGURE, SUBMISSIONS, text_files
from canopy_bench.report.questions import QUANTILE, TERRAINS
from canopy_bench.report.standings import Standings
from canopy_bench.report.table import paragraph
from canopy_bench.results import Result
from canopy_bench.results.folder import RECORD_FILE, SUMS_FILE, folder_name, npz_bytes, record_bytes
from canopy_bench.results.profiles import PROFILE_FILE, Profile, load_profile, profile_bytes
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
        _write(out, [], _sections({}, results, overwrite=False), publishing, profiles)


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
        manifest = board.read_manifest(out)
        if manifest.parts is None and manifest.files:
            raise InputError(f"An earlier version left {out} unfinished. Restore it, or choose another --out.")
        pages = board.read_pages(out, manifest)
        held, held_profiles = without(pages, [load_profile(out / path) for path in manifest.profiles], remove)
        sections = _sections(held, results, overwrite=overwrite)
        all_profiles = with_profiles(held_profiles, profiles, overwrite=overwrite)
        if not sections and not all_profiles:
            raise InputError(f"{out} would hold nothing. Give one or more folders of results, such as results/demo.")
        before, names = _remembered(manifest, pages), _task_names(sections.values())
        if unknown := {*publishing.metrics_only, *publishing.credits} - names:
            name = min(unknown)
            raise InputError(f"No result is of a task named '{printable(name)}'.{did_you_mean(name, names)}")
        publishing = Publishing(
            before.paper if publishing.paper is None else publishing.paper,
            names & {*before.metrics_only, *publishing.metrics_only},
            {name: text for name, text in {**before.credits, **publishing.credits}.items() if name in names},
        )
        _write(out, pages, sections, publishing, all_profiles, redraw=not (results or profiles or remove))


def stale_files(out: Path, results: Sequence[Result] = (), profiles: Sequence[Profile] = ()) -> list[str]:
    """List what differs from what the stored records give, and any `results` or `profiles` that are not held."""
    if board.is_half_written(out):
        return ["its last change was interrupted"]
    manifest = _finished_manifest(out)
    pages, held_profiles = board.read_pages(out, manifest), [load_profile(out / path) for path in manifest.profiles]
    changed = [page.folder for page in pages if _digest(page.section) != page.digest]
    stale = [f"{folder}: its records changed after its figures were drawn" for folder in changed]
    held = [seed for page in pages for entry in page.section.entries for seed in entry.seeds]
    for result in results:
        if not any(old.fingerprint == result.fingerprint and is_same(old, result) for old in held):
            stale.append(printable(f"records: they do not hold this {result.name} of {result.record.task.name}"))
    if not set(map(profile_bytes, profiles)) <= set(map(profile_bytes, held_profiles)):
        stale.append(f"records/{PROFILES}: they do not hold the given profiles")
    for path, text in text_files(pages, manifest.paper, held_profiles).items():
        if not (out / path).is_file() or (out / path).read_text("utf-8", "replace") != text:
            stale.append(path)
    return stale + [path for path in manifest.files if not (out / path).is_file() and path not in stale]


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
    pages = board.read_pages(out, _finished_manifest(out))
    return [seed for page in pages for entry in page.section.entries for seed in entry.seeds]


def sections_of(results: Sequence[Result]) -> dict[str, Section]:
    """Group results by task, under the names that their pages would have."""
    pages: dict[str, list[Result]] = {}
    for of_task in by_task(results):
        pages[_new_folder(of_task[0], pages)] = of_task
    return {folder: section_of(of_task) for folder, of_task in pages.items()}


def _finished_manifest(out: Path) -> Manifest:
    manifest = board.read_manifest(out)
    if manifest.parts is None:
        raise InputError(f"{out} holds no finished leaderboard. Write one with `bench leaderboard DIR --out {out}`.")
    return manifest


def _write(
    out: Path,
    old_pages: Sequence[Page],
    sections: Mapping[str, Section],
    publishing: Publishing,
    profiles: Sequence[Profile],
    *,
    redraw: bool = False,
) -> None:
    from canopy_bench.report.figures import draw_figures, draw_standings
    from canopy_bench.report.figures.style import colours_of

    colours = colours_of(sections.values())

    def draw(section: Section) -> dict[str, Picture]:
        return {name: figure._replace(shows=section.keys) for name, figure in draw_figures(section, colours).items()}

    files: dict[str, bytes] = {}
    pages, listings = [], []
    for folder, section in sections.items():
        records = _records(folder, section, publishing.credits.get(section.task.name))
        stored = section_of(records.values())
        old = next((page for page in old_pages if page.folder == folder), None)
        figures = _updated_figures(old, section, stored, draw, redraw=redraw) if old else draw(section)
        if not _task_names([section]).isdisjoint(publishing.metrics_only):
            figures = {name: figure for name, figure in figures.items() if name.startswith(_SHOW_NO_LABEL)}
        files |= {f"{folder}/{name}": figure.png for name, figure in figures.items()}
        for path, result in records.items():
            files[f"{path}/{RECORD_FILE}"] = record_bytes(result.record)
            files[f"{path}/{SUMS_FILE}"] = npz_bytes(result.sums.to_arrays())
        pages.append(page := Page(folder, stored, figures, _digest(section)))
        captions = {name: figure.caption for name, figure in figures.items()}
        shows = {name: sorted(figure.shows) for name, figure in figures.items() if figure.shows != section.keys}
        listings.append(
            ListedPage(folder=folder, records=[*records], figures=captions, shows=shows, digest=page.digest)
        )
    standings = Standings.of({page.folder: page.section for page in pages})
    if len(pages) > 1 and standings.tasks:
        files[STANDINGS_FIGURE] = draw_standings(standings, colours)
    files |= {path: text.encode() for path, text in text_files(pages, bool(publishing.paper), profiles).items()}
    numbered = {f"records/{PROFILES}/{number}": profile for number, profile in enumerate(profiles, 1)}
    files |= {f"{path}/{PROFILE_FILE}": profile_bytes(profile) for path, profile in numbered.items()}
    manifest = Manifest(
        paper=bool(publishing.paper),
        metrics_only=sorted(publishing.metrics_only),
        credits=dict(publishing.credits),
        parts=listings,
        profiles=list(numbered),
    )
    board.replace_files(out, files, manifest)


def _updated_figures(
    old: Page, section: Section, stored: Section, draw: Callable[[Section], dict[str, Picture]], *, redraw: bool
) -> dict[str, Picture]:
    """Draw again the few figures that the `stored` records suffice for.

    The others need a result's own folder. They are kept for as long as they show one of the page's results, and
    results that come later get figures of their own.
    """
    held = {name: figure for name, figure in old.figures.items() if figure.png}
    given = [entry for entry in section.entries if entry.first.figures]
    if len(given) == len(section.entries):
        return draw(section)
    if not given and not redraw and _digest(section) == old.digest:
        return held
    from_records = draw(stored)
    kept = {name: figure for name, figure in held.items() if name not in from_records and figure.shows & section.keys}
    shown = {key for figure in kept.values() for key in figure.shows}
    added = Section([entry for entry in given if entry.key not in shown])
    for name, figure in (draw(added) if added.entries else {}).items():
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
        pages[folder] = on_shared_labels(with_results(folder, held.get(folder, ()), of_task, overwrite=overwrite))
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
    tasks = [seed.record.task for section in sections for entry in section.entries for seed in entry.seeds]
    return {task.name for task in tasks} | {task.transfer.target for task in tasks if task.transfer}


def _remembered(manifest: Manifest, pages: Sequence[Page]) -> Publishing:
    if manifest.metrics_only is not None:
        return Publishing(manifest.paper, manifest.metrics_only, manifest.credits or {})
    # Version 0.2 did not store these. A task that it showed no label of stays so, and each keeps its credit.
    sections = [page.section for page in pages]
    shown = [page.section for page in pages if not all(name.startswith(_SHOW_NO_LABEL) for name in page.figures)]
    credits = {section.task.name: section.task.credit for section in sections if section.task.credit}
    return Publishing(manifest.paper, _task_names(sections) - _task_names(shown), credits)


def _records(folder: str, section: Section, credit: str | None) -> dict[str, Result]:
    """Keep what the text needs: no single label, and of the bins only the first seed's that tables show."""
    shown = ["rmse", "bias", *map(section.at_coverage, ("picp", "mpiw", "clean_picp"))]
    shown += [end + name for name in shown for end in (LEAST, MOST)]
    statistics = ("count", "pinball", "absolute_error", section.at_coverage("mpiw"))

    def cut(part: Bin) -> Bin:
        return part.replaced(metrics={name: part.metrics[name] for name in shown if name in part.metrics})

    records = {}
    for entry in section.entries:
        for result in entry.seeds:
            binnings = result.record.bins if result is entry.first else {}
            bins = {binning: tuple(map(cut, parts)) for binning, parts in binnings.items()}
            suspects = result.record.suspects.replaced(listed=())
            task = result.record.task.replaced(credit=credit or result.record.task.credit)
            record = result.record.replaced(task=task, bins=bins, suspects=suspects, recalibration=())
            path = f"records/{folder}/seed-{record.seed or 0}/{folder_name(result.name)}"
            kept = result.sums.statistics if record.sources else statistics  # A submission's metrics are checked.
            records[path] = Result(record, result.sums.reduced(kept, TERRAINS if entry.name == QUANTILE else ()))
    return records


def _digest(section: Section) -> str:
    return digest([(seed.name, seed.record.metrics) for entry in section.entries for seed in entry.seeds])
