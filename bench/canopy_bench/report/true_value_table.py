"""Where labels have an SD: the interval for the true value, beside that for the label."""

from collections.abc import Iterator

from canopy_bench.report.entries import Section
from canopy_bench.report.score_tables import metric
from canopy_bench.report.sheet import Cell, Sheet


def true_value_tables(section: Section) -> Iterator[Sheet]:
    picp, mpiw, true_picp, true_mpiw = map(section.at_coverage, ("picp", "mpiw", "true_picp", "true_mpiw"))
    entries = [entry for entry in section.entries if entry.has(true_mpiw)]
    if not entries:
        return
    rows: list[list[Cell]] = [
        [
            entry.name,
            metric(entry, picp),
            metric(entry, mpiw),
            metric(entry, true_picp, interval=True),
            metric(entry, true_mpiw),
        ]
        for entry in entries
    ]
    unit = section.scheme.unit
    headers = ["Result", "Label PICP", f"Label width ({unit})", "True PICP", f"True width ({unit})"]
    note = (
        f"All at {section.coverage:g}. A label's interval includes the noise that its SD states, and every other table "
        "scores that one. The true value's leaves the noise out, and is what maps hold."
    )
    if not any(entry.has(true_picp) for entry in entries):
        note += " Its coverage cannot be measured, since the true values are unknown: it is only as right as those SDs."
    yield Sheet("true-value", "Intervals for the label and for the true value", headers, rows, note)
