"""These checks read a submission's records and files, and run none of its code."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from canopy_bench.core.digests import digest
from canopy_bench.core.text import first_few, printable
from canopy_bench.report.board import read_manifest
from canopy_bench.report.pages import SUBMISSIONS
from canopy_bench.results import Result
from canopy_bench.results.record import Record
from canopy_evaluators.intervals import Estimate, estimate

_ROUNDING = 1e-4
"""Pooled sums are stored in single precision."""
_OF_THE_TASK = ("data", "kind", "scheme", "folds", "inner_folds", "validating", "clustered", "transfer")
"""A page reads these from any one of its records."""
_OF_THE_RECIPE = ("head", "epochs", "head_epochs", "batch_size", "learning_rate", "patience", "shift_radius")


def source_folder(sources: Iterable[bytes]) -> str:
    """Name a plugin's folder after its files, so that a later edit shows. Git may change the ends of their lines."""
    texts = sorted(source.replace(b"\r\n", b"\n").hex() for source in sources)
    return f"{SUBMISSIONS}/{digest(texts)[:12]}"


def submission_faults(results: Sequence[Result], out: Path) -> list[str]:
    """List what is wrong with the submitted ones among a leaderboard's results."""
    submitted = read_manifest(out).submitted
    if bare := [result for result in results if result.name in submitted and not result.record.sources]:
        return [printable(f"{result.name} on {result.record.task.name} lacks its sources") for result in bare]
    faults = list(result_faults(results))
    for record in (result.record for result in results if result.record.sources):
        faults += [printable(f"{record.model.base} {fault}") for fault in _source_faults(record, out)]
    return list(dict.fromkeys(faults))


def result_faults(results: Sequence[Result]) -> Iterator[str]:
    """A submitted result must be on every real task, with the deals and labels of the leaderboard's own results."""
    own = sorted((result for result in results if not result.record.sources), key=lambda result: result.record.repeats)
    fullest = {result.fingerprint: result for result in own}
    tasks = [result.record.task for result in fullest.values()]
    required = [task for task in tasks if task.data == "real" and not task.transfer]
    submitted = defaultdict(list)
    for result in results:
        if result.record.sources:
            submitted[result.name].append(result)
    for name, of_name in submitted.items():
        model = of_name[0].record.model
        # Only a task with tracks has the shift loss, and a ranking then takes the variant without it.
        unshifted = submitted.get(name.replace("+shift", ""), []) if model.shift else []
        held = {result.fingerprint for result in [*of_name, *unshifted]}
        if absent := [task.name for task in required if task.fingerprint not in held]:
            yield printable(f"{name} has no result on the labels and folds of {first_few(absent, 20)}")
        if not _are_alike([result.record for result in of_name]):
            yield printable(f"{name} has other code or options on some tasks than on others")
        if taken := {result.record.model.base for result in of_name} & {result.record.model.base for result in own}:
            yield printable(f"{name} would pass for the leaderboard's own {min(taken)}, so it needs another --name")
        for result in of_name:
            reference = fullest.get(result.fingerprint)
            for fault in [*_other_labels(result, reference), *_wrong_metrics(result), *_wrong_bins(result.record)]:
                yield printable(f"{name} on {result.record.task.name} {fault}")


def _are_alike(records: Sequence[Record]) -> bool:
    """Tell whether one recipe made them all. Imagery and tables each have a backbone, which is told the pixel size."""
    recipes, backbones = set(), set()
    for record in records:
        backbone = record.settings.get("backbone", {})
        options = {key: value for key, value in backbone.get("options", {}).items() if key != "pixel_m"}
        recipes.add(digest(backbone.get("code"), [record.settings.get(key) for key in _OF_THE_RECIPE]))
        backbones.add((record.task.kind, digest(backbone.get("name"), options)))
    return len(recipes) == 1 and len(backbones) == len(dict(backbones))


def _other_labels(result: Result, reference: Result | None) -> Iterator[str]:
    if reference is None:
        yield "has other labels, folds or bins than any of the leaderboard's own results"
        return
    stated, known = dict(result.record.task), dict(reference.record.task)
    if other := [key for key in _OF_THE_TASK if known[key] is not None and stated[key] != known[key]]:
        yield f"describes its task otherwise than the leaderboard's own results: {', '.join(other)}"
    sums, wanted = result.sums, reference.sums
    if not set(sums.deals) >= set(wanted.deals) or result.record.repeats != len(set(sums.deals)):
        yield f"has {len(set(sums.deals))} repeat(s), and needs --repeats {reference.record.repeats}"
    by_block, wanted_by_block = (each.named(each.overall())["count"] for each in (sums, wanted))
    by_run = sums.named(sums.run_totals())["count"]
    is_whole = by_block.shape == wanted_by_block.shape and np.allclose(by_block, wanted_by_block)
    if not is_whole or (by_run != reference.record.labels.scored).any():
        yield f"does not score all {reference.record.labels.scored:,} labels in every repeat"


def _wrong_metrics(result: Result) -> Iterator[str]:
    sums = result.sums
    by_block = sums.overall()
    if (np.abs(by_block.sum(axis=0) - sums.total()) > _ROUNDING * np.abs(by_block).sum(axis=0)).any():
        yield "has sums by block that do not add up to those by repeat"
    found, wrong = estimate(sums), []
    for name in {**result.metrics, **found}:
        stated, right = (np.array(each.get(name, Estimate(None)), float) for each in (result.metrics, found))
        if name == "calibration_error":  # Its interval depends on --resamples, and no verdict reads it.
            stated, right = stated[:1], right[:1]
        if not np.allclose(stated, right, 0, _ROUNDING * np.abs(np.nan_to_num(right)).max(), equal_nan=True):
            wrong.append(name)
    if wrong:
        yield f"states metrics or intervals that do not follow from its sums: {first_few(wrong, 5)}"


def _wrong_bins(record: Record) -> Iterator[str]:
    """A leaderboard keeps no sums by bin, but the bins' means must average to that of all labels."""
    for binning, bins in record.bins.items():
        filled = [part for part in bins if part.labels]
        labels = np.array([part.labels for part in filled])
        metrics = [record.metrics, *(part.metrics for part in filled)]
        # The count of a pooled bin is rounded up, by less than one label.
        agrees = 0 <= labels.sum() - record.labels.scored < len(filled)
        for name in {name for part in filled for name in part.metrics if name.startswith(("picp_", "mpiw_", "bias"))}:
            overall, *values = np.array([each.get(name, Estimate(None)).value for each in metrics], float)
            gaps = np.array(values) - overall
            agrees &= abs(labels @ gaps) <= np.abs(gaps).sum() + _ROUNDING * labels @ np.abs(values)
        if not agrees:
            yield f"has bins of {binning} that do not add up to all its labels"


def _source_faults(record: Record, out: Path) -> Iterator[str]:
    if not record.command:
        yield "lacks the command that reproduces it"
    folders = defaultdict(list)
    for source in record.sources:
        if source.startswith(f"{SUBMISSIONS}/"):
            folders["/".join(PurePosixPath(source).parts[:2])].append(out / source)
    specs = [record.settings.get(kind, {}).get("spec", "") for kind in ("head", "backbone")]
    if not folders and any(".py:" in spec for spec in specs):
        yield f"is from a plugin file, and names no copy of it in {SUBMISSIONS}"
    for folder, paths in folders.items():
        if not all(path.is_file() and path.resolve().is_relative_to((out / folder).resolve()) for path in paths):
            yield f"lacks a file of its source in {folder}"
        elif source_folder(path.read_bytes() for path in paths) != folder:
            yield f"has another source in {folder} than was submitted"
