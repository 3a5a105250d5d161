import datetime
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.convert.harness import BAD, column_type, reference, reloaded, rules, stored
from tests.convert.nested_values import NESTED_TYPES, TEXT, meaning, normal, parsed, slices
from ybload.convert.choose import choose
from ybload.convert.column_type import ColumnType
from ybload.convert.json.columns import MAX_DEPTH, choose_json, depth, json_text
from ybload.convert.result import Unconvertible
from ybload.errors import SourceError

BOTH = pytest.mark.parametrize("column", ["json", "jsonb"])
JSON, JSONB = ColumnType("json", "json"), ColumnType("jsonb", "jsonb")


def texts(array):
    text, faults = json_text(array, rules())
    assert not faults
    text.validate(full=True)
    return text.to_pylist()


def strings(*values):
    return pa.array(values, pa.binary()).view(pa.string())


def within(array):
    return pa.StructArray.from_arrays([array], ["v"])


def lists(bounds, elements, nulls=None):
    return pa.ListArray.from_arrays(pa.array(bounds, pa.int32()), elements, mask=nulls and pa.array(nulls))


@BOTH
@given(case=slices(NESTED_TYPES))
@settings(max_examples=150)
def test_any_nesting_is_stored_exactly_and_again_from_its_text(module_db, column, case):
    array, values = case
    sort = column == "jsonb"
    found = stored(module_db, array, column)
    assert [value is None for value in found] == [value is None for value in values]
    assert [parsed(value or "null", sort) for value in found] == [
        normal(meaning(value), sort) for value in values
    ]
    assert reloaded(module_db, array, column) == found


def test_text_is_compact_with_keys_in_schema_order():
    array = pa.array([{"z": 1, "a": {"y": [1.5, None], "b": "x"}}])
    assert texts(array) == ['{"z":1,"a":{"y":[1.5,null],"b":"x"}}']


def test_null_empty_and_holding_null_stay_distinct():
    assert texts(pa.array([None, [], [None], [[]], [[None]]], pa.list_(pa.list_(pa.int8())))) == [
        None, "[]", "[null]", "[[]]", "[[null]]",
    ]  # fmt: skip
    assert texts(pa.array([None, {"a": None}, {"a": {"b": None}}])) == [
        None,
        '{"a":null}',
        '{"a":{"b":null}}',
    ]
    assert texts(pa.array([None, {}], pa.struct([]))) == [None, "{}"]
    assert texts(pa.array([], pa.list_(pa.int8()))) == []


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (pa.array([float("nan"), float("inf"), -float("inf")]), ['"NaN"', '"Infinity"', '"-Infinity"']),
        (pa.array([0.1, 3], pa.float32()), ["0.1", "3.0"]),
        (pa.array([0.1], pa.float32()).cast(pa.float16()), ["0.1"]),
        (pa.array([Decimal("-0.00001"), Decimal(5)], pa.decimal128(20, 5)), ["-0.00001", "5.00000"]),
        (pa.array([1_500_000_001], pa.timestamp("ns")), ['"1970-01-01T00:00:01.500000001"']),
        (pa.array([0], pa.timestamp("s", "Asia/Tokyo")), ['"1970-01-01T00:00:00+00:00"']),
        (pa.array([datetime.date(1969, 12, 31)], pa.date64()), ['"1969-12-31"']),
        (pa.array([90_000_500], pa.duration("ms")), ['"25:00:00.5"']),
        (pa.array([(14, 3, 10**9)], pa.month_day_nano_interval()), ['"14 mons 3 days 00:00:01"']),
        (pa.array([uuid.UUID(int=1).bytes, None], pa.uuid()), [f'"{uuid.UUID(int=1)}"', "null"]),
        (pa.array([2, 0, None], pa.int8()).cast(pa.bool8()), ["true", "false", "null"]),
        (pa.array(['{"a": 1}', None, "2"], pa.json_()), ['{"a": 1}', "null", "2"]),
        (pa.RunEndEncodedArray.from_arrays([2, 4], ["a", None]).slice(1), ['"a"', "null", "null"]),
        (pa.DictionaryArray.from_arrays([1, None, 0], pa.array([[1], None])), ["null", "null", "[1]"]),
        (pa.DictionaryArray.from_arrays([2], ["a", "b", "c"]), ['"c"']),
        (pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([[1, 2], [3, 4]])), ["[1,2]", "[3,4]"]),
        (pa.ListViewArray.from_arrays([2, 0, 1], [1, 3, 0], [1, 2, 3]), ["[3]", "[1,2,3]", "[]"]),
    ],
)
def test_values_inside_json(array, expected):
    assert texts(within(array)) == [f'{{"v":{value}}}' for value in expected]


def test_a_union_is_its_member():
    codes = pa.array([5, 2, 5, 2], pa.int8())
    places = pa.array([0, 0, 1, 1], pa.int32())
    dense = pa.UnionArray.from_dense(
        codes, places, [pa.array([1, 2]), pa.array(["a", None])], ["n", "s"], [5, 2]
    )
    members = [pa.array([1, 0, 2, 0]), pa.array(["", "a", "", None])]
    sparse = pa.UnionArray.from_sparse(codes, members, ["n", "s"], [5, 2])
    assert texts(dense.slice(1)) == texts(sparse.slice(1)) == ['"a"', "2", None]


@pytest.mark.parametrize(
    ("key", "kind", "expected"),
    [
        (float("nan"), pa.float64(), '{"NaN":1}'),
        (Decimal("1.50"), pa.decimal128(5, 2), '{"1.50":1}'),
        ({"a": "x"}, pa.struct({"a": pa.string()}), r'{"{\"a\":\"x\"}":1}'),
    ],
)
def test_map_keys_become_strings(key, kind, expected):
    assert texts(pa.array([[(key, 1)]], pa.map_(kind, pa.int8()))) == [expected]


@given(st.lists(TEXT, min_size=1), st.integers(0, 20))
def test_strings_are_escaped_whether_few_or_most_need_it(values, plain):
    values += ["plain"] * plain
    assert [parsed(value) for value in texts(pa.array(values))] == values


@BOTH
def test_nul_and_invalid_utf8_spoil_only_their_own_rows(module_db, column):
    array = lists(
        [0, 1, 3, 4, 5, 6], strings(b"ok", b"", b"a\0b", b"\xffc", b"\0", b"z"), [False] * 3 + [True, False]
    )
    repairs = rules(on_zero_char="REMOVE", on_invalid_char="REPLACE")
    for load in (stored, reloaded):
        assert load(module_db, array, column) == ['["ok"]', BAD, BAD, None, '["z"]']
        assert [parsed(value) for value in load(module_db, array, column, repairs)[1:3]] == [
            ["", "ab"],
            ["\ufffdc"],
        ]


def test_a_character_split_between_two_strings_is_invalid():
    _, [fault] = json_text(lists([0, 2], strings(b"\xc3", b"\xa9")), rules())
    assert "UTF-8" in fault.reason


def test_a_repeated_map_key_is_kept_by_json_and_a_bad_row_in_jsonb(module_db):
    twice, once = [("a", 1), ("b", 2), ("a", 3)], [("a", 1)]
    maps = pa.array([twice, once, once, twice, twice, once], pa.map_(pa.string(), pa.int8()))
    array = within(lists([0, 1, 3, 4, 5, 6], maps, [False, False, False, True, False])).slice(1)
    found = stored(module_db, array, "jsonb")
    assert found == ['{"v": [{"a": 1}, {"a": 1}]}', BAD, '{"v": null}', '{"v": [{"a": 1}]}']
    assert "key twice" in found[1].reason
    assert reloaded(module_db, array, "jsonb") == found
    assert stored(module_db, array, "json")[1] == '{"v":[{"a":1,"b":2,"a":3}]}'
    looked_up = pa.DictionaryArray.from_arrays([1, 0, None, 1, 0, 2], maps)
    assert [value == BAD for value in stored(module_db, looked_up, "jsonb")] == [0, 1, 0, 0, 1, 0]


def test_keys_that_a_repair_makes_equal_are_not_lost(module_db):
    array = pa.array([[("a", 1), ("a\0", 2)]], pa.map_(pa.string(), pa.int8()))
    [found] = stored(module_db, array, "jsonb", rules(on_zero_char="REMOVE"))
    assert "key twice" in found.reason


def test_a_struct_with_a_repeated_name_is_refused_for_jsonb_only():
    kind = pa.list_(pa.struct([("a", pa.int8()), ("a", pa.string())]))
    assert choose_json(kind, JSON, rules())
    with pytest.raises(Unconvertible, match="two members named 'a'"):
        choose_json(kind, JSONB, rules())


@BOTH
def test_json_inside_a_struct_cannot_change_its_parent(module_db, column):
    array = within(pa.array(['1,"w":2', "", "[1]"], pa.json_()))
    found = stored(module_db, array, column)
    assert reloaded(module_db, array, column) == found
    assert found[:2] == [BAD, BAD]
    assert parsed(found[2]) == ("object", [("v", [1])])


@BOTH
def test_scalars_become_json_scalars(module_db, column):
    for array, expected in [
        (pa.array([2**64 - 1, None], pa.uint64()), ["18446744073709551615", None]),
        (pa.array([1.5, None, float("nan")]), ["1.5", None, '"NaN"']),
        (pa.array([True]), ["true"]),
        (pa.array([None, datetime.date(2016, 8, 13)]), [None, '"2016-08-13"']),
        (pa.nulls(2), [None, None]),
    ]:
        assert stored(module_db, array, column) == reloaded(module_db, array, column) == expected


FRAGMENTS = [
    "{",
    "}",
    "[",
    "]",
    '"',
    ":",
    ",",
    " ",
    "\n",
    "0",
    "1",
    "-",
    ".",
    "e",
    "true",
    "null",
    '"a"',
    "\\",
]
SAMPLES = [
    None, "", " ", "NaN", "01", "1.", "-0", "1E+5", "1e400", " [ 1 , 2 ] ", "\t{}\r\n",
    "{", "[1,]", "{'a':1}", '"é"', r'"\ud800"', '"a\0"',
    "12345678901234567890123.10", '{"a":1,"a":2}', r'"\u0000"', r'"\\u0000"', r'"\\\u0000"',
    "\ufeff{}", "\f1", "TRUE", "١",
]  # fmt: skip


@BOTH
@pytest.mark.parametrize("kind", [pa.string(), pa.string_view(), pa.large_binary(), pa.json_()])
def test_strings_load_as_text_input_loads_them(module_db, column, kind):
    array = pa.array(["skipped", *SAMPLES], kind).slice(1)
    assert stored(module_db, array, column) == reference(module_db, SAMPLES, column)


@BOTH
@given(values=st.lists(st.lists(st.sampled_from(FRAGMENTS), max_size=5).map("".join), min_size=1, max_size=8))
@settings(max_examples=60)
def test_random_text_is_refused_only_where_the_server_refuses_it(module_db, column, values):
    assert stored(module_db, pa.array(values), column) == reference(module_db, values, column)


def test_plain_text_is_caught_without_the_server(module_db):
    found = stored(module_db, pa.array(["hello", "", "{", r'["\u0000"]']), "jsonb")
    assert [value.by_server for value in found] == [False] * 4


def test_an_escaped_nul_is_removed_on_request(module_db):
    array = pa.array([r'"a\u0000\u0000b"', r'"\\u0000\\\u0000"'])
    assert stored(module_db, array, "jsonb", rules(on_zero_char="REMOVE")) == ['"ab"', r'"\\u0000\\"']


def test_depth():
    assert depth(pa.int8()) == 0
    assert depth(pa.map_(pa.string(), pa.int8())) == depth(pa.struct([])) == 1
    assert depth(pa.struct({"a": pa.int8(), "b": pa.dictionary(pa.int8(), pa.large_list(pa.int8()))})) == 2


def test_nesting_loads_up_to_the_limit_and_is_refused_by_name_past_it(module_db):
    array = pa.array([1])
    for _ in range(MAX_DEPTH):
        array = pa.MapArray.from_arrays([0, 1], ["k"], array)
    assert stored(module_db, array, "json") == ['{"k":' * MAX_DEPTH + "1" + "}" * MAX_DEPTH]
    with pytest.raises(Unconvertible, match=f"more than {MAX_DEPTH} levels"):
        choose(pa.list_(array.type), JSON, rules())


def test_a_batch_too_large_for_one_array_is_refused_before_it_is_built():
    array = pa.StructArray.from_arrays([pa.nulls(3000)], ["k" * 2**20])
    with pytest.raises(SourceError, match="2 GB"):
        json_text(array, rules())


@given(case=slices(NESTED_TYPES))
@settings(max_examples=60)
def test_a_long_batch_gives_what_a_short_one_does(case):
    """Only in a long batch are constants folded into values that repeat."""
    array = case[0]
    assert texts(pa.concat_arrays([array] * 150)) == texts(array) * 150


@pytest.mark.parametrize("kind", [pa.int8(), pa.uint8(), pa.int32(), pa.int64(), pa.uint64()], ids=str)
def test_integers_that_repeat_at_the_ends_of_their_range(kind):
    limits = np.iinfo(str(kind))
    for values in ([limits.min, limits.min + 1], [limits.max, None], [limits.min, limits.max]):
        assert [parsed(value or "null") for value in texts(pa.array(values * 1100, kind))] == values * 1100


def test_an_index_outside_its_dictionary_is_not_followed():
    array = pa.DictionaryArray.from_arrays([0, 1], ["a"], safe=False)
    with pytest.raises(SourceError, match="outside its dictionary"):
        json_text(within(array), rules())


def test_only_jsonb_is_sent_its_members_in_stored_order(module_db):
    array = pa.array([{"long": 1, "é": 2, "zz": 3, "a": 4}])
    in_schema_order = '{"long":1,"é":2,"zz":3,"a":4}'
    assert stored(module_db, array, "json") == [in_schema_order]
    conversion = choose(array.type, column_type(module_db, "jsonb"), rules())
    assert conversion.to_text(array).to_pylist() == [in_schema_order.encode()]
    [sent], [kept] = conversion.convert(array).values.to_pylist(), stored(module_db, array, "jsonb")
    assert sent[1:].decode() == kept.replace(" ", "")
