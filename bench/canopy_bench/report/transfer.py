"""A transfer in tables and words: on the source, on the target, and with a few local labels."""

from collections.abc import Iterator, Sequence
from functools import partial
from statistics import fmean

from canopy_bench.report.entries import Entry, Section
from canopy_bench.report.sheet import Cell, Sheet, Value, estimated, number, plain
from canopy_bench.results.record import Trial
from canopy_evaluators.bootstrap import Estimate
from canopy_evaluators.recalibration.trials import DRAWS, SPREAD

_KEPT_APART = "No model that was run here was trained or calibrated on the target's labels."


def at_home(entry: Entry, metric: str) -> Estimate:
    return _over_seeds([seed.record.at_home for seed in entry.seeds], metric)


def with_local_labels(entry: Entry, metric: str) -> dict[int, Estimate]:
    """By the number of local blocks."""
    by_size = zip(*(seed.record.local_labels for seed in entry.seeds), strict=False)
    return {trials[0].blocks: _over_seeds(trials, metric) for trials in by_size}


def transfer_tables(section: Section) -> Iterator[Sheet]:
    if section.task.transfer:
        yield _home_and_abroad(section)
        yield from _local_labels(section)


def transfer_sentences(section: Section) -> list[str]:
    """About the result with the lowest score on the target."""
    crossing, picp = section.task.transfer, section.at_coverage("picp")
    if not crossing:
        return []
    sentences = [f"Tested on {crossing.abroad}, after training on {crossing.home}."]
    if any(entry.model.method is None for entry in section.scored):
        sentences = [f"Tested on {crossing.abroad}. Whether predictions made elsewhere learnt from it is not known."]
    if crossing.on_home_ground:
        sentences.append(
            f"{crossing.on_home_ground:,} of the test labels lie in blocks that were learnt from in other years, so "
            "they test the year, and say nothing of other places."
        )
    models = [entry for entry in section.scored if not entry.model.reference and entry.has(picp)]
    if not models:
        return sentences
    best, coverages = models[0], [entry.value(picp) for entry in models]
    home = at_home(best, picp).value
    covered = f"{best.value(picp):.0%} of the target's labels"
    if home is not None:
        covered += f", against {home:.0%} of the source's"
    if len(models) > 2:
        covered += (
            f"; the {len(models)} results cover from {min(coverages):.0%} to {max(coverages):.0%} of the target's"
        )
    sentences.append(f"The {section.coverage:.0%} intervals of {best.name} cover {covered}.")
    raw = next((entry for entry in section.raw if best in (entry, section.recalibrated(entry))), best)
    if trials := raw.first.record.local_labels:
        largest = trials[-1]
        value, low, high = with_local_labels(raw, picp)[largest.blocks]
        if value is not None:
            sentences.append(
                f"Recalibrated on {largest.blocks} local blocks ({largest.labels:,} labels), "
                f"{raw.name} covers {value:.0%} in the median draw of those blocks, and {low:.0%} to {high:.0%} "
                f"in {SPREAD:.0%} of draws."
            )
    return sentences


def _home_and_abroad(section: Section) -> Sheet:
    unit, level = section.scheme.unit, f"{section.coverage or 0:g}"
    paired = {section.at_coverage("picp"): f"PICP {level}", section.at_coverage("mpiw"): f"MPIW {level} ({unit})"}
    paired["mae"] = f"MAE ({unit})"
    rows: list[list[Cell]] = []
    for entry in section.entries:
        pairs = [_shown(each, name) for name in paired for each in (at_home(entry, name), entry.estimate(name))]
        rows.append([entry.name, *pairs, _shown(entry.estimate("bias"), "bias")])
    headers = ["Result", *(f"{title}, {place}" for title in paired.values() for place in ("source", "target"))]
    note = _KEPT_APART
    if home := next(filter(None, (entry.first.record.at_home for entry in section.entries)), None):
        note += f" The source is where they were trained: {home.labels:,} held-out labels in {home.blocks:,} blocks."
    return Sheet("transfer", "Transfer: source and target", [*headers, f"Bias ({unit}), target"], rows, note)


def _local_labels(section: Section) -> Iterator[Sheet]:
    picp, mpiw, unit = section.at_coverage("picp"), section.at_coverage("mpiw"), section.scheme.unit
    rows: list[list[Cell]] = []
    for entry in (entry for entry in section.raw if entry.first.record.local_labels):
        without = [_shown(Estimate(entry.estimate(name).value), name) for name in (picp, mpiw, "wis")]
        rows.append([entry.name, plain(0, 0), plain(0, 0), *without])
        for trial in entry.first.record.local_labels:
            found = [_shown(with_local_labels(entry, name)[trial.blocks], name, True) for name in (picp, mpiw, "wis")]
            rows.append([entry.name, plain(trial.blocks, 0), plain(trial.labels, 0), *found])
    if rows:
        level = f"{section.coverage or 0:g}"
        headers = ["Result", "Local blocks", "Local labels", f"PICP {level}", f"MPIW {level} ({unit})", f"WIS ({unit})"]
        note = (
            "The raw model is recalibrated on blocks drawn at random from the target, and scored on its other blocks. "
            f"Each figure is the median of {DRAWS} draws. The brackets hold a further draw {SPREAD:.0%} of the time."
        )
        yield Sheet("local-labels", "Transfer: what a few local labels buy", headers, rows, note)


def _over_seeds(trials: Sequence[Trial | None], metric: str) -> Estimate:
    estimates = [trial.metrics.get(metric, Estimate(None)) if trial else Estimate(None) for trial in trials]
    return Estimate(*(None if None in ends else fmean(ends) for ends in zip(*estimates, strict=True)))


def _shown(estimate: Estimate, metric: str, interval: bool = False) -> Value:
    return estimated(estimate, partial(number, digits=3 if metric.startswith("picp") else 2), interval=interval)
