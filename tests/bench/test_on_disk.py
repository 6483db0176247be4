"""Rows that are kept on disk behave as those in memory."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from canopy_bench.core.row_file import RowFile
from canopy_bench.core.spill import Spill

ROWS = 200_000
some_rows = st.sets(st.integers(0, ROWS - 1) | st.integers(0, 40), min_size=1, max_size=30).map(sorted).map(np.array)


@given(st.lists(st.tuples(st.sampled_from("ab"), some_rows), min_size=1, max_size=6), some_rows)
def test_when_rows_are_written_in_any_order_then_each_table_reads_as_an_array_would(writes, wanted):
    file, arrays, random = RowFile(ROWS), {}, np.random.default_rng(0)
    for table, numbers in writes:
        values = random.normal(size=(len(numbers), 3))
        arrays.setdefault(table, np.zeros((ROWS, 3)))[numbers] = values
        file.write(table, numbers, {"values": values, "positive": values[:, 0] > 0})
    for table, array in arrays.items():
        numbers = np.union1d(wanted, writes[0][1])
        found = file.read(table, numbers)
        assert np.array_equal(found["values"], array[numbers])
        assert np.array_equal(found["positive"], array[numbers, 0] > 0)


@given(st.lists(st.tuples(st.integers(0, 4), st.none() | st.text(max_size=3)), min_size=1), st.integers(1, 5))
def test_when_frames_are_spilt_then_each_bucket_has_its_rows_in_their_order(rows, parts):
    frame, spill = pd.DataFrame(rows, columns=["bucket", "text"]).astype({"text": "string"}), Spill()
    for part in np.array_split(np.arange(len(frame)), parts):
        spill.add(frame.iloc[part], frame["bucket"].to_numpy()[part])
    pd.testing.assert_frame_equal(pd.concat(spill.buckets()), frame.sort_values("bucket", kind="stable"))
