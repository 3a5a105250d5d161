"""Days and times of day, wherever they came from, to the values of date and time columns.

A column's precision is left to the server, whose binary input rounds exactly as its text input does.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ybload.arrow.time_units import DAY_MICROS, DAY_SECONDS, DAYS_1970_TO_2000, FIRST_DAY, SECOND_MICROS
from ybload.convert.combine import faulty
from ybload.convert.result import Converted, Fault, Mask, faults_where
from ybload.convert.temporal.zones import find_zone

END_DAYS = {"date": 2_145_042_906, "timestamp": 106_762_940, "timestamptz": 106_762_940}
"""The first day that is too late for each type."""
OFFSET_LIMIT = 16 * 3600
_TIMETZ = np.dtype([("clock", np.int64), ("west", np.int32)])


@dataclass(frozen=True)
class Moments:
    """A column of dates and times. Each attribute is an array of rows, or one scalar for all."""

    count: int
    valid: Mask | None
    days: Any = 0
    """Days since 1970, as written."""
    clock: Any = 0
    """Microseconds since midnight, as written: 24:00 is allowed."""
    dated: Any = True
    zoned: Any = False
    offset: Any = 0
    """Seconds east of UTC, where `zoned`."""
    infinite: Any = 0
    """1 for infinity and -1 for -infinity."""
    faults: Sequence[Fault] = ()

    def faults_and(self, bad: Any, reason: str) -> list[Fault]:
        """The faults so far, and one more for those of the `bad` rows that have none yet."""
        if not np.any(bad):
            return list(self.faults)
        new = bad & ~faulty(self.faults, self.count)
        return [*self.faults, *faults_where(new, reason, self.valid)]

    def column(self, values: Any, dtype: Any, bad: Any, reason: str) -> Converted:
        values = np.asarray(values).astype(dtype, copy=False)
        values = values if values.ndim else np.full(self.count, values)
        return Converted(values, self.valid, self.faults_and(bad, reason))


def to_column(moments: Moments, kind: str, zone: str) -> Converted:
    if kind == "timetz":
        return _to_timetz(moments, zone)
    in_utc = kind == "timestamptz"
    days, clock = _moved(moments, -_offsets(moments, zone)) if in_utc else _in_zone(moments, zone)
    if kind == "time":
        return moments.column(clock, np.int64, moments.infinite != 0, "not a time of day")
    values, dtype = days - DAYS_1970_TO_2000, np.int32 if kind == "date" else np.int64
    if kind != "date":
        values = values * DAY_MICROS + clock
        days = days + (clock == DAY_MICROS)
    outside = (days < FIRST_DAY) | (days >= END_DAYS[kind])
    if np.any(moments.infinite):
        limits = np.iinfo(dtype)
        values = np.select([moments.infinite > 0, moments.infinite < 0], [limits.max, limits.min], values)
        outside = outside & (moments.infinite == 0)
    return moments.column(values, dtype, outside, f"out of range for {kind}")


def _to_timetz(moments: Moments, zone: str) -> Converted:
    values = np.empty(moments.count, _TIMETZ)
    offset = _offsets(moments, zone)
    values["clock"], values["west"] = moments.clock, -offset
    bad = (moments.infinite != 0) | (np.abs(offset) >= OFFSET_LIMIT)
    return moments.column(values, _TIMETZ, bad, "out of range for timetz")


def _in_zone(moments: Moments, zone: str) -> tuple[Any, Any]:
    if not np.any(moments.zoned):
        return moments.days, moments.clock
    wanted = find_zone(zone).offset_at(_seconds(moments, zone) - moments.offset)
    return _moved(moments, (wanted - moments.offset) * moments.zoned)


def _offsets(moments: Moments, zone: str) -> Any:
    """Each row's own offset, or else the zone's."""
    if np.all(moments.zoned):
        return moments.offset
    return np.where(moments.zoned, moments.offset, find_zone(zone).offset_of_local(_seconds(moments, zone)))


def _seconds(moments: Moments, zone: str) -> Any:
    """Seconds since 1970. A time with no date is today's, as in PostgreSQL."""
    days = moments.days
    if not np.all(moments.dated):
        now = int(time.time())
        days = np.where(moments.dated, days, (now + find_zone(zone).offset_at(now)) // DAY_SECONDS)
    return days * DAY_SECONDS + moments.clock // SECOND_MICROS


def _moved(moments: Moments, seconds: Any) -> tuple[Any, Any]:
    if not np.any(seconds):
        return moments.days, moments.clock
    clock = moments.clock + seconds * np.int64(SECOND_MICROS)
    # A row that does not move keeps its 24:00, whatever the other rows of the batch do.
    carry = clock // DAY_MICROS * (seconds != 0)
    return moments.days + carry, clock - carry * DAY_MICROS
