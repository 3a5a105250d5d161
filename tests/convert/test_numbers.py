"""Integer, float, numeric and boolean columns, against PostgreSQL's text input."""

import math
import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.convert.harness import BAD, reference, reloaded, rules, stored

INTEGERS = ["smallint", "integer", "bigint"]
FLOATS = ["real", "float8"]
NUMERICS = ["numeric", "numeric(5,2)", "numeric(38,9)", "numeric(3,-2)", "numeric(2,5)", "numeric(20,0)"]
COLUMNS = INTEGERS + FLOATS + NUMERICS
DECIMALS = {4: pa.decimal32, 8: pa.decimal64, 16: pa.decimal128, 32: pa.decimal256}

some = settings(max_examples=12)


def expected(db, texts, sql_type):
    """Text input, except that a whole number is an integer however it is written."""
    if sql_type in INTEGERS:
        texts = [
            re.sub(r"\.0*$", "", number) if isinstance(number, str) else text
            for text, number in zip(texts, reference(db, texts, "numeric"), strict=True)
        ]
    return reference(db, texts, sql_type)


def check(db, values, kind, texts, sql_type):
    if pa.types.is_decimal(kind):  # Given unscaled.
        array = pa.array([None, *values], DECIMALS[kind.byte_width](kind.precision)).view(kind)[1:]
    else:
        array = pa.array([None, *values], kind)[1:]
    found = stored(db, array, sql_type)
    assert list(zip(texts, found, strict=True)) == list(
        zip(texts, expected(db, texts, sql_type), strict=True)
    )
    assert not [value for value in found if value == BAD and value.by_server]
    assert reloaded(db, array, sql_type) == found


def columns_of(values):
    return st.lists(st.none() | values, min_size=1, max_size=12)


EDGES = [sign * (2**bits + step) for bits in (15, 31, 53, 63, 64) for step in (-1, 0, 1) for sign in (1, -1)]
SPELLINGS = """
    0 -0 +0 007 -007 3.0 -3.00 3. .5 -.5 3.5 . - + -. --1 +-1 1- 1.2.3 1..2 1e3 1E+3 1.5e1 15e-1 10e-1
    1e e5 1e+ .e1 1e400 1e-400 0e400 0e-400 1e39 1e-46 1e-45 4.9e-324 2e-324 3.4028235e38 3.4028236e38
    1e131071 1e131072 1e-16383 1e-16384 1e99999999999999999999 1e-99999999999999999999 NaN nan inf -inf
    +inf Infinity -INFINITY infinit NA null 999.994 999.995 -999.995 99949 99950 0.000994 0.000995
    0.00001 5000000000.000001 0.1234567890123456789 1,5 １ 99999999999999999999.5 99999999999999999999.4
    9223372036854775807.0 9223372036854775807.1 1.00000005960464477539 1.000000059604644775390625
    1.00000005960464477539062501 000000000000000000000000000012 1/2 1:2
"""
TEXTS = [
    *map(str, EDGES),
    *SPELLINGS.split(),
    *[
        "",
        " ",
        " 1",
        "1 ",
        "\t-1.5\n",
        "\v1\f",
        "1 2",
        "- 1",
        " nan ",
        "1\0",
        "9" * 300,
        "0." + "0" * 60 + "1",
        None,
    ],
]


@pytest.mark.parametrize("sql_type", COLUMNS)
def test_awkward_strings(module_db, sql_type):
    check(module_db, TEXTS, pa.string(), TEXTS, sql_type)


@pytest.mark.parametrize("sql_type", ["integer", "float8", "numeric", "numeric(5,2)"])
@pytest.mark.parametrize("usual", ["12", "-1.25"])
def test_awkward_strings_among_many_plain_ones(module_db, sql_type, usual):
    """Where most rows are alike, their layout is assumed and then checked."""
    found = stored(module_db, pa.array([usual] * 8000 + TEXTS), sql_type)
    assert found[7999:] == stored(module_db, pa.array([usual, *TEXTS]), sql_type)


@pytest.mark.parametrize("sql_type", COLUMNS)
@some
@given(
    columns_of(
        st.text("0123456789.-+e ", max_size=6).filter(lambda text: "e " not in text)
        | st.from_regex(r"-?[0-9]{0,21}(\.[0-9]{0,18})?(e-?[0-9]{1,2})?", fullmatch=True)
    )
)
def test_strings(module_db, sql_type, texts):
    check(module_db, texts, pa.string(), texts, sql_type)


@pytest.mark.parametrize("sql_type", COLUMNS)
@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_integers(module_db, dtype, sql_type):
    limits = np.iinfo(dtype)
    near = [0, 7, -100, 999, 1000, 10_000, 99_949, 99_950, 2**60 + 2**36 + 1, limits.min, limits.max, *EDGES]
    values = [value for value in near if limits.min <= value <= limits.max]
    check(module_db, [*values, None], pa.from_numpy_dtype(dtype), [*map(str, values), None], sql_type)


@st.composite
def decimal_columns(draw):
    width, most = draw(st.sampled_from([(4, 9), (8, 18), (16, 38), (32, 76)]))
    top = 10 ** draw(st.integers(1, most) | st.just(most))
    scale = draw(st.integers(-3, most))
    near_powers = st.builds(
        lambda n, step: min(10**n + step, top - 1), st.integers(1, most), st.integers(-6, 1)
    )
    sizes = draw(columns_of(st.integers(0, top - 1) | near_powers))
    return DECIMALS[width](most, scale), [size and size * draw(st.sampled_from([1, -1])) for size in sizes]


@pytest.mark.parametrize("sql_type", COLUMNS)
@settings(max_examples=20)
@given(decimal_columns())
def test_decimals(module_db, sql_type, column):
    kind, values = column
    texts = [None if value is None else format(Decimal(f"{value}e{-kind.scale}"), "f") for value in values]
    check(module_db, values, kind, texts, sql_type)


def test_decimals_that_other_loaders_get_wrong(module_db):
    for text in ["0.00001", "5000000000.000001", "9" * 38, "-0." + "9" * 38, "-" + "9" * 76, str(-(2**64))]:
        assert stored(module_db, pa.array([Decimal(text)]), "numeric") == [text]


def shortest(value, dtype, sql_type):
    if value is None or not math.isfinite(value):
        return value and str(value)
    if sql_type in INTEGERS and value == int(value):
        return str(int(value))
    return np.format_float_positional(np.dtype(dtype).type(value), trim="-")


@pytest.mark.parametrize("sql_type", COLUMNS)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@settings(max_examples=6)
@given(st.data())
def test_floats(module_db, dtype, sql_type, data):
    usual = [3.0, 3.5, -0.0, 0.1, 999.995, 1.005, math.nan, math.inf, -math.inf, 2.0**15, -(2.0**15), 1e-46]
    usual += [
        2.0**31,
        2.0**62,
        2.0**63,
        -(2.0**63),
        1e39,
        1e-40,
        1 + 2.0**-24,
        1 + 3 * 2.0**-24,
        7.038531e-26,
    ]
    with np.errstate(over="ignore"):
        values = np.array(usual).astype(dtype).tolist()
    values += data.draw(columns_of(st.floats(width=8 * int(dtype[1]))))
    texts = [shortest(value, dtype, sql_type) for value in values]
    check(module_db, values, pa.from_numpy_dtype(dtype), texts, sql_type)


def test_reasons_say_what_is_wrong(module_db):
    found = stored(module_db, pa.array(["40000", "1.5", "x", "1,5"]), "smallint")
    assert [value.reason for value in found] == [
        "out of range for smallint",
        "not a whole number, as smallint needs",
        "not a valid smallint",
        "not a valid smallint (if its comma is the decimal mark, give --decimal-comma)",
    ]


@pytest.mark.parametrize("sql_type", ["numeric", "float8"])
def test_decimal_comma(module_db, sql_type):
    how = rules(decimal_comma=True)
    texts = [
        "1.234,56",
        "-1,5",
        "1.234.567",
        "1.234",
        " ,5 ",
        "1,5e3",
        None,
        "1,2,3",
        "1.5",
        "0.123",
        "1,234.5",
    ]
    found = stored(module_db, pa.array(texts), sql_type, how)
    assert found == ["1234.56", "-1.5", "1234567", "1234", "0.5", "1500", None, BAD, BAD, BAD, BAD]
    assert all("decimal comma" in value.reason for value in found[-3:])
    for array in pa.array([1.234]), pa.array([Decimal("1.234")]):
        assert (
            stored(module_db, array, sql_type, how) == reloaded(module_db, array, sql_type, how) == ["1.234"]
        )


def test_booleans(module_db):
    words = [word[:end] for word in ("true", "FALSE", "Yes", "no", "on", "oFF") for end in range(6)]
    texts = [*words, "1", "0", "2", "01", " y\n", "truee", "é", None]
    check(module_db, texts, pa.string(), texts, "boolean")
    check(module_db, [True, None, False] * 5, pa.bool_(), ["t", None, "f"] * 5, "boolean")
    check(module_db, [0, 1, 2, -1, None], pa.int8(), ["0", "1", "2", "-1", None], "boolean")
    check(module_db, [0.0, 1.0, 0.5], pa.float64(), ["0", "1", "0.5"], "boolean")
