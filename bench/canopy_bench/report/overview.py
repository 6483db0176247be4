"""A task's results in words and tables, as a terminal and the leaderboard both show them."""

from collections.abc import Iterable, Iterator, Mapping

from canopy_bench.core.text import printable
from canopy_bench.report.cost_tables import cost_tables
from canopy_bench.report.entries import Section, section_of
from canopy_bench.report.score_tables import bin_tables, further_tables, paper_tables, ranking
from canopy_bench.report.sheet import Cell, Sheet, plain
from canopy_bench.results import Result

_KINDS = {"simulated": "simulated data", "real": "real data", "given": "given labels"}


def heading(section: Section) -> str:
    return f"{section.task.name} ({_KINDS[section.task.data]})"


def introduction(section: Section) -> str:
    records = [entry.first.record for entry in section.entries]
    labels = max((record.labels for record in records), key=lambda counts: counts.scored)
    folds, seeds = section.task.folds or 1, max(len(entry.seeds) for entry in section.entries)
    text = f"{labels.scored:,} test labels in {labels.blocks:,} block{'' if labels.blocks == 1 else 's'}"
    text += f", each tested once in {folds} folds" if folds > 1 else ""
    text += f"; task fingerprint {section.task.fingerprint[:12]}. "
    if seeds > 1:
        return text + (
            f"A figure with ± is the mean and SD over up to {seeds} training seeds; figures, counts and bins "
            "show the first seed. Intervals are 95%, from resampling blocks."
        )
    return text + "Intervals are 95%, from resampling blocks."


def remarks(section: Section) -> list[str]:
    """Each once, with the results that it is about unless it is about all."""
    about: dict[str, list[str]] = {}
    for entry in section.entries:
        record, model = entry.first.record, entry.model
        own = list(record.notes)
        if dropped := record.labels.dropped:
            own.append(f"Labels dropped: {describe_counts(dropped)}.")
        if model.members > 1 and not entry.model.conformal:
            backbones = (
                "each have a backbone, and are charged for it"
                if model.backbones > 1
                else ("share one frozen backbone's features, so their disagreement understates the epistemic part")
            )
            own.append(f"The {model.members} members {backbones}.")
        if crossed := record.metrics["crossing_rate"].value:
            own.append(f"Quantiles cross for {crossed:.2%} of labels, and are scored as given.")
        for remark in own:
            about.setdefault(remark, []).append(entry.name)
    whole = len(section.entries)
    return [text if len(names) == whole else f"{', '.join(names)}: {text}" for text, names in about.items()]


def describe_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in counts.items())


def main_tables(section: Section) -> Iterator[Sheet]:
    yield ranking(section)
    if any(entry.first.record.labels.covered for entry in section.entries):
        counts = [(entry.name, entry.first.record.labels) for entry in section.entries]
        rows: list[list[Cell]] = [[name, plain(n.covered, 0), plain(n.scored, 0)] for name, n in counts]
        note = "These results have different gaps, so all are scored on the labels that every one covers."
        yield Sheet("gaps", "Labels covered", ["Result", "Covered", "Scored here"], rows, note)
    yield from paper_tables(section)
    yield from cost_tables(seed.record for entry in section.raw for seed in entry.seeds)
    yield from further_tables(section)


def terminal_report(results: Iterable[Result]) -> str:
    section = section_of(results)
    first, *others = (sheet.terminal() for sheet in main_tables(section))
    by_bin = [sheet.terminal() for sheet in bin_tables(section)]
    top = printable(f"{heading(section)}: {introduction(section)}")
    # The ranking comes last, where a terminal leaves it in view.
    return "\n\n".join([top, *others, *by_bin, first, *map(printable, remarks(section))])
