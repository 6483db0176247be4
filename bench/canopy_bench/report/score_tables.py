"""These are one task's tables of metrics: the ranking, the paper's Tables 1 to 4, further ones, and those by bin."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product

from canopy_bench.report.entries import Entry, Section
from canopy_bench.report.table import DASH, Cell, Table, Value, change, estimated, number, plain
from canopy_bench.results.record import Metrics
from canopy_evaluators.bins import LABEL, PREDICTED
from canopy_evaluators.intervals import Estimate, coverage_verdict, tie_range
from canopy_evaluators.levels import central_intervals

LABEL_BINS_WARNING = (
    "Even a perfect model is miscalibrated and biased within bins of the label, because picking tall labels picks "
    "those that came out above their prediction. Nothing is ranked or gated on these."
)
_SMALLEST_TIES = 0.001


def metric(metrics: Metrics, name: str, *, interval: bool = False) -> Value:
    in_the_targets_unit = name.startswith(("mse", "rmse", "mae", "bias", "mpiw", "true_mpiw")) or name.endswith("_sd")
    digits = 2 if in_the_targets_unit else {"suspect_rate": 4}.get(name, 3)
    found = metrics.get(name, Estimate(None))
    shown = estimated(found, partial(number, digits=digits), interval=interval)
    if found.value is None or not (ends := tie_range(metrics, name)):
        return shown
    least, most = ends
    ties = f" (ties {least:.3f} to {most:.3f})" if max(found.value, most) - least >= _SMALLEST_TIES else ""
    return Value(shown.text + ties, {**shown.numbers, " least": least, " most": most})


def binning_title(section: Section, binning: str) -> str:
    target = f"{section.scheme.target} ({section.scheme.unit})"
    return {PREDICTED: f"predicted {target}", LABEL: f"label {target}", "slope": "slope (°)"}.get(binning, binning)


def ranking(section: Section) -> Table:
    unit, ranks, picp = section.scheme.unit, section.ranks, section.at_coverage("picp")
    entries = section.ranked + [entry for entry in section.methods.values() if entry not in section.ranked]
    repeats_differ = len({entry.record.repeats for entry in section.ranked}) > 1
    gaps = section.against_forest if len(section.ranked) > 1 else {}
    rows: list[list[Cell]] = []
    for entry in entries:
        comparable = entry.metrics if section.is_complete(entry) else {}
        rank = plain(ranks.get(entry.name), 0)
        if entry.name in ranks and list(ranks.values()).count(ranks[entry.name]) > 1:
            rank = Value(f"{rank.text}=", rank.numbers)
        gap = change(gaps.get(entry.method, Estimate(None)))
        scores = [metric(comparable, "wis", interval=True), gap, metric(entry.metrics, "mae")]
        judged = coverage_verdict(entry.metrics, picp).value if entry.has(picp) else DASH
        repeats = plain(entry.record.repeats if repeats_differ else None, 0)
        rows.append([rank, entry.name, *scores, metric(entry.metrics, picp), judged, repeats])
    headers = ["Rank", "Result", f"WIS ({unit})", "Against the forest", f"MAE ({unit})"]
    headers += [f"PICP {section.coverage or 0:g}", "Intervals", "Repeats"]
    notes = ["No result has all the task's levels, so ranks are by the median alone."]
    if section.score == "wis":
        notes = ["WIS scores all quantiles at once; lower is better."]
    if len(entries) < len(section.comparable):
        notes.append("A method has one row: recalibrated, and without the shift loss, wherever it has that variant.")
    if len(ranks) > 1:
        notes.append("A rank is 1 plus the number of methods that beat this one, at 95% over all pairs at once.")
    if repeats_differ:
        notes.append("Two methods are compared on the repeats that both have.")
    if any(tie_range(entry.metrics, picp) for entry in entries):
        notes.append("Where labels tie with a quantile, a coverage is judged by the range that ties allow.")
    return Table("ranking", f"Ranking by {section.score.upper()}", headers, rows, " ".join(notes))


def gap_table(section: Section) -> Table:
    counts = {entry.name: entry.first.record.labels for entry in section.entries}
    rows: list[list[Cell]] = []
    if any(labels.covered for labels in counts.values()):
        rows = [[name, plain(labels.covered, 0), plain(labels.scored, 0)] for name, labels in counts.items()]
    note = (
        "Results with different gaps were given together, so all are scored on the labels that every one covers, in "
        "their first repeat. Giving their folders again, without the others, undoes that."
    )
    return Table("gaps", "Labels covered", ["Result", "Covered", "Scored here"], rows, note)


def paper_tables(section: Section) -> Iterator[Table]:
    yield _accuracy(section, section.plain, "table-1", "Table 1. Accuracy")
    yield _intervals(section, section.plain, "table-2", "Table 2. Intervals")
    heads = [entry for entry in section.raw if entry.model.head]
    if any(entry not in section.plain for entry in heads):
        yield _accuracy(section, heads, "table-3", "Table 3. Accuracy, without and with the shift loss")
        yield _intervals(section, heads, "table-4", "Table 4. Intervals, without and with the shift loss")


def recalibrated_tables(section: Section) -> Iterator[Table]:
    entries = [entry for entry in section.entries if entry.model.conformal]
    yield _accuracy(section, entries, "recalibrated-accuracy", "Accuracy after recalibration")
    yield _intervals(section, entries, "recalibrated-intervals", "Intervals after recalibration")


def true_value_table(section: Section) -> Table:
    """Where labels have an SD, this sets the interval for the true value beside that for the label."""
    picp, mpiw, true_picp, true_mpiw = map(section.at_coverage, ("picp", "mpiw", "true_picp", "true_mpiw"))
    entries, unit = [entry for entry in section.entries if entry.has(true_mpiw)], section.scheme.unit
    columns = {picp: "Label PICP", mpiw: f"Label width ({unit})"}
    columns |= {true_picp: "True PICP", true_mpiw: f"True width ({unit})"}
    note = (
        f"All are of the {section.coverage or 0:.0%} interval. A label's interval includes the noise that its SD "
        "states, and every other table scores that one. The true value's leaves the noise out, and is what maps hold."
    )
    if not any(entry.has(true_picp) for entry in entries):
        note += " Its coverage cannot be measured, since the true values are unknown: it is only as right as those SDs."
    return _table("true-value", "Intervals for the label and for the true value", entries, columns, [true_picp], note)


def further_tables(section: Section) -> Iterator[Table]:
    unit = section.scheme.unit
    scores = {"wis": f"WIS ({unit})", "crps": f"CRPS ({unit})", "skill": "Skill"}
    scores |= {"calibration_error": "Calibration error", "rmse": f"RMSE ({unit})", "bias": f"Bias ({unit})"}
    note = "WIS is over a result's own levels, and skill is against the climatology. Bias is median minus label."
    yield _table("errors", "Scores, RMSE and bias of every variant", section.entries, scores, ["rmse", "bias"], note)
    yield _geolocation(section)
    parts = {"aleatoric_sd": f"Aleatoric SD ({unit})", "epistemic_sd": f"Epistemic SD ({unit})"}
    divided = [entry for entry in section.raw if entry.has("epistemic_sd")]
    note = "These are means over the test labels."
    yield _table("uncertainty-parts", "Parts of the uncertainty", divided, parts, [*parts], note)
    if section.scheme.suspect:
        yield _suspects(section, *section.scheme.suspect)


def bin_tables(section: Section) -> Iterator[Table]:
    """Give coverage in every binning, and errors by height class."""
    picp, counted = section.at_coverage("picp"), "The number of labels is in brackets."
    covering = [entry for entry in section.entries if entry.has(picp)]
    for binning in dict.fromkeys(name for entry in covering for name in entry.first.record.bins):
        entries = [entry for entry in covering if entry.bins(binning)]
        yield _by_bin(section, binning, entries, {f"PICP {section.coverage:g}": picp}, "by", counted)
    entries = [entry for entry in section.raw or section.entries if entry.has("bias")]
    note = f"Errors are in {section.scheme.unit}, and bias is the median minus the label. {counted}"
    for binning in (LABEL, PREDICTED):
        if any(entry.bins(binning) for entry in entries):
            yield _by_bin(section, binning, entries, {"Bias": "bias", "RMSE": "rmse"}, "errors-by", note)


def _by_bin(
    section: Section, binning: str, entries: Sequence[Entry], metrics: Mapping[str, str], key: str, note: str
) -> Table:
    """Each bin gets a column, and each entry a row for each of the `metrics`, which are given by their titles."""
    bins = list(dict.fromkeys(name for entry in entries for name in entry.bins(binning)))
    rows: list[list[Cell]] = []
    for (title, name), entry in product(metrics.items(), entries):
        rows.append([entry.name, title] if len(metrics) > 1 else [entry.name])
        for part in map(entry.bins(binning).get, bins):
            value, count = metric(part.metrics if part else {}, name), part.labels if part else 0
            rows[-1].append(Value(f"{value.text} ({count:,})", {**value.numbers, " labels": count}))
    headers = ["Result", "Metric"] if len(metrics) > 1 else ["Result"]
    key, title = f"{key}-{binning.replace('_', '-')}", f"{' and '.join(metrics)} by {binning_title(section, binning)}"
    return Table(key, title, headers + bins, rows, f"{note} {LABEL_BINS_WARNING}" if binning == LABEL else note)


def _table(
    key: str, title: str, entries: Sequence[Entry], columns: Mapping[str, str], intervals: Sequence[str], note: str = ""
) -> Table:
    """Each entry that has any of the metrics in `columns` gets a row. Those in `intervals` show theirs."""
    rows: list[list[Cell]] = [
        [entry.name, *(metric(entry.metrics, name, interval=name in intervals) for name in columns)]
        for entry in entries
        if any(map(entry.has, columns))
    ]
    return Table(key, title, ["Result", *columns.values()], rows, note)


def _accuracy(section: Section, entries: Sequence[Entry], key: str, title: str) -> Table:
    unit = section.scheme.unit
    columns = {"mse": f"MSE ({unit}²)", "mae": f"MAE ({unit})", "r2": "R²", "ec_0.5": "EC 0.5"}
    note = "These are of the clustered labels, and are not the map's accuracy." if section.task.clustered else ""
    return _table(key, title, entries, columns, [*columns], note)


def _intervals(section: Section, entries: Sequence[Entry], key: str, title: str) -> Table:
    coverages = {interval.coverage for entry in entries for interval in central_intervals(entry.first.record.levels)}
    columns = {f"{kind}_{c:g}": f"{kind.upper()} {c:g}" for kind in ("mpiw", "picp") for c in sorted(coverages)}
    unit = section.scheme.unit
    note = f"MPIW is the mean width in {unit}. PICP is the share of labels inside: it should equal its level."
    return _table(key, title, entries, columns, [], note)


def _geolocation(section: Section) -> Table:
    picp, mpiw, clean = map(section.at_coverage, ("picp", "mpiw", "clean_picp"))
    rows: list[list[Cell]] = []
    for entry in section.raw:
        if entry.has(clean) and entry.reads_imagery:
            overall = [metric(entry.metrics, name) for name in (picp, clean)]
            in_bin = {title: part.metrics for title, part in entry.bins("border").items()}
            border = [metric(in_bin.get("border", {}), name) for name in (mpiw, picp, clean)]
            rows.append([entry.name, *overall, metric(in_bin.get("interior", {}), mpiw), *border])
    unit = section.scheme.unit
    headers = ["Result", "PICP", "PICP, no error", f"Interior width ({unit})", f"Border width ({unit})"]
    headers += ["Border PICP", "Border PICP, no error"]
    note = (
        f"All are of the {section.coverage or 0:.0%} interval. 'No error' scores it against the labels that the shots "
        "would have given without their geolocation error, which only a simulator knows. A narrower interval is "
        "better only if it still covers those; otherwise it is overconfident."
    )
    return Table("geolocation", "What the shift loss buys", headers, rows, note)


def _suspects(section: Section, above: float, under: float) -> Table:
    rows: list[list[Cell]] = [
        [entry.name, plain(entry.first.record.suspects.count, 0), metric(entry.metrics, "suspect_rate", interval=True)]
        for entry in section.plain
        if entry.has("suspect_rate") and entry.reads_imagery
    ]
    unit = section.scheme.unit
    note = (
        f"A label is suspect when it is above {above:g} {unit} and the 0.9 quantile is under {under:g} {unit}. "
        "Suspects are still scored; result.json lists the worst."
    )
    return Table("suspects", "Suspect labels", ["Result", "Labels", "Share"], rows, note)
