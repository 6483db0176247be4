"""A terminal and a leaderboard both show these words and tables on a task's results."""

from collections.abc import Iterable, Iterator, Mapping

from canopy_bench.report import score_tables
from canopy_bench.report.cost_tables import cost_tables
from canopy_bench.report.entries import KINDS, Entry, Section, section_of
from canopy_bench.report.table import Table, paragraph
from canopy_bench.report.transfer import transfer_sentences, transfer_tables
from canopy_bench.report.verdict import verdict
from canopy_bench.results import Result
from canopy_evaluators.recalibration import describe


def heading(section: Section) -> str:
    return f"{'Transfer: ' if section.task.transfer else ''}{section.task.name} ({KINDS[section.task.data]})"


def extent(section: Section) -> str:
    labels = max((entry.first.record.labels for entry in section.entries), key=lambda counts: counts.scored)
    return f"{labels.scored:,} test labels in {labels.blocks:,} block{'' if labels.blocks == 1 else 's'}"


def introduction(section: Section) -> str:
    folds, seeds = section.task.folds or 1, max(len(entry.seeds) for entry in section.entries)
    text = extent(section)
    if folds > 1:
        text += f", each tested once in {folds} folds"
    text += f"; task fingerprint {section.task.fingerprint[:12]}. "
    labels = section.entries[0].first.record.labels
    if labels.minimum is not None and labels.median is not None and labels.maximum is not None:
        text += f"Labels: {describe_range(labels.minimum, labels.median, labels.maximum, section.task.scheme.unit)}. "
    if seeds > 1:
        text += (
            f"A number with ± is the mean and SD over up to {seeds} training seeds; figures, counts and bins "
            "show the first seed. "
        )
    text += "Intervals are 95%, from resampling blocks."
    if len(section.ranks) > 1 and any(entry.model.method for entry in section.entries if entry.name in section.ranks):
        text += " Ranks and verdicts hold for this one split of the blocks: another split can change them."
    return text


def remarks(section: Section, *, brief: bool = False) -> list[str]:
    """Give each note once, with the results that it is about. `brief` describes only the best recalibration."""
    recalibrated = [entry.first for entry in section.entries if entry.first.record.recalibration]
    recalibrated.sort(key=lambda result: result.metrics["wis"].value or 0)
    supports = [next(describe(result.record.recalibration), "") for result in recalibrated]
    unsaid = set(supports[1:]) - set(supports[:1]) if brief else set()
    about: dict[str, list[str]] = {}
    for entry in section.entries:
        for remark in _remarks_on(entry):
            if remark not in unsaid:
                about.setdefault(remark, []).append(entry.name)
    whole = len(section.entries)
    return [text if len(names) == whole else f"{', '.join(names)}: {text}" for text, names in about.items()]


def describe_range(minimum: float, median: float, maximum: float, unit: str) -> str:
    unit = f" {unit}" if unit else ""
    low, middle, high = (f"{float(f'{value:.3g}'):g}" for value in (minimum, median, maximum))
    return f"median {middle}{unit}, from {low} to {high}{unit}"


def describe_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in counts.items())


def supporting_tables(section: Section, *, brief: bool = False) -> Iterator[Table]:
    """Give all tables but the ranking and those by bin. `brief` keeps to the paper's."""
    yield score_tables.gap_table(section)
    yield from score_tables.paper_tables(section)
    if not brief or not section.raw:
        yield from score_tables.recalibrated_tables(section)
    yield score_tables.true_value_table(section)
    yield from cost_tables((seed.record for entry in section.raw for seed in entry.seeds), brief=brief)
    if not brief:
        yield from score_tables.further_tables(section)


def terminal_report(results: Iterable[Result], *, all_tables: bool = False) -> str:
    """The ranking and the answer come last, where a terminal leaves them in view."""
    section = section_of(results)
    tables = list(supporting_tables(section, brief=not all_tables))
    if all_tables:
        tables += score_tables.bin_tables(section)
    tables += [score_tables.ranking(section), *transfer_tables(section)]
    blocks = [paragraph(f"{heading(section)}: {introduction(section)}")]
    blocks += [table.terminal() for table in tables if table.rows]
    blocks += ["\n".join(map(paragraph, remarks(section, brief=not all_tables))), paragraph(" ".join(verdict(section)))]
    blocks.append(paragraph(" ".join(transfer_sentences(section))))
    return "\n\n".join(filter(None, blocks))


def _remarks_on(entry: Entry) -> Iterator[str]:
    record, model = entry.first.record, entry.model
    yield from record.notes
    if record.labels.dropped:
        yield f"Labels dropped: {describe_counts(record.labels.dropped)}."
    if model.members > 1 and not model.conformal:
        if model.backbones > 1:
            yield f"The {model.members} members each have a backbone, and the cost counts them all."
        else:
            yield (
                f"The {model.members} members share one frozen backbone's features, so their disagreement "
                "understates the model's own (epistemic) uncertainty."
            )
    if crossed := record.metrics["crossing_rate"].value:
        yield f"Quantiles cross for {crossed:.2%} of labels, and are scored as given."
