"""Layouts, pairs that make no sense, and limits."""

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from tests.convert.harness import BAD, column_type, reloaded, rules, stored
from ybload.convert import choose as choosing
from ybload.convert.json.columns import MAX_DEPTH
from ybload.convert.result import Unconvertible

LAYOUTS = {
    "large": lambda array: array.cast(pa.large_string()),
    "view": lambda array: array.cast(pa.string_view()),
    "binary": lambda array: array.cast(pa.binary()),
    "binary view": lambda array: array.cast(pa.binary_view()),
    "dictionary": lambda array: array.dictionary_encode(),
    "dictionary holding NULL": lambda array: array.dictionary_encode("encode"),
    "dictionary of views": lambda array: array.dictionary_encode().cast(
        pa.dictionary(pa.uint8(), pa.string_view())
    ),
    "runs": pc.run_end_encode,
    "json": lambda array: pa.ExtensionArray.from_storage(pa.json_(), array),
    "opaque": lambda array: pa.ExtensionArray.from_storage(pa.opaque(pa.string(), "a", "b"), array),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "sql_type", ["smallint", "numeric", "varchar(3)", "text", "int[]", "int4range", "jsonb"]
)
def test_every_layout_loads_like_the_plain_one(module_db, layout, sql_type):
    array = pa.array(["x", "1", "1", None, "70000", "[1,2]", "1e1", "9" * 200, "1", None, "x", "1"])
    varied = LAYOUTS[layout](array)
    for rows in slice(None), slice(1, None), slice(3, 6), slice(3, 4), slice(0, 0):
        wanted = stored(module_db, array[rows], sql_type)
        assert stored(module_db, varied[rows], sql_type) == wanted
    assert reloaded(module_db, varied[1:], sql_type) == stored(module_db, array[1:], sql_type)


@pytest.mark.parametrize("sql_type", ["int", "text", "date", "jsonb", "int[]", "point"])
def test_a_field_of_the_null_type(module_db, sql_type):
    assert (
        stored(module_db, pa.nulls(2), sql_type) == reloaded(module_db, pa.nulls(2), sql_type) == [None, None]
    )


def test_domains(module_db):
    module_db.run(
        "CREATE DOMAIN price AS numeric(4,2) CHECK (VALUE > 0); CREATE DOMAIN fee AS price NOT NULL"
    )
    assert stored(module_db, pa.array([1.005, 100, -1, None]), "fee") == ["1.01", BAD, BAD, BAD]


def test_other_types_load_from_text(module_db):
    module_db.run("CREATE TYPE pair AS (a int, b text)")
    assert stored(module_db, pa.array(["(1,x)", "(x,1)", "\0", None]), "pair") == ["(1,x)", BAD, BAD, None]
    assert stored(module_db, pa.array([7]), "oid") == ["7"]
    assert stored(module_db, pa.array(["{(1,1),(0,0);(2,2),(0,0)}"]), "box[]") == [
        "{(1,1),(0,0);(2,2),(0,0)}"
    ]


@pytest.mark.parametrize(
    ("kind", "sql_type"),
    [
        (pa.date32(), "int"),
        (pa.timestamp("us"), "float8"),
        (pa.bool_(), "numeric"),
        (pa.int64(), "uuid"),
        (pa.int64(), "bytea"),
        (pa.int32(), "inet"),
        (pa.int32(), "int[]"),
        (pa.list_(pa.int32()), "int"),
        (pa.list_(pa.date32()), "int[]"),
        (pa.map_(pa.int8(), pa.int8()), "int[]"),
        (pa.struct({"a": pa.int8()}), "point"),
    ],
    ids=str,
)
def test_pairs_that_make_no_sense(module_db, kind, sql_type):
    with pytest.raises(Unconvertible):
        choosing.choose(kind, column_type(module_db, sql_type), rules(nested_as_text=True))


def test_nested_as_text_needs_the_option(module_db):
    array = pa.array([{"a": [1]}, {"a": [1, 2]}, None])
    with pytest.raises(Unconvertible, match="--serialize-nested-as-json"):
        stored(module_db, array, "varchar(9)")
    how = rules(nested_as_text=True)
    wanted = ['{"a":[1]}', BAD, None]
    assert (
        stored(module_db, array, "varchar(9)", how) == reloaded(module_db, array, "varchar(9)", how) == wanted
    )


def test_nesting_has_a_limit(module_db):
    kind = pa.int8()
    for _ in range(MAX_DEPTH + 1):
        kind = pa.list_(kind)
    with pytest.raises(Unconvertible, match=f"{MAX_DEPTH} levels"):
        choosing.choose(kind, column_type(module_db, "text"), rules(nested_as_text=True))


def test_a_value_has_a_size_limit(module_db, monkeypatch):
    monkeypatch.setattr(choosing, "MAX_VALUE_BYTES", 2**20)
    texts = pa.array(["a", "b" * (2**20 + 1), None])
    for array in texts, *(LAYOUTS[name](texts) for name in ("view", "dictionary", "runs", "json", "opaque")):
        found = stored(module_db, array, "text")
        assert found == ["a", BAD, None]
        assert found[1].reason == "larger than 1 MB, which is the limit for one value"
    assert stored(module_db, pa.array([[1], [1] * 2**17]), "int[]") == ["{1}", BAD]
