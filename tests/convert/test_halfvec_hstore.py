import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.convert.harness import BAD, reference, reloaded, rules, stored
from tests.support.loading import load, refusal


@pytest.fixture(scope="module")
def hstore_db(module_db):
    module_db.run("CREATE EXTENSION hstore")
    return module_db


EDGES = st.sampled_from([65504.0, 65519.0, 65520.0, 2.0**-25, 1.5 * 2.0**-24, 1 + 2.0**-11, -1e-50, None])


@pytest.mark.parametrize("width", [16, 32, 64])
@settings(max_examples=10)
@given(data=st.data())
def test_halfvec_is_what_its_text_gives(vector_db, width, data):
    numbers = st.floats(width=width) | st.floats(-9, 9, width=width) | EDGES
    rows = data.draw(st.lists(st.none() | st.lists(numbers, min_size=1, max_size=3), min_size=1))
    column = data.draw(st.sampled_from(["halfvec", "halfvec(2)"]))
    with np.errstate(over="ignore"):
        rows = [row and [x if x is None else np.dtype(f"f{width // 8}").type(x) for x in row] for row in rows]
    array = pa.array(rows, pa.list_(pa.from_numpy_dtype(f"f{width // 8}")))
    expected = reference(vector_db, [row and f"[{','.join(map(str, row))}]" for row in rows], column)
    assert stored(vector_db, array, column) == expected == reloaded(vector_db, array, column)


def test_every_half_and_every_tie_between_two(vector_db):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16)
    ties = (halves[:-1].astype(np.float32) + halves[1:]) / 2
    for values in (halves, -ties):
        rows = np.array_split(values, 4)
        texts = [f"[{','.join(map(str, row))}]" for row in rows]
        assert stored(vector_db, pa.array(rows), "halfvec") == reference(vector_db, texts, "halfvec")


def test_halfvec_from_text_and_in_arrays(vector_db):
    assert stored(vector_db, pa.array(["[1, 0.1]", "[]", "[7e4]"]), "halfvec") == [
        "[1,0.099975586]",
        BAD,
        BAD,
    ]
    lists = pa.array([[[1.0, 2.0], None], [[1.0]]])
    expected = ['{"[1,2]",NULL}', BAD]
    assert stored(vector_db, lists, "halfvec(2)[]") == expected == reloaded(vector_db, lists, "halfvec(2)[]")


WORDS = st.text('a"\\ ,=>é\0', max_size=3) | st.just("NULL")


@settings(max_examples=40)
@given(st.lists(st.none() | st.dictionaries(WORDS, st.none() | WORDS, max_size=3), min_size=1))
def test_hstore_is_what_its_text_gives(hstore_db, maps):
    def word(text):
        return "NULL" if text is None else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    texts = [
        row if row is None else ", ".join(f"{word(k)} => {word(v)}" for k, v in row.items()) for row in maps
    ]
    array = pa.array([{"skipped": ""}, *maps], pa.map_(pa.string(), pa.string()))[1:]
    expected = reference(hstore_db, texts, "hstore")
    assert stored(hstore_db, array, "hstore") == expected == reloaded(hstore_db, array, "hstore")


def test_keys_and_values_of_any_type(hstore_db):
    array = pa.array([[{1: 0.5}, None, {}]], pa.list_(pa.map_(pa.int8(), pa.float32())))
    expected = ['{"\\"1\\"=>\\"0.5\\"",NULL,""}']
    assert stored(hstore_db, array, "hstore[]") == expected == reloaded(hstore_db, array, "hstore[]")
    nested = pa.array([{"a": [1]}], pa.map_(pa.string(), pa.list_(pa.int8())))
    assert stored(hstore_db, nested, "hstore", rules(nested_as_text=True)) == ['"a"=>"[1]"']


def test_a_repeated_key_is_a_bad_row_when_reloaded_too(hstore_db):
    hstore_db.run("CREATE TABLE t (id smallint, tags hstore)")
    tags = pa.array([[("a", "1"), ("a", "2")], [("a", None)], [], None], pa.map_(pa.string(), pa.string()))
    table = pa.table({"id": [1, 70000, 70001, 2], "tags": tags})
    assert load(hstore_db, table, max_bad_rows=9, bad_row_file="first.bad").bad == [1, 2, 3]
    hstore_db.run("ALTER TABLE t ALTER id TYPE int")
    assert load(hstore_db, "first.bad", max_bad_rows=9).result.bad_rows == 1
    assert hstore_db.rows("SELECT tags::text FROM t ORDER BY id") == [(None,), ('"a"=>NULL',), ("",)]
    assert "makes no sense as hstore" in refusal(hstore_db, pa.table({"tags": [[1]]}))
