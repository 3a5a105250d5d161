import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ybload.row_ranges import RowRanges, range_of

ranges = st.lists(st.tuples(st.integers(1, 40), st.integers(1, 40)), max_size=6)


def members(ranges):
    return {place for start, stop in ranges for place in range(start, stop)}


@given(ranges, ranges, st.integers(0, 41), st.integers(0, 41))
def test_spans_behave_as_sets(a, b, start, stop):
    assert members(RowRanges(a) | b) == members(a) | members(b)
    assert members(RowRanges(a) - RowRanges(b)) == members(a) - members(b)
    assert members(RowRanges(a).within(start, stop)) == members(a) & set(range(start, stop))
    asked = np.arange(start, stop)
    assert set(asked[RowRanges(a).holds(asked)]) == members(a) & set(asked)


def test_rows_by_source_round_trip():
    rows = [(0, 1, 1), (0, 5, None), (1, 1, None), (7, 3, 9)]
    assert list(RowRanges(range_of(*row) for row in rows).by_source()) == rows
