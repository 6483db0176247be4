"""Rows that are kept on disk behave as those in memory."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from canopy_bench.core import sorting
from canopy_bench.core.row_file import RowFile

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


@pytest.mark.parametrize("in_memory", [3, 1000])
@given(st.lists(st.tuples(st.integers(0, 6), st.none() | st.text(max_size=3)), min_size=1), st.integers(1, 5))
def test_when_frames_are_sorted_then_each_key_is_in_one_part_and_no_row_changes(
    tmp_path_factory, in_memory, rows, count
):
    frame = pd.DataFrame(rows, columns=["Year", "year"]).astype({"year": "string"})
    frame["Year"] = frame["Year"].to_numpy(np.uint64) * np.uint64(2**61)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sorting, "PART_ROWS", 4)
        patch.setattr(sorting, "ROWS_IN_MEMORY", in_memory)
        sorter = sorting.Sorter("Year", tmp_path_factory.getbasetemp())
        for part in np.array_split(np.arange(len(frame)), count):
            sorter.add(frame.iloc[part])
        parts = list(sorter.parts())
    assert all(one["Year"].max() < other["Year"].min() for one, other in pairwise(parts))
    assert all(part.index.is_monotonic_increasing and (part["Year"] < part["Year"].max()).sum() < 4 for part in parts)
    pd.testing.assert_frame_equal(pd.concat(parts).sort_index(), frame)
