"""Array and vector columns."""

import datetime
import math

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.convert.harness import BAD, column_type, reference, reloaded, rules, stored
from ybload.convert.choose import choose
from ybload.convert.result import Unconvertible


def literal(value):
    if isinstance(value, list):
        return "{" + ",".join(map(literal, value)) + "}"
    text = r"\x" + value.hex() if isinstance(value, bytes) else str(value)
    return "NULL" if value is None else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def both_ways(db, array, sql_type, how=None):
    found = stored(db, array, sql_type, how)
    assert reloaded(db, array, sql_type, how) == found
    return found


@pytest.mark.parametrize(
    ("kind", "sql_type", "elements"),
    [
        (pa.int64(), "int[]", st.integers(-(2**31) - 1, 2**31)),
        (pa.float64(), "real[]", st.floats()),
        (pa.decimal128(9, 3), "numeric(5,1)[]", st.decimals(-10_001, 10_001, places=3)),
        (pa.bool_(), "boolean[]", st.booleans()),
        (pa.string(), "varchar(4)[]", st.text(' ,{}"\\é\0', max_size=5) | st.just("NULL")),
        (pa.string(), "text[]", st.text("ab", max_size=3) | st.just("long" * 50)),
        (pa.binary(), "bytea[]", st.binary(max_size=3)),
        (pa.date32(), "date[]", st.dates()),
        (pa.string(), "int4range[]", st.sampled_from(["[1,5)", "empty", "x"])),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
@settings(max_examples=12)
@given(st.data())
def test_lists(module_db, kind, sql_type, elements, data):
    rows = data.draw(st.lists(st.none() | st.lists(st.none() | elements, max_size=4), max_size=8))
    array = pa.array([[None], *rows], pa.list_(kind))[1:]
    texts = [None if row is None else literal(row) for row in rows]
    assert both_ways(module_db, array, sql_type) == reference(module_db, texts, sql_type)


@pytest.mark.parametrize("layout", [pa.list_, pa.large_list, pa.list_view, pa.large_list_view])
def test_dimensions(module_db, layout):
    rows = [[[9]], [[1, 2], [3, None]], [], None, [[], []], [[1], [2, 3]], [[1], None], [[], [1]], [[4]]]
    array = pa.array(rows, layout(layout(pa.int8())))[1:]
    wanted = ["{{1,2},{3,NULL}}", "{}", None, "{}", BAD, BAD, BAD, "{{4}}"]
    assert both_ways(module_db, array, "int[]") == wanted


def test_three_dimensions_are_checked_across_the_whole_row(module_db):
    array = pa.array([[[[1, 2]], [[3, 4]]], [[[1, 2]], [[3]]]])
    assert both_ways(module_db, array, "int[]") == ["{{{1,2}},{{3,4}}}", BAD]


def test_a_null_list_may_hide_elements(module_db):
    array = pa.ListArray.from_arrays([0, 1, 3, 4], [1, 2**40, 3, 4], mask=pa.array([False, True, False]))
    assert both_ways(module_db, array, "int[]") == ["{1}", None, "{4}"]


LITERALS = r"""
    {} ; { } ; {a} ; { a b , c } ; {"a,b"," c ",""}
    {NULL,null,"NULL",nUlL ,nulls,N\ULL} ; {a\,b,"\"\\",\ a\ } ; {é} ; {{a,b},{c,d}} ; { {a} , {b} }
    [0:1]={a,b} ; [2][-1:-1] = {{a},{b}} ; {{{{{{a}}}}}} ; {{{{{{{a}}}}}}} ; {"{}"}
    [1:3]={a,b} ; [1:1]={{a}} ; {{a},{b,c}} ; {{a},b} ; {a,}
    {,a} ; {a,,b} ; {a ; a} ; a
    {a}} ; {a}b ; {"a} ; {"a"b} ; {a"b"}
    {"a" "b"} ; {a\} ; {a}{b} ; {{a}{b}} ; ,
    }
"""


def test_literals(module_db):
    texts = [text.strip() for line in LITERALS.splitlines() for text in line.split(";")] + [" {a} ", None]
    found = dict(zip(texts, stored(module_db, pa.array(texts), "text[]"), strict=True))
    assert found == dict(zip(texts, reference(module_db, texts, "text[]"), strict=True))


@settings(max_examples=40)
@given(st.lists(st.text('a ,"\\', max_size=7).map("{{{}}}".format), max_size=10))
def test_drawn_literals(module_db, texts):
    assert stored(module_db, pa.array(texts, pa.string()), "text[]") == reference(module_db, texts, "text[]")


@pytest.mark.parametrize(
    ("sql_type", "text", "wanted"),
    [
        ("numeric[]", '[1.10, null,"NaN",1e2]', "{1.10,NULL,NaN,100}"),
        ("numeric[]", "[[1.10],[99999999999999999999]]", "{{1.10},{99999999999999999999}}"),
        ("int[]", "[]", "{}"),
        ("int[]", "[[1],[2,3]]", BAD),
        ("int[]", "[1,]", BAD),
        ("int[]", "[" * 100_000, BAD),
        ("int[]", "{" * 100_000, BAD),
        ("boolean[]", "[[true,false]]", "{{t,f}}"),
        ("text[]", r'["a,b","null"]', '{"a,b","null"}'),
        ("text[]", r'["\u00e9\"",null]', r'{"é\"",NULL}'),
        ("text[]", r'["\u0000"]', BAD),
        ("text[]", "[unquoted]", BAD),
        ("bytea[]", '["AP8=",""]', r'{"\\x00ff","\\x"}'),
        ("jsonb[]", '[{"a":[1.10]} , "b",null,[1]]', r'{"{\"a\": [1.10]}","\"b\"",NULL,[1]}'),
        ("timestamp[]", '["2020-01-02T03:04:05"]', '{"2020-01-02 03:04:05"}'),
    ],
    ids=lambda case: str(case)[:20],
)
def test_json_arrays(module_db, sql_type, text, wanted):
    assert stored(module_db, pa.array([text]), sql_type) == [wanted]


def test_elements_of_other_kinds(module_db):
    module_db.run("CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN small AS int CHECK (VALUE < 5)")
    module_db.run("CREATE DOMAIN smalls AS small[]")
    assert both_ways(module_db, pa.array([["sad"], ["glad"]]), "mood[]") == ["{sad}", BAD]
    assert both_ways(module_db, pa.array([[1], [5]]), "smalls") == ["{1}", BAD]
    assert both_ways(module_db, pa.array([[[1], [2, 3]]]), "smalls[]") == ['{"{1}","{2,3}"}']
    assert both_ways(module_db, pa.array([[{"a": 1}, None]]), "jsonb[]") == [r'{"{\"a\": 1}",NULL}']
    assert both_ways(module_db, pa.array([[None], []]), "uuid[]") == ["{NULL}", "{}"]
    assert both_ways(module_db, pa.array([[1.5]]), "numeric[]", rules(decimal_comma=True)) == ["{1.5}"]
    coded = pa.array([["a", "b"], ["a"]], pa.list_(pa.dictionary(pa.int8(), pa.string())))
    assert both_ways(module_db, coded, "text[]") == ["{a,b}", "{a}"]


def test_the_zone_reaches_the_elements(module_db):
    array = pa.array([[datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)]])
    assert choose(array.type, column_type(module_db, "timestamp[]"), rules()).uses_zone
    assert both_ways(module_db, array, "timestamp[]", rules("Asia/Tokyo")) == ['{"2020-01-01 09:00:00"}']


def test_too_many_dimensions(module_db):
    with pytest.raises(Unconvertible, match="7 dimensions"):
        stored(module_db, pa.array([[[[[[[[1]]]]]]]]), "int[]")


def test_vectors(vector_db):
    rows = [[0.1, 1e-50], None, [1, 2, 3], [], [1, None], [1, math.nan], [1, math.inf], [1, 1e39]]
    assert both_ways(vector_db, pa.array(rows), "vector(2)") == ["[0.1,0]", None, *[BAD] * 6]
    assert both_ways(vector_db, pa.array(rows[1:4]), "vector") == [None, "[1,2,3]", BAD]
    fixed = pa.array([[0, 0], None, [1, 2]], pa.list_(pa.float32(), 2))[1:]
    assert both_ways(vector_db, fixed, "vector(2)") == [None, "[1,2]"]
    assert both_ways(vector_db, pa.array([[[1], [2, 3]]]), "vector[]") == ['{[1],"[2,3]"}']
    texts = ["[1,2.5]", " [ 1 , -2e1 ] ", "[+1,.5]", "[1]", "[1,x]", "[[1,2]]", "[1,2", "", None]
    found = stored(vector_db, pa.array(texts), "vector(2)")
    assert found == reference(vector_db, texts, "vector(2)")
    assert not [value for value in found if value == BAD and value.by_server]
