"""Writes a table as CSV, in which users' text stays text."""

from typing import TYPE_CHECKING

from canopy_bench.core.text import spreadsheet_text

if TYPE_CHECKING:
    import pandas as pd


def as_csv(frame: "pd.DataFrame") -> bytes:
    """No cell and no column name is a formula to a spreadsheet."""
    safe = frame.copy(deep=False)
    for name in frame.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]):
        safe[name] = frame[name].astype(object).map(spreadsheet_text, na_action="ignore")
    return str(safe.rename(columns=spreadsheet_text).to_csv(index=False, lineterminator="\n")).encode()
