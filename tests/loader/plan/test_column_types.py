from contextlib import suppress
from functools import cache, partial
from itertools import chain, combinations_with_replacement

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.convert.harness import column_type
from ybload.convert.choose import choose
from ybload.convert.column_type import Rules
from ybload.errors import MismatchError
from ybload.loader.plan.column_types import merged_columns, sql_type

STRUCT = pa.struct([("a", pa.int8())])
ZONED, ZONELESS = pa.timestamp("us", "UTC"), pa.timestamp("ns")
TYPES = {
    "smallint": [pa.int8(), pa.uint8(), pa.int16()],
    "integer": [pa.uint16(), pa.int32(), pa.dictionary(pa.int8(), pa.int32())],
    "bigint": [pa.uint32(), pa.int64()],
    "numeric(20,0)": [pa.uint64()],
    "numeric(9,2)": [pa.decimal32(9, 2), pa.decimal256(9, 2)],
    "numeric(7,0)": [pa.decimal128(5, -2)],
    "numeric(5,5)": [pa.decimal128(2, 5)],
    "real": [pa.float16(), pa.float32()],
    "double precision": [pa.float64()],
    "boolean": [pa.bool_(), pa.bool8()],
    "text": [pa.string(), pa.large_string(), pa.string_view(), pa.null()],
    "bytea": [pa.binary(), pa.binary(16), pa.binary_view()],
    "date": [pa.date32(), pa.date64()],
    "time": [pa.time32("s"), pa.time64("ns")],
    "timestamp": [ZONELESS],
    "timestamptz": [ZONED],
    "interval": [pa.duration("ms"), pa.month_day_nano_interval()],
    "uuid": [pa.uuid()],
    "jsonb": [
        pa.json_(),
        STRUCT,
        pa.map_(pa.string(), pa.int8()),
        pa.list_(STRUCT),
        pa.list_(pa.list_(ZONED)),
    ],
    "real[]": [pa.list_(pa.float32()), pa.list_(pa.float32(), 3), pa.large_list(pa.float16())],
    "text[]": [pa.list_(pa.null()), pa.list_view(pa.string())],
}


def merged(*kinds):
    [(_, kind)] = merged_columns(pa.schema({"a": kind}) for kind in kinds)
    return kind


def problems(*schemas):
    with pytest.raises(MismatchError) as caught:
        merged_columns(schemas)
    return str(caught.value)


def texts(*names):
    return pa.schema([(name, pa.string()) for name in names])


def test_each_type():
    assert {name: {sql_type(kind) for kind in kinds} for name, kinds in TYPES.items()} == {
        name: {name} for name in TYPES
    }


def test_every_pair_of_types_loads_into_its_common_type(module_db):
    column = cache(partial(column_type, module_db))
    for pair in combinations_with_replacement(chain(*TYPES.values()), 2):
        with suppress(MismatchError):
            common = column(merged(*pair))
            assert all(choose(kind, common, Rules()) for kind in pair)


@pytest.mark.parametrize(
    ("first", "second", "common"),
    [
        (pa.int16(), pa.int64(), "bigint"),
        (pa.uint32(), pa.int32(), "bigint"),
        (pa.uint64(), pa.int8(), "numeric(20,0)"),
        (pa.int16(), pa.float32(), "real"),
        (pa.int32(), pa.float32(), "double precision"),
        (pa.int64(), pa.float64(), "numeric"),
        (pa.decimal128(9, 2), pa.float32(), "numeric"),
        (pa.decimal128(9, 2), pa.decimal128(6, 5), "numeric(12,5)"),
        (pa.decimal128(9, 2), pa.int64(), "numeric(21,2)"),
        (pa.null(), pa.date32(), "date"),
        (pa.date32(), ZONELESS, "timestamp"),
        (ZONED, pa.timestamp("ms", "Asia/Tokyo"), "timestamptz"),
        (ZONED, ZONELESS, "text"),
        (pa.int8(), pa.string(), "text"),
        (pa.list_(pa.int8()), pa.list_(pa.float64()), "double precision[]"),
        (pa.list_(pa.null()), pa.list_(pa.int8()), "smallint[]"),
        (pa.list_(pa.int8()), STRUCT, "jsonb"),
        (pa.json_(), STRUCT, "jsonb"),
    ],
)
def test_widening(first, second, common):
    assert merged(first, second) == merged(second, first) == common


NUMBERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
OTHERS = [pa.float16(), pa.float32(), pa.float64(), pa.decimal128(3, 2), pa.int8()]


@given(st.lists(st.sampled_from(NUMBERS), min_size=1, max_size=3), st.sampled_from(OTHERS))
def test_the_common_type_holds_each_integer_type_s_extremes(module_db, integers, other):
    common = merged(other, *map(pa.from_numpy_dtype, integers))
    for extreme in (str(end) for kind in integers for end in (np.iinfo(kind).min, np.iinfo(kind).max)):
        assert module_db.value(f"SELECT %s::{common}::text::numeric = %s::numeric", [extreme, extreme])


@pytest.mark.parametrize("other", [pa.binary(), STRUCT])
def test_types_with_nothing_in_common(other):
    message = problems(texts("a"), pa.schema({"a": other}))
    assert f'Field "a" is text and {sql_type(other)} in different sources' in message


def test_the_union_keeps_the_first_order_and_spelling():
    assert [name for name, _ in merged_columns([texts("Id", "b"), texts("c", "ID")])] == ["Id", "b", "c"]


def test_case_matters_where_a_source_has_both_spellings():
    assert [name for name, _ in merged_columns([texts("A"), texts("a", "A")])] == ["A", "a"]


def test_all_problems_with_names_are_told_together():
    stem = "é" * 31
    message = problems(texts("a", "a", "", stem + "éx", stem + "èy"))
    assert all(part in message for part in ('more than one field named "a"', "named ''", "63 bytes"))


def test_the_number_of_columns():
    assert "1601 fields" in problems(texts(*map(str, range(1601))))
    assert "0 fields" in problems(texts())
