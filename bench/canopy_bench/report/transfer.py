"""A transfer in tables and words: on the source, on the target, and with a few local labels."""

from collections.abc import Iterator, Sequence
from functools import partial

from canopy_bench.report.entries import Entry, Section, mean_estimate
from canopy_bench.report.score_tables import mean_tie_range, with_ties
from canopy_bench.report.sheet import Cell, Sheet, Value, estimated, number, plain
from canopy_bench.report.verdict import coverage_in_words
from canopy_bench.results.record import Metrics
from canopy_evaluators.bootstrap import Estimate
from canopy_evaluators.recalibration.trials import DRAWS, SPREAD

_KEPT_APART = "No model that was run here was trained or calibrated on the target's labels."


def on_the_source(entry: Entry) -> list[Metrics]:
    """Give each seed's metrics on held-out labels of the task that it was trained on."""
    return [seed.record.at_home.metrics if seed.record.at_home else {} for seed in entry.seeds]


def with_local_labels(entry: Entry) -> dict[int, list[Metrics]]:
    """Give each seed's metrics, by the number of local blocks."""
    by_size = zip(*(seed.record.local_labels for seed in entry.seeds), strict=False)
    return {trials[0].blocks: [trial.metrics for trial in trials] for trials in by_size}


def transfer_tables(section: Section) -> Iterator[Sheet]:
    if section.task.transfer:
        yield _source_and_target(section)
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
    covered = f"{coverage_in_words(best.metrics, picp, '.0%')} of the target's labels"
    if _over_seeds(on_the_source(best), picp).value is not None:
        covered += f", against {coverage_in_words(on_the_source(best), picp, '.0%')} of the source's"
    if len(models) > 2:
        covered += (
            f"; the {len(models)} results cover from {min(coverages):.0%} to {max(coverages):.0%} of the target's"
        )
    sentences.append(f"The {section.coverage:.0%} intervals of {best.name} cover {covered}.")
    raw = next((entry for entry in section.raw if best in (entry, section.recalibrated(entry))), best)
    if trials := raw.first.record.local_labels:
        largest = trials[-1]
        local = with_local_labels(raw)[largest.blocks]
        value, low, high = _over_seeds(local, picp)
        if value is not None:
            sentences.append(
                f"Recalibrated on {largest.blocks} local blocks ({largest.labels:,} labels), "
                f"{raw.name} covers {coverage_in_words(local, picp, '.0%')} in the median draw of those blocks, "
                f"and {low:.0%} to {high:.0%} in {SPREAD:.0%} of draws."
            )
    return sentences


def _source_and_target(section: Section) -> Sheet:
    unit, level = section.scheme.unit, f"{section.coverage or 0:g}"
    paired = {section.at_coverage("picp"): f"PICP {level}", section.at_coverage("mpiw"): f"MPIW {level} ({unit})"}
    paired["mae"] = f"MAE ({unit})"
    rows: list[list[Cell]] = []
    for entry in section.entries:
        pairs = [_shown(each, name) for name in paired for each in (on_the_source(entry), entry.metrics)]
        rows.append([entry.name, *pairs, _shown(entry.metrics, "bias")])
    headers = ["Result", *(f"{title}, {place}" for title in paired.values() for place in ("source", "target"))]
    note = _KEPT_APART
    if home := next(filter(None, (entry.first.record.at_home for entry in section.entries)), None):
        note += f" The source is where they were trained: {home.labels:,} held-out labels in {home.blocks:,} blocks."
    return Sheet("transfer", "Transfer: source and target", [*headers, f"Bias ({unit}), target"], rows, note)


def _local_labels(section: Section) -> Iterator[Sheet]:
    picp, mpiw, unit = section.at_coverage("picp"), section.at_coverage("mpiw"), section.scheme.unit
    rows: list[list[Cell]] = []
    for entry in (entry for entry in section.raw if entry.first.record.local_labels):
        # A 95% interval is left out, since the other rows' ends are of draws.
        counts = [{name: Estimate(found.value) for name, found in metrics.items()} for metrics in entry.metrics]
        without = [_shown(counts, name) for name in (picp, mpiw, "wis")]
        rows.append([entry.name, plain(0, 0), plain(0, 0), *without])
        for trial in entry.first.record.local_labels:
            found = [_shown(with_local_labels(entry)[trial.blocks], name, True) for name in (picp, mpiw, "wis")]
            rows.append([entry.name, plain(trial.blocks, 0), plain(trial.labels, 0), *found])
    if rows:
        level = f"{section.coverage or 0:g}"
        headers = ["Result", "Local blocks", "Local labels", f"PICP {level}", f"MPIW {level} ({unit})", f"WIS ({unit})"]
        note = (
            "The raw model is recalibrated on blocks drawn at random from the target, and scored on its other blocks. "
            f"Each figure is the median of {DRAWS} draws. The brackets hold a further draw {SPREAD:.0%} of the time."
        )
        yield Sheet("local-labels", "Transfer: what a few local labels buy", headers, rows, note)


def _over_seeds(seeds: Sequence[Metrics], metric: str) -> Estimate:
    return mean_estimate([metrics.get(metric, Estimate(None)) for metrics in seeds])


def _shown(seeds: Sequence[Metrics], metric: str, interval: bool = False) -> Value:
    text = partial(number, digits=3 if metric.startswith("picp") else 2)
    value = estimated(_over_seeds(seeds, metric), text, interval=interval)
    return with_ties(value, mean_tie_range(seeds, metric)) if value.numbers[""] is not None else value
