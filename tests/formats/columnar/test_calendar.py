from datetime import date

import pyarrow as pa
from hypothesis import example, given
from hypothesis import strategies as st

from ybload.formats.columnar.calendar import FromJulian
from ybload.formats.columnar.fixups import apply_fixups


def julian_day(year, month, day):
    """Days since 1970 of a date in the Julian calendar, by the usual formula for Julian day numbers."""
    early = (14 - month) // 12
    years, months = year + 4800 - early, month + 12 * early - 3
    return day + (153 * months + 2) // 5 + 365 * years + years // 4 - 32083 - 2_440_588


@given(st.dates(max_value=date(1582, 10, 4)))
@example(date(1582, 10, 4))
@example(date(1200, 2, 29))
@example(date(1500, 2, 28))
@example(date(1500, 3, 1))
def test_a_julian_date_keeps_its_name(day):
    stored = pa.array([None, julian_day(day.year, day.month, day.day)], pa.date32())
    result, errors = FromJulian(forced=False)(stored)
    assert result.to_pylist() == [None, day]
    assert not any(bad.any() for bad, _ in errors)


def test_a_leap_day_that_never_was_is_in_doubt_unless_forced():
    stored = pa.array([julian_day(1000, 2, 29)], pa.date32())
    rejected, [(bad, reason)] = FromJulian(forced=False)(stored)
    assert rejected.to_pylist() == [date(1000, 3, 1)]
    assert bad.tolist() == [True] and "--calendar" in reason
    assert FromJulian(forced=True)(stored)[0].to_pylist() == [date(1000, 3, 1)]


def test_a_timestamp_in_doubt_is_not_left_six_days_off_for_the_bad_file():
    stored = pa.array([julian_day(1001, 1, 1) * 86_400, 0], pa.timestamp("s", "UTC"))
    rejected, [(bad, _)] = FromJulian(forced=False, in_utc=False)(stored)
    assert bad.tolist() == [True, False]
    assert [moment.date() for moment in rejected.to_pylist()] == [date(1001, 1, 1), date(1970, 1, 1)]


def test_doubts_in_a_sliced_list_stay_with_their_rows():
    good, bad = julian_day(1001, 1, 1), julian_day(1000, 2, 29)
    lists = pa.array([[bad], [good, None], None, [], [good, bad], [good]], pa.list_(pa.date32()))
    result, [(rows, _)] = apply_fixups(lists[1:], [FromJulian(forced=False)])
    assert rows.tolist() == [False, False, False, True, False]
    assert result.to_pylist()[:3] == [[date(1001, 1, 1), None], None, []]
