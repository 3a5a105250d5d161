from unittest.mock import patch

import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from ybload.convert.copy_rows import encode_rows, payload
from ybload.convert.result import Converted


@st.composite
def columns(draw, count):
    """A converted column in any of its forms, and the bytes of its cells."""
    form = draw(st.sampled_from(["<i2", ">i8", "V5", "binary", "dictionary"]))
    valid = draw(st.none() | st.lists(st.booleans(), min_size=count, max_size=count))
    if form in ("binary", "dictionary"):
        sizes = draw(st.sampled_from([[0], [3], [0, 1, 2], [1, 40], [0, 200], [200]]))
        cells = [bytes([65 + row]) * draw(st.sampled_from(sizes)) for row in range(count)]
        values = pa.array([b"skipped", *cells], draw(st.sampled_from([pa.binary(), pa.large_binary()])))
        values = (values.dictionary_encode() if form == "dictionary" else values)[1:]
    else:
        width = np.dtype(form).itemsize
        cells = [draw(st.binary(min_size=width, max_size=width)) for _ in range(count)]
        values = np.frombuffer(b"".join(cells), np.dtype(form).newbyteorder(">")).astype(form)
    cells = [
        len(cell).to_bytes(4) + cell if not valid or valid[row] else b"\xff" * 4
        for row, cell in enumerate(cells)
    ]
    return Converted(values, np.array(valid) if valid else None), cells


@settings(max_examples=200)
@given(
    st.integers(0, 5).flatmap(lambda count: st.tuples(st.just(count), st.lists(columns(count), max_size=5)))
)
def test_tuples_are_a_count_and_the_cells(drawn):
    count, table = drawn
    wanted = [len(table).to_bytes(2) + b"".join(cells[row] for _, cells in table) for row in range(count)]
    rows = encode_rows([column for column, _ in table], count)
    assert rows.to_pylist() == wanted
    assert bytes(payload(rows[1:])) == b"".join(wanted[1:])


@settings(max_examples=200)
@given(
    st.integers(1, 5).flatmap(lambda count: st.tuples(st.just(count), st.lists(columns(count), max_size=6)))
)
def test_sparse_columns_encode_like_any_others(drawn):
    count, table = drawn
    usual = encode_rows([column for column, _ in table], count).to_pylist()
    with patch.multiple("ybload.convert.copy_rows", _SPARSE_DENSITY=0.9, _SPARSE_COLUMNS=2):
        assert encode_rows([column for column, _ in table], count).to_pylist() == usual


def test_null_rows_take_no_room_for_a_long_dictionary_entry():
    indices = pa.array([0] + [None] * 999_999, pa.int32())
    values = pa.DictionaryArray.from_arrays(indices, pa.array([bytes(10**6)]))
    rows = encode_rows([Converted(values, np.arange(10**6) == 0)], 10**6)
    assert len(payload(rows)) == 7 * 10**6


def test_records_longer_than_one_fill():
    numbers = np.arange(100_001)
    wanted = np.empty(len(numbers), ">i2,>i4,>i8")
    wanted["f0"], wanted["f1"], wanted["f2"] = 1, 8, numbers
    assert bytes(payload(encode_rows([Converted(numbers)], len(numbers)))) == wanted.tobytes()
