"""A terminal and a leaderboard both show these words and tables on a task's results."""

from collections.abc import Iterable, Iterator, Mapping

from canopy_bench.report import score_tables
from canopy_bench.report.cost_tables import cost_tables
from canopy_bench.report.entries import KINDS, Entry, Section, section_of
from canopy_bench.report.table import Table, paragraph
from canopy_bench.report.transfer import transfer_sentences, transfer_tables
from canopy_bench.report.verdict import scope, verdict
from canopy_bench.results import Result
from canopy_evaluators.recalibration.notes import RECALIBRATED


def heading(section: Section) -> str:
    task = section.task
    return f"{'Transfer: ' * bool(task.transfer)}{task.name} ({KINDS[task.data]}{', inner folds' * task.validating})"


def extent(section: Section) -> str:
    labels = max((entry.first.record.labels for entry in section.entries), key=lambda counts: counts.scored)
    role = "validation" if section.task.validating else "test"
    text = f"{labels.scored:,} {role} labels in {labels.blocks:,} block{'' if labels.blocks == 1 else 's'}"
    repeats = max(entry.record.repeats for entry in section.entries)
    return f"{text}, with {repeats} repeats" if repeats > 1 else text


def introduction(section: Section) -> str:
    folds, seeds = section.task.folds or 1, max(len(entry.seeds) for entry in section.entries)
    text = extent(section)
    if folds > 1:
        text += f", in {folds} folds"
    text += f"; task fingerprint {section.task.fingerprint[:12]}. "
    labels = section.entries[0].first.record.labels
    if labels.minimum is not None and labels.median is not None and labels.maximum is not None:
        text += f"Labels: {describe_range(labels.minimum, labels.median, labels.maximum, section.task.scheme.unit)}. "
    if any(entry.record.repeats > 1 for entry in section.entries):
        text += "Scores and bins pool the repeats; notes, counts of suspects and figures of labels show the first. "
    if seeds > 1:
        text += f"Scores are pooled over up to {seeds} training seeds; figures, counts and bins show the first. "
    return f"{text}Brackets hold 95% intervals."


def remarks(section: Section, *, brief: bool = False) -> list[str]:
    """Give each note once, with the results that it is about. `brief` describes only the best recalibration."""
    recalibrated = [entry.first for entry in section.entries if entry.first.record.recalibration]
    recalibrated.sort(key=lambda result: result.metrics["wis"].value or 0)
    supports = [note for result in recalibrated for note in result.record.notes if note.startswith(RECALIBRATED)]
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
    """The ranking and the verdict come last, where a terminal leaves them in view."""
    section = section_of(results)
    tables = list(supporting_tables(section, brief=not all_tables))
    if all_tables:
        tables += score_tables.bin_tables(section)
    blocks = [paragraph(f"{heading(section)}: {introduction(section)}"), *_printed(tables)]
    blocks.append("\n".join(map(paragraph, remarks(section, brief=not all_tables))))
    blocks += _printed([*transfer_tables(section), score_tables.ranking(section)])
    blocks.append(paragraph(" ".join([*verdict(section), *transfer_sentences(section), *scope(section)])))
    return "\n\n".join(filter(None, blocks))


def _printed(tables: Iterable[Table]) -> list[str]:
    return [table.terminal() for table in tables if not table.is_empty]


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
