"""The tables of one task by bin: coverage in every binning, and errors by height class."""

from collections.abc import Iterator, Sequence

from canopy_bench.report.entries import Entry, Section
from canopy_bench.report.score_tables import in_bin
from canopy_bench.report.sheet import Cell, Sheet, Value
from canopy_evaluators.bins import LABEL, PREDICTED

LABEL_BINS_WARNING = (
    "Even a perfect model is miscalibrated and biased within bins of the label, because picking tall labels picks "
    "those that came out above their prediction. Nothing is ranked or gated on these."
)


def binning_title(section: Section, binning: str) -> str:
    scheme = section.scheme
    titles = {
        PREDICTED: f"predicted {scheme.target} ({scheme.unit})",
        LABEL: f"label {scheme.target} ({scheme.unit})",
        "slope": "slope (°)",
    }
    return titles.get(binning, binning)


def bin_tables(section: Section) -> Iterator[Sheet]:
    yield from _coverage_tables(section)
    yield from _error_tables(section)


def _coverage_tables(section: Section) -> Iterator[Sheet]:
    picp = section.at_coverage("picp")
    covering = [entry for entry in section.entries if entry.has(picp)]
    for binning in dict.fromkeys(name for entry in covering for name in entry.first.record.bins):
        entries = [entry for entry in covering if entry.bins(binning)]
        titles = _titles(entries, binning)
        rows: list[list[Cell]] = [[e.name, *(_counted(e, binning, title, picp) for title in titles)] for e in entries]
        title = f"PICP {section.coverage:g} by {binning_title(section, binning)}"
        yield Sheet(_key(binning), title, ["Result", *titles], rows, _note(binning, "Labels in brackets."))


def _error_tables(section: Section) -> Iterator[Sheet]:
    entries = [entry for entry in section.raw or section.entries if entry.has("bias")]
    for binning in (LABEL, PREDICTED):
        titles = _titles(entries, binning)
        rows: list[list[Cell]] = [
            [entry.name, header, *(_counted(entry, binning, title, name) for title in titles)]
            for name, header in {"bias": "Bias", "rmse": "RMSE"}.items()
            for entry in entries
        ]
        if titles:
            title = f"Bias and RMSE by {binning_title(section, binning)}"
            note = _note(
                binning, f"In {section.scheme.unit}, with labels in brackets. Bias is the median minus the label."
            )
            yield Sheet(f"errors-{_key(binning)}", title, ["Result", "Metric", *titles], rows, note)


def _key(binning: str) -> str:
    return f"by-{binning.replace('_', '-')}"


def _note(binning: str, text: str) -> str:
    return f"{text} {LABEL_BINS_WARNING}" if binning == LABEL else text


def _titles(entries: Sequence[Entry], binning: str) -> list[str]:
    return list(dict.fromkeys(title for entry in entries for title in entry.bins(binning)))


def _counted(entry: Entry, binning: str, title: str, name: str) -> Value:
    value, part = in_bin(entry, binning, title, name), entry.bins(binning).get(title)
    count = part.labels if part else 0
    return Value(f"{value.text} ({count:,})", {**value.numbers, " labels": count})
