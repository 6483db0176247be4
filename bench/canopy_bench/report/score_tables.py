"""The tables of one task: the ranking, the paper's Tables 1 to 4, and calibration by bin."""

from collections.abc import Iterator, Sequence

from canopy_bench.report.entries import Entry, Section
from canopy_bench.report.sheet import DASH, Cell, Sheet, Value, number, over_seeds, plain
from canopy_bench.results.record import Bin
from canopy_evaluators.bins import LABEL, PREDICTED
from canopy_evaluators.levels import central_intervals
from canopy_evaluators.ranks import shared_ranks

LABEL_BINS_WARNING = (
    "Even a perfect model is miscalibrated within bins of the label, because picking tall labels picks those "
    "that came out above their prediction. Nothing is ranked or gated on these."
)


def metric(entry: Entry, name: str, *, interval: bool = False) -> Value:
    return over_seeds([seed.record.metrics.get(name) for seed in entry.seeds], _digits(name), interval)


def bins_of(entry: Entry, binning: str) -> dict[str, Bin]:
    return {part.bin: part for part in entry.first.record.bins.get(binning, ())}


def in_bin(entry: Entry, binning: str, title: str, name: str) -> Value:
    """Of the first seed: a bin of prediction holds other labels for each."""
    part = bins_of(entry, binning).get(title)
    return over_seeds([part.metrics.get(name) if part else None], _digits(name), interval=False)


def binning_title(section: Section, binning: str) -> str:
    scheme = section.scheme
    titles = {
        PREDICTED: f"predicted {scheme.target} ({scheme.unit})",
        LABEL: f"label {scheme.target} ({scheme.unit})",
        "slope": "slope (°)",
    }
    return titles.get(binning, binning)


def ranking(section: Section) -> Sheet:
    scheme, picp = section.scheme, f"picp_{section.coverage or 0:g}"
    whole = [e for e in section.entries if e.has("wis") and tuple(e.first.record.levels) == scheme.levels]
    ranks = shared_ranks({e.name: [seed.sums for seed in e.seeds] for e in whole if not e.model.reference})
    ranked = sorted(whole, key=lambda entry: (metric(entry, "wis").numbers[""], entry.name))
    rows: list[list[Cell]] = []
    for entry in ranked + [entry for entry in section.entries if entry not in whole]:
        rank, wis = ranks.get(entry.name), metric(entry, "wis") if entry in whole else plain(None)
        shared = "=" if rank and list(ranks.values()).count(rank) > 1 else ""
        low, high = wis.numbers.get(" low"), wis.numbers.get(" high")
        rows.append(
            [
                Value(f"{rank}{shared}" if rank else DASH, {"": rank}),
                entry.name,
                wis,
                DASH if low is None else f"{number(low, 3)} to {number(high, 3)}",
                *(metric(entry, name) if entry in whole else plain(None) for name in ("skill", "calibration_error")),
                *(metric(entry, name) for name in (picp, "mae")),
            ]
        )
    headers = ["Rank", "Result", f"WIS ({scheme.unit})", "95% interval", "Skill", "Calibration error"]
    headers += [f"PICP {section.coverage or 0:g}", f"MAE ({scheme.unit})"]
    note = (
        "WIS is twice the mean pinball loss over the levels; lower is better. It is not CRPS, and the quantile "
        "head trains on it. Results share rank 1 (=) unless another beats them, at 95% over the whole table, and "
        "likewise among the rest. Reference rows, results without all the task's levels, and results in too few blocks "
        "are not ranked."
    )
    return Sheet("ranking", "Ranking by WIS", headers, rows, note)


def paper_tables(section: Section) -> Iterator[Sheet]:
    heads = [entry for entry in section.raw if entry.model.head]
    conformal = [entry for entry in section.entries if entry.model.conformal]
    yield from _pair(section, section.plain, ("table-1", "Table 1. Accuracy"), ("table-2", "Table 2. Intervals"))
    if any(entry not in section.plain for entry in heads):
        third = ("table-3", "Table 3. Accuracy, without and with the shift loss")
        yield from _pair(section, heads, third, ("table-4", "Table 4. Intervals, without and with the shift loss"))
    titles = [(f"recalibrated-{what.lower()}", f"{what} after recalibration") for what in ("Accuracy", "Intervals")]
    yield from _pair(section, conformal, *titles)


def bin_tables(section: Section) -> Iterator[Sheet]:
    rows: list[list[Cell]]
    picp = f"picp_{section.coverage or 0:g}"
    entries = [entry for entry in section.entries if entry.has(picp)]
    for binning in dict.fromkeys(name for entry in entries for name in entry.first.record.bins):
        own = [entry for entry in entries if bins_of(entry, binning)]
        titles = list(dict.fromkeys(title for entry in own for title in bins_of(entry, binning)))
        rows = [[entry.name, *(_counted(entry, binning, title, picp) for title in titles)] for entry in own]
        note = "Labels in brackets." + (f" {LABEL_BINS_WARNING}" if binning == LABEL else "")
        title = f"PICP {section.coverage:g} by {binning_title(section, binning)}"
        yield Sheet(f"by-{binning.replace('_', '-')}", title, ["Result", *titles], rows, note)


def further_tables(section: Section) -> Iterator[Sheet]:
    rows: list[list[Cell]]
    unit, coverage = section.scheme.unit, f"{section.coverage or 0:g}"
    picp, mpiw, clean = f"picp_{coverage}", f"mpiw_{coverage}", f"clean_picp_{coverage}"
    if own := [entry for entry in section.raw if entry.has(clean) and entry.reads_imagery]:
        cells = [("interior", mpiw), ("border", mpiw), ("border", picp), ("border", clean)]
        rows = [[e.name, metric(e, picp), metric(e, clean), *(in_bin(e, "border", *c) for c in cells)] for e in own]
        headers = ["Result", "PICP", "PICP, no error", f"Interior width ({unit})", f"Border width ({unit})"]
        note = (
            f"All at {coverage}. 'No error' scores the same intervals against the labels that the shots would have "
            "given without their geolocation error, which only a simulator knows. A narrower interval is better "
            "only if it still covers those; otherwise it is overconfident."
        )
        headers += ["Border PICP", "Border PICP, no error"]
        yield Sheet("geolocation", "What the shift loss buys", headers, rows, note)
    if own := [entry for entry in section.raw if entry.has("epistemic_sd")]:
        rows = [[e.name, *(metric(e, part, interval=True) for part in ("aleatoric_sd", "epistemic_sd"))] for e in own]
        headers = ["Result", f"Aleatoric SD ({unit})", f"Epistemic SD ({unit})"]
        yield Sheet("uncertainty-parts", "Parts of the uncertainty", headers, rows, "Means over the test labels.")
    rule = section.scheme.suspect
    if rule and (own := [e for e in section.plain if e.has("suspect_rate") and e.reads_imagery]):
        rows = [
            [e.name, plain(e.first.record.suspects.count, 0), metric(e, "suspect_rate", interval=True)] for e in own
        ]
        note = (
            f"A label is suspect when it is above {rule[0]:g} {unit} and the 0.9 quantile is under {rule[1]:g} "
            f"{unit}. Suspects are still scored; result.json lists the worst."
        )
        yield Sheet("suspects", "Suspect labels", ["Result", "Labels", "Share"], rows, note)


def _pair(
    section: Section, entries: Sequence[Entry], accuracy: tuple[str, str], intervals: tuple[str, str]
) -> Iterator[Sheet]:
    rows: list[list[Cell]]
    unit = section.scheme.unit
    if entries:
        columns = {"mse": f"MSE ({unit}²)", "mae": f"MAE ({unit})", "r2": "R²", "ec_0.5": "EC 0.5"}
        rows = [[entry.name, *(metric(entry, name, interval=True) for name in columns)] for entry in entries]
        yield Sheet(*accuracy, ["Result", *columns.values()], rows)
    every = {own.coverage for entry in entries for own in central_intervals(entry.first.record.levels)}
    columns = {f"{kind}_{c:g}": f"{kind.upper()} {c:g}" for kind in ("mpiw", "picp") for c in sorted(every)}
    if own := [entry for entry in entries if any(map(entry.has, columns))]:
        rows = [[entry.name, *(metric(entry, name) for name in columns)] for entry in own]
        note = f"MPIW is the mean width in {unit}. PICP is the share of labels inside: it should equal its level."
        yield Sheet(*intervals, ["Result", *columns.values()], rows, note)


def _counted(entry: Entry, binning: str, title: str, name: str) -> Value:
    figure, part = in_bin(entry, binning, title, name), bins_of(entry, binning).get(title)
    count = part.labels if part else 0
    return Value(f"{number(figure.numbers[''], 3)} ({count:,})", {**figure.numbers, " labels": count})


def _digits(name: str) -> int:
    return 4 if name == "suspect_rate" else 2 if name.startswith(("mse", "mae", "mpiw")) or "_sd" in name else 3
