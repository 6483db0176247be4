"""Writing a leaderboard, adding to one, and checking that it still follows from its records."""

import io
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError, did_you_mean
from canopy_bench.core.progress import log
from canopy_bench.core.text import printable
from canopy_bench.report.board_changes import is_same, with_profiles, with_results, without
from canopy_bench.report.board_figures import Figure, figures_of, shows_single_labels, updated_figures
from canopy_bench.report.document import PROFILES, QUOTED, STANDINGS_FIGURE, Part, text_files
from canopy_bench.report.entries import Section, by_task, section_of
from canopy_bench.report.standings import standings_of
from canopy_bench.report.stored_board import (
    ListedPart,
    Manifest,
    editing,
    is_half_written,
    read_manifest,
    replace_files,
)
from canopy_bench.results import Result, load_result
from canopy_bench.results.folder import RECORD_FILE, SUMS_FILE, folder_name, record_bytes
from canopy_bench.results.profiles import PROFILE_FILE, Profile, load_profile, profile_bytes
from canopy_bench.results.record import Bin
from canopy_bench.scoring.held_out import on_shared_labels
from canopy_evaluators.metrics import LEAST, MOST


@dataclass(frozen=True)
class Publishing:
    """How results are shown. A leaderboard remembers each of these."""

    paper: bool | None = None
    metrics_only: Collection[str] = ()
    """Tasks whose imagery, labels and predictions must not be shown."""
    credits: Mapping[str, str] = field(default_factory=dict)


def write_leaderboard(
    results: Sequence[Result], out: Path, publishing: Publishing, profiles: Sequence[Profile] = ()
) -> None:
    """Make `out` hold these results and no others, as the report of a run does."""
    with editing(out):
        _write(out, Manifest(), _sections({}, results, overwrite=False), publishing, profiles)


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
    with editing(out):
        manifest = read_manifest(out)
        if manifest.parts is None and manifest.files:
            raise InputError(f"An earlier version left {out} unfinished. Restore it, or choose another --out.")
        parts = _stored_parts(out, manifest)
        held, held_profiles = without(parts, _stored_profiles(out, manifest), remove)
        sections = _sections(held, results, overwrite=overwrite)
        all_profiles = with_profiles(held_profiles, profiles, overwrite=overwrite)
        if not sections and not all_profiles:
            raise InputError(f"{out} would hold nothing. Give one or more folders of results, such as results/demo.")
        before = _remembered(manifest, parts)
        names = {name for section in sections.values() for name in _task_names(section)}
        if unknown := {*publishing.metrics_only, *publishing.credits} - names:
            name = min(unknown)
            raise InputError(f"No result is of a task named '{printable(name)}'.{did_you_mean(name, names)}")
        publishing = Publishing(
            before.paper if publishing.paper is None else publishing.paper,
            names & {*before.metrics_only, *publishing.metrics_only},
            {name: text for name, text in {**before.credits, **publishing.credits}.items() if name in names},
        )
        _write(out, manifest, sections, publishing, all_profiles, redraw=not (results or profiles or remove))


def stale_files(out: Path, results: Sequence[Result] = (), profiles: Sequence[Profile] = ()) -> list[str]:
    """List what differs from what the stored records give, and any `results` or `profiles` that are not held."""
    if is_half_written(out):
        return ["its last change was interrupted"]
    manifest = read_manifest(out)
    if manifest.parts is None:
        raise InputError(f"{out} holds no finished leaderboard. Write one with `bench leaderboard DIR --out {out}`.")
    parts, stored, stale = _stored_parts(out, manifest), _stored_profiles(out, manifest), []
    for part, listed in zip(parts, manifest.parts, strict=True):
        if _digest(part.section) != listed.digest:
            stale.append(f"{part.folder}: its records changed after its figures were drawn")
    held = [seed for part in parts for entry in part.section.entries for seed in entry.seeds]
    for result in results:
        if not any(old.fingerprint == result.fingerprint and is_same(old, result) for old in held):
            stale.append(printable(f"records: they do not hold this {result.name} of {result.record.task.name}"))
    if not set(map(profile_bytes, profiles)) <= set(map(profile_bytes, stored)):
        stale.append(f"records/{PROFILES}: they do not hold the given profiles")
    for path, text in text_files(parts, manifest.paper, stored).items():
        if not (out / path).is_file() or (out / path).read_text("utf-8", "replace") != text:
            stale.append(path)
    return stale + [path for path in manifest.files if not (out / path).is_file() and path not in stale]


def _write(
    out: Path,
    old: Manifest,
    sections: Mapping[str, Section],
    publishing: Publishing,
    profiles: Sequence[Profile],
    *,
    redraw: bool = False,
) -> None:
    from canopy_bench.report.figures import draw_standings
    from canopy_bench.report.figures.style import colours_of

    colours = colours_of(entry.family for section in sections.values() for entry in section.entries)
    was_listed = {listed.folder: listed for listed in old.parts or ()}
    files: dict[str, bytes] = {}
    parts, listings = [], []
    for folder, section in sections.items():
        records = _records(folder, section, publishing.credits.get(section.task.name))
        stored = section_of(records.values())
        if listed := was_listed.get(folder):
            figures = _stored_figures(out, old, listed)
            is_given = any(entry.first.figures for entry in section.entries)
            if redraw or is_given or _digest(section) != listed.digest:
                figures = updated_figures(figures, section, stored, colours)
        else:
            figures = figures_of(section, colours)
        if not _task_names(section).isdisjoint(publishing.metrics_only):
            figures = {name: figure for name, figure in figures.items() if not shows_single_labels(name)}
        files |= {f"{folder}/{name}": figure.png for name, figure in figures.items()}
        for path, result in records.items():
            files[f"{path}/{RECORD_FILE}"] = record_bytes(result.record)
            files[f"{path}/{SUMS_FILE}"] = _sums_bytes(result)
        captions = {name: figure.caption for name, figure in figures.items()}
        shows = {name: sorted(figure.shows) for name, figure in figures.items() if figure.shows != section.keys}
        parts.append(Part(folder, stored, captions, shows))
        listings.append(
            ListedPart(folder=folder, records=list(records), figures=captions, shows=shows, digest=_digest(section))
        )
    if standings := standings_of({part.folder: part.section for part in parts}):
        files[STANDINGS_FIGURE] = draw_standings(standings, colours)
    files |= {path: text.encode() for path, text in text_files(parts, bool(publishing.paper), profiles).items()}
    numbered = {f"records/{PROFILES}/{number}": profile for number, profile in enumerate(profiles, 1)}
    files |= {f"{path}/{PROFILE_FILE}": profile_bytes(profile) for path, profile in numbered.items()}
    manifest = Manifest(
        paper=bool(publishing.paper),
        metrics_only=sorted(publishing.metrics_only),
        credits=dict(publishing.credits),
        parts=listings,
        profiles=list(numbered),
    )
    replace_files(out, files, manifest)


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
    if folder not in (*pages, "records", QUOTED, PROFILES):
        return folder_name(folder)
    own = f"{folder}-{task.fingerprint[:8]}"
    if folder in pages and pages[folder][0].record.task.name == task.name:
        log.warning(
            f"The page {folder} has other labels, splits or bins than these results of {printable(task.name)}, so "
            f"they get the page {own}. To drop the first, pass --remove {folder}."
        )
    return own


def _task_names(section: Section) -> set[str]:
    """Name the tasks whose labels a page shows. A transfer shows those of the task that it was tested on."""
    tasks = [seed.record.task for entry in section.entries for seed in entry.seeds]
    return {task.name for task in tasks} | {task.transfer.abroad for task in tasks if task.transfer}


def _remembered(manifest: Manifest, parts: Sequence[Part]) -> Publishing:
    if manifest.metrics_only is not None:
        return Publishing(manifest.paper, manifest.metrics_only, manifest.credits or {})
    # Version 0.2 did not store these. A task that it showed no label of stays so, and each keeps its credit.
    open_parts = [part for part in parts if any(map(shows_single_labels, part.figures))]
    hidden = {name for part in parts for name in _task_names(part.section)}
    hidden -= {name for part in open_parts for name in _task_names(part.section)}
    tasks = [part.section.task for part in parts]
    return Publishing(manifest.paper, hidden, {task.name: task.credit for task in tasks if task.credit})


def _stored_parts(out: Path, manifest: Manifest) -> list[Part]:
    return [Part(part.folder, _stored_section(out, part), part.figures, part.shows) for part in manifest.parts or ()]


def _stored_section(out: Path, listed: ListedPart) -> Section:
    return section_of(load_result(out / path) for path in listed.records)


def _stored_profiles(out: Path, manifest: Manifest) -> list[Profile]:
    return [load_profile(out / path) for path in manifest.profiles]


def _stored_figures(out: Path, manifest: Manifest, listed: ListedPart) -> dict[str, Figure]:
    figures, everything = {}, _stored_section(out, listed).keys
    for name, caption in listed.figures.items():
        path = f"{listed.folder}/{name}"
        if path in manifest.files and (out / path).is_file():
            figures[name] = Figure((out / path).read_bytes(), caption, frozenset(listed.shows.get(name, everything)))
    return figures


def _records(folder: str, section: Section, credit: str | None) -> dict[str, Result]:
    """What the text needs: no single label, and of the bins only the first seed's that tables show."""
    shown = ["rmse", "bias", *map(section.at_coverage, ("picp", "mpiw", "clean_picp"))]
    shown += [end + name for name in shown for end in (LEAST, MOST)]
    statistics = ("count", "pinball", "absolute_error")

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
            records[path] = Result(record, result.sums.reduced(statistics))
    return records


def _digest(section: Section) -> str:
    return digest([(seed.name, seed.record.metrics) for entry in section.entries for seed in entry.seeds])


def _sums_bytes(result: Result) -> bytes:
    written = io.BytesIO()
    np.savez_compressed(written, **result.sums.to_arrays())  # type: ignore[arg-type]
    return written.getvalue()
