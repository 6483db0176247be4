"""Columns of values for a task's labels, such as predictions, kept on disk by label number."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from canopy_bench.core.row_file import RowFile

Columns = Mapping[str, np.ndarray]
"""Columns of a prediction table, by name."""
Predict = Callable[[pd.DataFrame], Columns]
"""From some of a task's labels, in its order and indexed by their numbers, to columns for them."""

_KNOWN = "Is known"


def remembered(rows: RowFile, table: str, labels: pd.DataFrame, predict: Predict) -> Columns:
    """`predict` is called only for labels that this table does not hold yet."""
    numbers = labels.index.to_numpy()
    unknown = ~rows.read(table, numbers)[_KNOWN] if table in rows else np.ones(len(labels), bool)
    if unknown.any():
        rows.write(table, numbers[unknown], {**predict(labels[unknown]), _KNOWN: unknown[unknown]})
    return {name: values for name, values in rows.read(table, numbers).items() if name != _KNOWN}
