import struct
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.convert.harness import reference, reloaded, stored
from tests.convert.nested_values import SCALARS, slices
from ybload.convert.to_text import to_text

COLUMNS = {
    pa.bool_(): "boolean",
    pa.int64(): "bigint",
    pa.uint64(): "numeric",
    pa.float64(): "float8",
    pa.date32(): "date",
    pa.time64("us"): "time",
    pa.timestamp("us"): "timestamp",
    pa.timestamp("us", "UTC"): "timestamptz",
    pa.binary(3): "bytea",
    pa.binary_view(): "bytea",
    pa.large_string(): "text",
    pa.dictionary(pa.int16(), pa.string()): "text",
    **{kind: "numeric" for kind in SCALARS if pa.types.is_decimal(kind)},
}


def texts(array):
    text = to_text(array)
    assert text.type == pa.binary()
    return text.cast(pa.string()).to_pylist()


def agrees(db, array, column):
    expected = stored(db, array, column)
    assert reference(db, texts(array), column) == expected
    assert reloaded(db, array, column) == expected


@given(case=slices(st.sampled_from(list(COLUMNS))))
@settings(max_examples=200)
def test_text_stores_what_the_value_stores(module_db, case):
    agrees(module_db, case[0], COLUMNS[case[0].type])


@pytest.mark.parametrize(
    ("kind", "column", "limit"),
    [
        (pa.date32(), "date", 2**31),
        (pa.date32(), "date", 2**22),
        (pa.timestamp("s"), "timestamp", 2**44),
        (pa.timestamp("ms", "Asia/Tokyo"), "timestamptz", 2**48),
        (pa.timestamp("us"), "timestamp", 2**63),
        (pa.duration("us"), "interval", 2**62),
        (pa.time32("ms"), "time", 2**26),
        (pa.float32(), "float4", 2**31),
        (pa.float64(), "float8", 2**63),
    ],
)
def test_any_bits_store_the_same_as_text(module_db, kind, column, limit):
    low = 0 if column == "time" else -limit
    bits = np.random.default_rng(7).integers(low, limit, 100, f"i{kind.byte_width}")
    agrees(module_db, pa.array(bits).view(kind), column)


def test_intervals_mean_the_same_in_every_interval_style(module_db):
    intervals = [
        (months, days, 1500 * 10**6 * sign)
        for months in (-14, 0, 1)
        for days in (-1, 0, 3)
        for sign in (-1, 0, 1)
    ]
    array = pa.array(intervals, pa.month_day_nano_interval())
    for style in ("sql_standard", "postgres"):
        module_db.run(f"SET IntervalStyle = {style}")
        agrees(module_db, array, "interval")


def test_every_half_float_reads_back():
    bits = np.arange(2**16, dtype=np.uint16)
    halves = bits.view(np.float16)
    back = np.array([float(text) for text in texts(pa.array(halves))]).astype(np.float16)
    assert ((back.view(np.uint16) == bits) | (np.isnan(back) & np.isnan(halves))).all()


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (pa.array([3.0, -0.0, 0.1, float("nan"), -float("inf")]), ["3", "-0", "0.1", "NaN", "-Infinity"]),
        (pa.array([0.1, None], pa.float32()), ["0.1", None]),
        (pa.array([Decimal("1e-20"), 0], pa.decimal128(38, 20)), [f"0.{1:020}", f"0.{0:020}"]),
        (pa.array([-12, 0], pa.int32()).view(pa.decimal32(9, -3)), ["-12000", "0"]),
        (pa.array([-719163, 2932897], pa.date32()), ["0001-12-31 BC", "10000-01-01"]),
        (pa.array([-86_400_000], pa.date64()), ["1969-12-31"]),
        (pa.array([-1, 0], pa.timestamp("ns")), ["1969-12-31 23:59:59.999999999", "1970-01-01 00:00:00"]),
        (pa.array([-(2**63)], pa.duration("ns")), ["-2562047:47:16.854775808"]),
        (
            pa.array([struct.pack("ii", 1, -1)], pa.binary(8)).view(pa.day_time_interval()),
            ["1 day -00:00:00.001"],
        ),
        (pa.array([None, uuid.UUID(int=255).bytes], pa.uuid()), [None, str(uuid.UUID(int=255))]),
        (pa.array([b"", b"\0\xff"]), ["\\x", "\\x00ff"]),
        (pa.RunEndEncodedArray.from_arrays([2, 3], ["a", None]), ["a", "a", None]),
        (pa.array([[1, None]]), ["[1,null]"]),
        (pa.nulls(1), [None]),
        (pa.array([], pa.float64()), []),
    ],
)
def test_text_of_each_type(array, expected):
    assert texts(array) == expected


def test_strings_stay_byte_for_byte_even_when_nested():
    raw = pa.array([b"a\0\xff"]).view(pa.string())
    assert to_text(raw).to_pylist() == [b"a\0\xff"]
    assert to_text(pa.StructArray.from_arrays([raw], ["k"])).to_pylist() == [b'{"k":"a\0\xff"}']


@pytest.mark.parametrize("kind", [pa.date32(), pa.timestamp("us"), pa.timestamp("ms", "UTC")])
def test_infinity_is_infinity_in_text_and_json_too(kind):
    most = 2 ** (kind.bit_width - 1) - 1
    array = pa.array([most, None, -most, 0], f"int{kind.bit_width}").view(kind)
    assert texts(array) == ["infinity", None, "-infinity", *texts(array[3:])]
    assert texts(pa.ListArray.from_arrays([0, 3], array)) == ['["infinity",null,"-infinity"]']
