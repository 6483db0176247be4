"""The tables of one task over all its labels: the ranking, the paper's Tables 1 to 4, and further ones."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from statistics import fmean, stdev

from canopy_bench.report.entries import Entry, Section
from canopy_bench.report.sheet import DASH, Cell, Sheet, Value, estimated, number, plain
from canopy_bench.results.record import Metrics
from canopy_evaluators.bootstrap import Estimate, tie_range
from canopy_evaluators.levels import central_intervals

_SMALLEST_TIES = 0.001


def metric(entry: Entry, name: str, *, interval: bool = False) -> Value:
    """One seed's value, with its interval if asked for; or the mean and SD over several."""
    several = len(entry.seeds) > 1 and entry.has(name)
    mean = _shown(entry.estimate(name), name, interval=interval and not several)
    if several:
        spread = stdev(seed.metrics[name].value or 0.0 for seed in entry.seeds)
        decimals = len(mean.text.partition(".")[2])
        mean = Value(f"{mean.text} ±{spread:.{decimals}f}", {**mean.numbers, " seed_sd": spread})
    return with_ties(mean, mean_tie_range([seed.metrics for seed in entry.seeds], name))


def in_bin(entry: Entry, binning: str, title: str, name: str) -> Value:
    part = entry.bins(binning).get(title)
    if not part:
        return plain(None)
    return with_ties(
        _shown(part.metrics.get(name, Estimate(None)), name, interval=False), tie_range(part.metrics, name)
    )


def mean_tie_range(seeds: Sequence[Metrics], name: str) -> tuple[float, float] | None:
    """The mean over seeds of the range that ties allow. For a seed without ties, both ends are its count."""
    if not any(tie_range(metrics, name) for metrics in seeds):
        return None
    ranges = [tie_range(metrics, name) or (metrics[name].value or 0.0,) * 2 for metrics in seeds]
    return fmean(ends[0] for ends in ranges), fmean(ends[1] for ends in ranges)


def with_ties(count: Value, ends: tuple[float, float] | None) -> Value:
    """A coverage with the range that ties allow. The text leaves out a range that is too small to show."""
    value = count.numbers.get("")
    if ends is None or value is None:
        return count
    least, most = ends
    shown = f" (ties {least:.3f} to {most:.3f})" if max(value, most) - least >= _SMALLEST_TIES else ""
    return Value(count.text + shown, {**count.numbers, " least": least, " most": most})


def ranking(section: Section) -> Sheet:
    complete, unit = section.complete, section.scheme.unit
    scored = sorted(section.scored, key=lambda entry: section.ranks.get(entry.name) or math.inf)
    rows: list[list[Cell]] = []
    for entry in scored + [entry for entry in section.entries if entry not in scored]:
        wis, skill, calibration_error = (
            metric(entry, name) if entry in complete else plain(None) for name in ("wis", "skill", "calibration_error")
        )
        low, high = wis.numbers.get(" low"), wis.numbers.get(" high")
        interval = DASH if low is None else f"{number(low, 3)} to {number(high, 3)}"
        picp, mae = metric(entry, section.at_coverage("picp")), metric(entry, "mae")
        rows.append([_rank(section, entry), entry.name, wis, interval, skill, calibration_error, picp, mae])
    headers = ["Rank", "Result", f"WIS ({unit})", "95% interval", "Skill", "Calibration error"]
    headers += [f"PICP {section.coverage or 0:g}", f"MAE ({unit})"]
    note = (
        "WIS is twice the mean pinball loss over the levels; lower is better. It is not CRPS, and the quantile head "
        "trains on it. Skill is against the climatology."
        if section.score == "wis"
        else "No result has all the task's levels, so ranks are by the median alone."
    )
    note += (
        " Each result below the first rank is beaten by one of an earlier rank, at 95% over the whole table. Results "
        "that share a rank (=) are not shown to be equal, and one may beat another."
    )
    if any(" (ties " in metric(entry, section.at_coverage("picp")).text for entry in section.entries):
        note += " Where labels tie with a quantile, a coverage is judged by the range that ties allow, not its count."
    if not all(section.ranks.get(entry.name) for entry in section.entries):
        note += " A reference row, or a result with other levels or too few blocks, has no rank."
    return Sheet("ranking", f"Ranking by {section.score.upper()}", headers, rows, note)


def gap_tables(section: Section) -> Iterator[Sheet]:
    counts = {entry.name: entry.first.record.labels for entry in section.entries}
    if any(labels.covered for labels in counts.values()):
        rows: list[list[Cell]] = [[name, plain(n.covered, 0), plain(n.scored, 0)] for name, n in counts.items()]
        note = "These results have different gaps, so all are scored on the labels that every one covers."
        yield Sheet("gaps", "Labels covered", ["Result", "Covered", "Scored here"], rows, note)


def paper_tables(section: Section) -> Iterator[Sheet]:
    yield from _accuracy(section, section.plain, "table-1", "Table 1. Accuracy")
    yield from _intervals(section, section.plain, "table-2", "Table 2. Intervals")
    heads = [entry for entry in section.raw if entry.model.head]
    if any(entry not in section.plain for entry in heads):
        yield from _accuracy(section, heads, "table-3", "Table 3. Accuracy, without and with the shift loss")
        yield from _intervals(section, heads, "table-4", "Table 4. Intervals, without and with the shift loss")


def recalibrated_tables(section: Section) -> Iterator[Sheet]:
    entries = [entry for entry in section.entries if entry.model.conformal]
    yield from _accuracy(section, entries, "recalibrated-accuracy", "Accuracy after recalibration")
    yield from _intervals(section, entries, "recalibrated-intervals", "Intervals after recalibration")


def further_tables(section: Section) -> Iterator[Sheet]:
    unit = section.scheme.unit
    errors = {"rmse": f"RMSE ({unit})", "bias": f"Bias ({unit})"}
    yield from _table("errors", "RMSE and bias", section.entries, errors, "Bias is the median minus the label.")
    yield from _geolocation(section)
    parts = {"aleatoric_sd": f"Aleatoric SD ({unit})", "epistemic_sd": f"Epistemic SD ({unit})"}
    divided = [entry for entry in section.raw if entry.has("epistemic_sd")]
    yield from _table("uncertainty-parts", "Parts of the uncertainty", divided, parts, "Means over the test labels.")
    yield from _suspects(section)


def _rank(section: Section, entry: Entry) -> Value:
    rank = section.ranks.get(entry.name)
    if rank is None:
        return plain(None)
    shared = list(section.ranks.values()).count(rank) > 1
    return Value(f"{rank}=" if shared else str(rank), {"": rank})


def _accuracy(section: Section, entries: Sequence[Entry], key: str, title: str) -> Iterator[Sheet]:
    unit = section.scheme.unit
    return _table(
        key, title, entries, {"mse": f"MSE ({unit}²)", "mae": f"MAE ({unit})", "r2": "R²", "ec_0.5": "EC 0.5"}
    )


def _intervals(section: Section, entries: Sequence[Entry], key: str, title: str) -> Iterator[Sheet]:
    coverages = {interval.coverage for entry in entries for interval in central_intervals(entry.first.record.levels)}
    columns = {f"{kind}_{c:g}": f"{kind.upper()} {c:g}" for kind in ("mpiw", "picp") for c in sorted(coverages)}
    unit = section.scheme.unit
    note = f"MPIW is the mean width in {unit}. PICP is the share of labels inside: it should equal its level."
    return _table(key, title, entries, columns, note, interval=False)


def _table(
    key: str, title: str, entries: Sequence[Entry], columns: Mapping[str, str], note: str = "", *, interval: bool = True
) -> Iterator[Sheet]:
    """A row for each entry that has any of these metrics, and no table without one."""
    rows: list[list[Cell]] = [
        [entry.name, *(metric(entry, name, interval=interval) for name in columns)]
        for entry in entries
        if any(map(entry.has, columns))
    ]
    if rows:
        yield Sheet(key, title, ["Result", *columns.values()], rows, note)


def _geolocation(section: Section) -> Iterator[Sheet]:
    picp, mpiw, clean = map(section.at_coverage, ("picp", "mpiw", "clean_picp"))
    rows: list[list[Cell]] = []
    for entry in section.raw:
        if entry.has(clean) and entry.reads_imagery:
            border = [in_bin(entry, "border", "border", name) for name in (mpiw, picp, clean)]
            interior = in_bin(entry, "border", "interior", mpiw)
            rows.append([entry.name, metric(entry, picp), metric(entry, clean), interior, *border])
    if rows:
        unit = section.scheme.unit
        headers = ["Result", "PICP", "PICP, no error", f"Interior width ({unit})", f"Border width ({unit})"]
        headers += ["Border PICP", "Border PICP, no error"]
        note = (
            f"All at {section.coverage:g}. 'No error' scores the same intervals against the labels that the shots "
            "would have given without their geolocation error, which only a simulator knows. A narrower interval is "
            "better only if it still covers those; otherwise it is overconfident."
        )
        yield Sheet("geolocation", "What the shift loss buys", headers, rows, note)


def _suspects(section: Section) -> Iterator[Sheet]:
    rows: list[list[Cell]] = [
        [entry.name, plain(entry.first.record.suspects.count, 0), metric(entry, "suspect_rate", interval=True)]
        for entry in section.plain
        if entry.has("suspect_rate") and entry.reads_imagery
    ]
    if rows and section.scheme.suspect:
        (above, under), unit = section.scheme.suspect, section.scheme.unit
        note = (
            f"A label is suspect when it is above {above:g} {unit} and the 0.9 quantile is under {under:g} {unit}. "
            "Suspects are still scored; result.json lists the worst."
        )
        yield Sheet("suspects", "Suspect labels", ["Result", "Labels", "Share"], rows, note)


def _shown(estimate: Estimate, name: str, *, interval: bool) -> Value:
    in_the_targets_unit = name.startswith(("mse", "rmse", "mae", "bias", "mpiw", "true_mpiw")) or name.endswith("_sd")
    digits = 2 if in_the_targets_unit else {"suspect_rate": 4}.get(name, 3)
    return estimated(estimate, partial(number, digits=digits), interval=interval)
