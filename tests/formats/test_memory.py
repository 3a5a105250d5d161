import pickle

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.formats.columnar.reading import batches, tables_and_fields, values
from ybload.convert.json.columns import MAX_DEPTH
from ybload.errors import SourceError, UsageError
from ybload.formats.frames import arrow_reader
from ybload.formats.reader import BATCH_BYTES


class Foreign:
    """As another library's data frame looks."""

    def __init__(self, table):
        self.__arrow_c_stream__ = table.__arrow_c_stream__


READERS = {
    "table": arrow_reader,
    "pickled": lambda table: pickle.loads(pickle.dumps(arrow_reader(table))),
    "stream": lambda table: arrow_reader(table.to_reader()),
    "foreign": lambda table: arrow_reader(Foreign(table)),
}


@settings(max_examples=30)
@given(tables_and_fields(), st.integers(1, 9))
def test_any_fields_come_back_in_the_order_asked(drawn, chunk):
    table, fields = drawn
    table = pa.Table.from_batches(table.to_batches(chunk), table.schema)
    for make in READERS.values():
        assert values(make(table), fields) == [table.column(field).to_pylist() for field in fields]


def test_a_record_batch():
    found = arrow_reader(pa.record_batch({"a": [1, 2]}))
    assert (found.rows, found.source.rereadable, values(found)) == (2, True, [[1, 2]])


def test_a_member_may_be_a_dictionary_of_structs():
    inner = pa.StructArray.from_arrays([pa.array([1, 2]), pa.array(["x", "y"]).dictionary_encode()], "ab")
    column = pa.StructArray.from_arrays([pa.DictionaryArray.from_arrays([1, None, 0], inner)], ["c"])
    assert values(arrow_reader(pa.table({"a": column}))) == [column.to_pylist()]


LONG = "x" * 1_000_000
SHARED = pa.DictionaryArray.from_arrays([0] * 1000 + [1] * 40, ["", LONG])
LAYOUTS = {
    "plain": SHARED.dictionary_decode,
    "dictionary": lambda: SHARED,
    "view": lambda: SHARED.dictionary_decode().cast(pa.string_view()),
    "runs": lambda: pa.RunEndEncodedArray.from_arrays([1000, 1040], ["", LONG]),
    "struct": lambda: pa.StructArray.from_arrays([SHARED], ["a"]),
    "list": lambda: pa.ListArray.from_arrays(list(range(1041)), SHARED),
    "fixed list": lambda: pa.FixedSizeListArray.from_arrays(SHARED, 1),
    "list view": lambda: pa.ListViewArray.from_arrays([0] * 1000 + [1] * 40, [1] * 1040, ["", LONG]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["table", "stream"])
def test_batches_are_cut_by_the_size_of_their_values(kind, layout):
    found = READERS[kind](pa.table({"a": LAYOUTS[layout]()}))
    long_rows = [int((batch.numbers > 1000).sum()) for batch in batches(found)]
    assert sum(long_rows) == 40 and max(long_rows) * len(LONG) <= 2 * BATCH_BYTES


@pytest.mark.parametrize("kind", READERS)
def test_tiny_batches_are_joined_where_their_dictionaries_allow(kind):
    def chunk(first):
        return pa.DictionaryArray.from_arrays(
            pa.array(range(50), pa.int8()), [str(first + n) for n in range(50)]
        )

    assert len(list(batches(READERS[kind](pa.table({"a": pa.chunked_array([chunk(0), chunk(50)])}))))) == 1
    too_many = pa.table({"a": pa.chunked_array([chunk(0), chunk(50), chunk(100)])})
    assert values(READERS[kind](too_many)) == [[str(n) for n in range(150)]]


@pytest.mark.parametrize("kind", [pa.string(), pa.string_view()])
def test_a_batch_carries_no_more_of_a_dictionary_than_it_has_rows(kind):
    column = pa.DictionaryArray.from_arrays([7, None, 7], pa.array(map(str, range(100)), kind))
    (batch,) = batches(arrow_reader(pa.table({"a": column})))
    assert (len(batch.columns[0].dictionary), batch.columns[0].to_pylist()) == (1, ["7", None, "7"])


class Period(pa.ExtensionType):
    def __init__(self):
        super().__init__(pa.int64(), "tests.period")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage, serialized):
        return cls()


@pytest.mark.parametrize("kind", ["table", "stream"])
def test_a_type_defined_in_python_is_read_as_its_storage(kind):
    found = READERS[kind](pa.table({"a": pa.ExtensionArray.from_storage(Period(), pa.array([1]))}))
    assert found.schema.types == [batch.columns[0].type for batch in batches(found)] == [pa.int64()]


def test_a_stream_is_read_once():
    table = pa.table({"a": [1]}, metadata={"pandas": '{"index_columns": ["a"]}'})
    found = READERS["stream"](table)
    assert (found.source.rereadable, values(found)) == (False, [[1]])
    with pytest.raises(SourceError, match="already been read"):
        values(found)


def test_a_stream_that_fails_does_not_look_finished():
    def failing():
        yield pa.record_batch({"a": [1]})
        raise RuntimeError("the query was cancelled")

    with pytest.raises(SourceError, match="Arrow stream: the query was cancelled"):
        values(arrow_reader(pa.RecordBatchReader.from_batches(pa.schema({"a": pa.int64()}), failing())))


def test_what_is_not_arrow_data():
    with pytest.raises(UsageError, match="Cannot load a dict"):
        arrow_reader({"a": [1]})


def test_the_limit_of_nesting():
    kind = pa.int8()
    for _ in range(MAX_DEPTH + 1):
        kind = pa.list_(kind)
    with pytest.raises(SourceError, match=f"limit of {MAX_DEPTH} levels"):
        arrow_reader(pa.table({"a": pa.nulls(1, kind)}))
