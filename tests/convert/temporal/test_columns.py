"""Arrow's own date and time types, against PostgreSQL's text input."""

import re

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.convert.harness import BAD, column_type, reference, reloaded, rules, stored
from ybload.convert.result import Unconvertible
from ybload.convert.temporal.columns import choose_temporal
from ybload.convert.to_text import to_text

ZONE = "America/New_York"
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
FIRST_SECOND, END_SECOND = -210_866_803_200, 9_224_318_016_000
STAMPS = [pa.timestamp(unit, zone) for unit in PER_SECOND for zone in (None, "Asia/Tokyo")]
CLOCKS = [pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")]
DURATIONS = [pa.duration(unit) for unit in PER_SECOND]


@pytest.fixture(scope="module")
def db(module_db):
    module_db.run(f"SET TimeZone = '{ZONE}'")
    return module_db


def arrays(kind, values):
    """With NULLs, and sliced."""
    return st.lists(st.none() | values, min_size=1, max_size=12).map(lambda rows: pa.array(rows, kind)[1:])


def ticks(kind, *landmarks):
    most = 2 ** (kind.bit_width - 1) - 2
    ranges = [
        (-most, most),
        *((mark - reach, mark + reach) for mark in landmarks for reach in (2, 10**5, 10**9)),
    ]
    return arrays(
        kind, st.one_of([st.integers(*bounds) for bounds in ranges]).map(lambda n: max(-most, min(n, most)))
    )


def texts_of(array):
    """Less the nanoseconds, which for a date or a time of day floors them."""
    return [text and re.sub(r"(\.\d{6})\d+", r"\1", text.decode()) for text in to_text(array).to_pylist()]


def check(db, array, sql_type, texts):
    found = stored(db, array, sql_type, rules(ZONE))
    assert found == reference(db, texts, sql_type)
    assert found == reloaded(db, array, sql_type, rules(ZONE))
    assert not any(getattr(value, "by_server", False) for value in found)


@pytest.mark.parametrize("kind", STAMPS, ids=str)
@settings(max_examples=30)
@given(st.data(), st.sampled_from(["timestamp", "timestamptz", "timestamp(0)", "timestamptz(2)", "date"]))
def test_timestamps(db, kind, data, sql_type):
    seconds = (0, 946_684_800, 1_478_412_000, FIRST_SECOND, END_SECOND)
    array = data.draw(ticks(kind, *(second * PER_SECOND[kind.unit] for second in seconds)))
    texts = texts_of(array)
    if kind.tz and "tz" not in sql_type:
        # Text input would drop the offset. The server converts it, where it can hold the instant.
        held = reference(db, texts, "timestamptz")
        rows = [row for row, text in enumerate(held) if text != BAD]
        array, texts = array.take(pa.array(rows, pa.int64())), [held[row] for row in rows]
    check(db, array, sql_type, texts)


@pytest.mark.parametrize(("kind", "per_day"), [(pa.date32(), 1), (pa.date64(), 86_400_000)], ids=str)
@settings(max_examples=60)
@given(st.data(), st.sampled_from(["date", "timestamp", "timestamptz"]))
def test_dates(db, kind, per_day, data, sql_type):
    days = (0, -719_162, -2_440_588, 106_762_940, 2_145_042_906)
    array = data.draw(ticks(kind, *(day * per_day for day in days)))
    check(db, array, sql_type, texts_of(array))


@pytest.mark.parametrize("kind", CLOCKS + DURATIONS, ids=str)
@settings(max_examples=15)
@given(st.data(), st.sampled_from(["time", "time(0)", "timetz", "timetz(3)"]))
def test_times(db, kind, data, sql_type):
    day = 86_400 * PER_SECOND[kind.unit]
    array = data.draw(arrays(kind, st.integers(-2, day + 2) | st.integers(day - 2, day + 2)))
    check(db, array, sql_type, texts_of(array))


@pytest.mark.parametrize("kind", DURATIONS[:3], ids=str)
@settings(max_examples=20)
@given(st.data(), st.sampled_from(["interval", "interval(1)", "interval hour to minute", "interval day"]))
def test_durations(db, kind, data, sql_type):
    array = data.draw(ticks(kind, 0, 9_223_372_036_000 * PER_SECOND[kind.unit]))
    found = stored(db, array, sql_type)
    assert found == reference(db, texts_of(array), sql_type) == reloaded(db, array, sql_type)


@settings(max_examples=40)
@given(
    st.lists(st.tuples(*[st.integers(-(2**31), 2**31 - 1)] * 2, st.integers(-(2**63) + 1000, 2**63 - 1))),
    st.sampled_from(["postgres", "sql_standard"]),
)
def test_intervals(db, intervals, style):
    db.run(f"SET IntervalStyle = {style}")
    array = pa.array([(1, 1, 1), None, *intervals], pa.month_day_nano_interval())[1:]
    texts = [
        None,
        *(f"{months:+} mons {days:+} days {nanos // 1000:+} us" for months, days, nanos in intervals),
    ]
    assert (
        stored(db, array, "interval") == reference(db, texts, "interval") == reloaded(db, array, "interval")
    )
    db.run("RESET IntervalStyle")


@pytest.mark.parametrize(
    ("kind", "value", "sql_type", "expected"),
    [
        (pa.timestamp("ns"), -1, "timestamp", "1969-12-31 23:59:59.999999"),
        (pa.timestamp("ns"), 1999, "timestamp", "1970-01-01 00:00:00.000001"),
        (pa.duration("ns"), -1, "interval", "-00:00:00.000001"),
        (pa.duration("ns"), 1999, "interval", "00:00:00.000001"),
        (pa.duration("s"), 2**62, "interval", BAD),
        (pa.time32("s"), 3600, "interval", "01:00:00"),
        (pa.timestamp("s"), 86_399, "date", "1970-01-01"),
        (pa.timestamp("s", "UTC"), 0, "date", "1969-12-31"),
        (pa.timestamp("s", "UTC"), 0, "time", "19:00:00"),
        (pa.timestamp("s", "UTC"), 0, "timetz", "00:00:00+00"),
        (pa.timestamp("s"), 3600, "time", "01:00:00"),
        (pa.timestamp("s"), 182 * 86_400, "timetz", "00:00:00-04"),
        (pa.timestamp("us"), 2**63 - 1, "timestamp", "infinity"),
        (pa.timestamp("us", "UTC"), -(2**63) + 1, "date", "-infinity"),
        (pa.timestamp("us"), 2**63 - 1, "time", BAD),
        (pa.timestamp("us"), -(2**63), "timestamp", BAD),
        (pa.timestamp("ns"), 2**63 - 1, "timestamp", "2262-04-11 23:47:16.854775"),
        (pa.date32(), 2**31 - 1, "date", "infinity"),
        (pa.date32(), -(2**31) + 1, "timestamptz", "-infinity"),
    ],
)
def test_particular_values(db, kind, value, sql_type, expected):
    array = pa.array([value, None], kind)
    assert stored(db, array, sql_type, rules(ZONE)) == [expected, None]
    assert reloaded(db, array, sql_type, rules(ZONE)) == [expected, None]


@pytest.mark.parametrize(
    ("kind", "sql_type"),
    [
        (pa.int64(), "timestamp"),
        (pa.float64(), "interval"),
        (pa.date32(), "time"),
        (pa.date32(), "interval"),
        (pa.time64("us"), "date"),
        (pa.duration("s"), "timestamptz"),
        (pa.month_day_nano_interval(), "time"),
    ],
)
def test_senseless_pairs(db, kind, sql_type):
    with pytest.raises(Unconvertible, match="--set"):
        choose_temporal(kind, column_type(db, sql_type), rules())


@pytest.mark.parametrize(
    ("kind", "sql_type", "expected"),
    [
        (pa.timestamp("s"), "timestamp", False),
        (pa.timestamp("s", "UTC"), "timestamptz", False),
        (pa.date32(), "date", False),
        (pa.timestamp("s"), "timestamptz", True),
        (pa.timestamp("s", "UTC"), "date", True),
        (pa.time32("s"), "timetz", True),
        (pa.string(), "timestamp", True),
    ],
)
def test_says_when_the_zone_matters(db, kind, sql_type, expected):
    assert choose_temporal(kind, column_type(db, sql_type), rules()).uses_zone == expected
