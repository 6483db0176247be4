"""Writing a leaderboard folder, and checking that it still follows from its records."""

import io
import json
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError, did_you_mean
from canopy_bench.core.storage import locked, write_whole
from canopy_bench.core.text import printable
from canopy_bench.report.document import PROFILES, QUOTED, STANDINGS_FIGURE, Part, text_files
from canopy_bench.report.entries import Section, by_task, section_of
from canopy_bench.report.standings import standings_of
from canopy_bench.results import Result, load_result
from canopy_bench.results.folder import RECORD_FILE, SUMS_FILE, folder_name, record_bytes
from canopy_bench.results.profiles import PROFILE_FILE, Profile, load_profile, profile_bytes
from canopy_bench.results.record import FORMAT, Bin, newer_format
from canopy_bench.scoring.held_out import on_shared_labels

MANIFEST = "records/manifest.json"
_OF_ALL_LABELS = ("width_", "sparsification")
"""Figure arrays that tell nothing of a single label or place."""


@dataclass(frozen=True)
class Publishing:
    paper: bool = False
    metrics_only: Collection[str] = ()
    """Tasks whose imagery, labels and predictions must not be shown."""
    credits: Mapping[str, str] = field(default_factory=dict)


def write_leaderboard(
    results: Sequence[Result], out: Path, publishing: Publishing, profiles: Sequence[Profile] = ()
) -> None:
    from canopy_bench.report.figures import draw_figures, draw_standings
    from canopy_bench.report.figures.style import colours_of

    sections = _sections(results, publishing)
    colours = colours_of(entry.family for section in sections.values() for entry in section.entries)
    files: dict[str, bytes] = {}
    parts, listed = [], []
    for folder, section in sections.items():
        figures = draw_figures(section, colours)
        files |= {f"{folder}/{name}": picture.png for name, picture in figures.items()}
        records = _records(folder, section)
        for path, result in records.items():
            files[f"{path}/{RECORD_FILE}"] = record_bytes(result.record)
            files[f"{path}/{SUMS_FILE}"] = _sums_bytes(result)
        captions = {name: picture.caption for name, picture in figures.items()}
        parts.append(Part(folder, section, captions))
        listed.append({"folder": folder, "records": list(records), "figures": captions, "digest": _digest(section)})
    if standings := standings_of(sections):
        files[STANDINGS_FIGURE] = draw_standings(standings, colours)
    files |= {path: text.encode() for path, text in text_files(parts, publishing.paper, profiles).items()}
    stored = {f"records/{PROFILES}/{number}": profile for number, profile in enumerate(profiles, 1)}
    files |= {f"{path}/{PROFILE_FILE}": profile_bytes(profile) for path, profile in stored.items()}
    _replace_files(out, files, {"format": FORMAT, "paper": publishing.paper, "parts": listed, "profiles": list(stored)})


def stale_files(out: Path, results: Sequence[Result] = (), profiles: Sequence[Profile] = ()) -> list[str]:
    """What differs from what the stored records give, and from any `results` or `profiles` that are given."""
    manifest = _read_manifest(out)
    if "parts" not in manifest:
        raise InputError(f"{out} holds no finished leaderboard. Write one with `bench leaderboard DIR --out {out}`.")
    parts, stale = [], []
    for listed in manifest["parts"]:
        section = section_of(load_result(out / path) for path in listed["records"])
        parts.append(Part(listed["folder"], section, listed["figures"]))
        if _digest(section) != listed["digest"]:
            stale.append(f"{listed['folder']}: its records changed after its figures were drawn")
    if results:
        given = {_digest(section) for section in _sections(results, Publishing()).values()}
        if given != {_digest(part.section) for part in parts}:
            stale.append("records: they are not those of the given results")
    stored = [load_profile(out / path) for path in manifest.get("profiles", ())]
    if profiles and set(map(profile_bytes, profiles)) != set(map(profile_bytes, stored)):
        stale.append(f"records/{PROFILES}: they are not the given profiles")
    for path, text in text_files(parts, manifest["paper"], stored).items():
        if not (out / path).is_file() or (out / path).read_text("utf-8", "replace") != text:
            stale.append(path)
    return stale + [path for path in manifest["files"] if not (out / path).is_file() and path not in stale]


def _sections(results: Sequence[Result], publishing: Publishing) -> dict[str, Section]:
    names = {name for result in results for name in _names_of(result)}
    if unknown := {*publishing.metrics_only, *publishing.credits} - names:
        name = min(unknown)
        raise InputError(f"None of these results is of a task named '{printable(name)}'.{did_you_mean(name, names)}")
    sections: dict[str, Section] = {}
    for of_task in by_task(results):
        task_names = {result.record.task.name for result in of_task}
        credit = next((text for name, text in publishing.credits.items() if name in task_names), None)
        hidden = any(name in publishing.metrics_only for result in of_task for name in _names_of(result))
        section = section_of(_published(result, credit, hidden) for result in on_shared_labels(of_task))
        folder = re.sub(r"[^a-z0-9]+", "-", section.task.name.lower()).strip("-")[:40] or "task"
        if folder in (*sections, "records", QUOTED, PROFILES):
            folder += f"-{section.task.fingerprint[:8]}"
        sections[folder_name(folder)] = section
    return sections


def _names_of(result: Result) -> list[str]:
    """A transfer shows the labels of the task that it was tested on."""
    task = result.record.task
    return [task.name, task.transfer.abroad] if task.transfer else [task.name]


def _published(result: Result, credit: str | None, metrics_only: bool) -> Result:
    task = result.record.task.replaced(credit=credit or result.record.task.credit)
    shown = {
        name: values for name, values in result.figures.items() if name.startswith(_OF_ALL_LABELS) or not metrics_only
    }
    return replace(result, record=result.record.replaced(task=task), figures=shown)


def _records(folder: str, section: Section) -> dict[str, Result]:
    """What the text needs: no single label, and of the bins only the first seed's that tables show."""
    shown = ["rmse", "bias", *map(section.at_coverage, ("picp", "mpiw", "clean_picp"))]
    statistics = ("count", "pinball" if section.score == "wis" else "absolute_error")

    def cut(part: Bin) -> Bin:
        return part.replaced(metrics={name: part.metrics[name] for name in shown if name in part.metrics})

    records = {}
    for entry in section.entries:
        for result in entry.seeds:
            binnings = result.record.bins if result is entry.first else {}
            bins = {binning: tuple(map(cut, parts)) for binning, parts in binnings.items()}
            suspects = result.record.suspects.replaced(listed=())
            record = result.record.replaced(bins=bins, suspects=suspects, recalibration=())
            path = f"records/{folder}/seed-{record.seed or 0}/{folder_name(result.name)}"
            records[path] = Result(record, result.sums.reduced(statistics))
    return records


def _digest(section: Section) -> str:
    return digest([(seed.name, seed.record.metrics) for entry in section.entries for seed in entry.seeds])


def _sums_bytes(result: Result) -> bytes:
    written = io.BytesIO()
    np.savez_compressed(written, **result.sums.to_arrays())  # type: ignore[arg-type]
    return written.getvalue()


def _read_manifest(out: Path) -> dict[str, Any]:
    path = out / MANIFEST
    if not path.exists():
        return {"files": []}
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        if manifest["format"] > FORMAT:
            raise newer_format(path, manifest["format"])
        if not all((out / PurePosixPath(name)).resolve().is_relative_to(out.resolve()) for name in manifest["files"]):
            raise ValueError("it lists a file outside its folder")
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it, or choose another --out.") from error
    return manifest


def _replace_files(out: Path, files: Mapping[str, bytes], manifest: Mapping[str, Any]) -> None:
    """The manifest lists our files at every moment, so nobody else's is ever replaced or deleted."""
    with locked(out):
        old = _read_manifest(out)["files"]
        if foreign := next((path for path in files.keys() - old if (out / path).exists()), None):
            raise InputError(f"{out / foreign} exists and is not part of a leaderboard. Choose another --out.")
        write_whole(out / MANIFEST, json.dumps({"format": FORMAT, "files": sorted({*old, *files})}).encode())
        for path, content in files.items():
            write_whole(out / path, content)
        for path in set(old) - files.keys():
            (out / path).unlink(missing_ok=True)
            for folder in PurePosixPath(path).parents[:-1]:
                with suppress(OSError):
                    (out / folder).rmdir()
        write_whole(out / MANIFEST, json.dumps({**manifest, "files": sorted(files)}, indent=1).encode() + b"\n")
