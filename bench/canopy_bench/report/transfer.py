"""These tables and sentences compare a transfer's source and target, and show what local labels mend."""

from canopy_bench.report.entries import Entry, Section
from canopy_bench.report.score_tables import metric
from canopy_bench.report.table import Cell, Table, plain
from canopy_bench.report.verdict import coverage_in_words
from canopy_bench.results.record import Metrics, Trial
from canopy_evaluators.intervals import Estimate
from canopy_evaluators.recalibration.trials import DRAWS, SPREAD


def on_the_source(entry: Entry) -> Metrics:
    """Give the metrics on held-out labels of the task that it was trained on."""
    return entry.record.at_home.metrics if entry.record.at_home else {}


def transfer_tables(section: Section) -> list[Table]:
    return [_source_and_target(section), _local_labels(section)] if section.task.transfer else []


def transfer_sentences(section: Section) -> list[str]:
    """Describe the method with the lowest score on the target."""
    transfer, picp = section.task.transfer, section.at_coverage("picp")
    if not transfer:
        return []
    sentences = [f"Tested on {transfer.target}, after training on {transfer.source}."]
    if any(entry.model.method is None for entry in section.ranked):
        sentences = [f"Tested on {transfer.target}. Whether predictions made elsewhere learnt from it is not known."]
    if transfer.in_training_blocks:
        sentences.append(
            f"{transfer.in_training_blocks:,} of the test labels lie in blocks that were trained on in other years, so "
            "they test a new year, and say nothing of other places."
        )
    models = [entry for entry in section.ranked if entry.has(picp)]
    if not models:
        return sentences
    best, coverages = models[0], [entry.value(picp) for entry in models]
    covered = f"{coverage_in_words(best.metrics, picp, '.0%')} of the target's labels"
    if on_the_source(best).get(picp, Estimate(None)).value is not None:
        covered += f", against {coverage_in_words(on_the_source(best), picp, '.0%')} of the source's"
    if len(models) > 2:
        least, most = min(coverages), max(coverages)
        covered += f"; the {len(models)} methods cover from {least:.0%} to {most:.0%} of the target's"
    sentences.append(f"The {section.coverage:.0%} intervals of {best.name} cover {covered}.")
    raw = next((entry for entry in section.raw if best in (entry, section.recalibrated(entry))), best)
    if trials := raw.first.record.local_labels:
        largest = trials[-1]
        value, low, high = largest.metrics.get(picp, Estimate(None))
        if value is not None:
            sentences.append(
                f"Recalibrated on {largest.blocks} local blocks ({largest.labels:,} labels), "
                f"{raw.name} covers {coverage_in_words(largest.metrics, picp, '.0%')} in the median draw of those "
                f"blocks, and {low:.0%} to {high:.0%} in {SPREAD:.0%} of draws."
            )
    return sentences


def _source_and_target(section: Section) -> Table:
    unit, level = section.scheme.unit, f"{section.coverage or 0:g}"
    paired = {section.at_coverage("picp"): f"PICP {level}", section.at_coverage("mpiw"): f"MPIW {level} ({unit})"}
    paired["mae"] = f"MAE ({unit})"
    rows: list[list[Cell]] = []
    for entry in section.entries:
        places = on_the_source(entry), entry.metrics
        pairs = [metric(metrics, name) for name in paired for metrics in places]
        rows.append([entry.name, *pairs, metric(entry.metrics, "bias")])
    headers = ["Result", *(f"{title}, {place}" for title in paired.values() for place in ("source", "target"))]
    note = "No model that was run here was trained or calibrated on the target's labels."
    if source := next(filter(None, (entry.first.record.at_home for entry in section.entries)), None):
        note += f" The source's figures are of {source.labels:,} held-out labels in {source.blocks:,} blocks."
    return Table("transfer", "Transfer: source and target", [*headers, f"Bias ({unit}), target"], rows, note)


def _local_labels(section: Section) -> Table:
    names, rows = [section.at_coverage("picp"), section.at_coverage("mpiw"), "wis"], list[list[Cell]]()
    for entry in (entry for entry in section.raw if entry.first.record.local_labels):
        # A 95% interval is left out, since the other rows' ends are of draws.
        values = {name: Estimate(found.value) for name, found in entry.metrics.items()}
        for trial in [Trial(blocks=0, labels=0, metrics=values), *entry.record.local_labels]:
            found = [metric(trial.metrics, name, interval=True) for name in names]
            rows.append([entry.name, plain(trial.blocks, 0), plain(trial.labels, 0), *found])
    level, unit = f"{section.coverage or 0:g}", section.scheme.unit
    headers = ["Result", "Local blocks", "Local labels", f"PICP {level}", f"MPIW {level} ({unit})", f"WIS ({unit})"]
    note = (
        "The raw model is recalibrated on blocks drawn at random from the target, and scored on its other blocks. "
        f"Each figure is the median of {DRAWS} draws, and {SPREAD:.0%} of such draws fall within its brackets."
    )
    return Table("local-labels", "Transfer: what a few local labels buy", headers, rows, note)
