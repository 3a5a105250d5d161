"""Dates and times in text, read a column of digits at a time.

Rows are grouped by template (see patterns.py), whose layout says where the digits are, and numpy fetches
one digit of every row at once. So a bad value or an unusual format costs about as much as any other.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ybload.arrow.buffers import binary, numbers_of, split, valid_of
from ybload.arrow.time_units import CYCLE_DAYS, CYCLE_YEARS, DAY_MICROS, DAY_SECONDS, SECOND_MICROS
from ybload.convert.result import Fault, Mask, faults_where
from ybload.convert.temporal.moments import OFFSET_LIMIT, Moments
from ybload.convert.temporal.patterns import Grammar
from ybload.convert.temporal.posix_zones import first_days
from ybload.convert.temporal.zones import find_zone

_CYCLE_MONTHS = CYCLE_YEARS * 12
_MONTH_STARTS = first_days(np.array(0), np.arange(1, _CYCLE_MONTHS + 2))
_MONTH_LENGTHS = np.diff(_MONTH_STARTS).astype(np.uint8)
_ABSENT = 2**40
"""A place past the end of any batch. Reading there is clipped to the zero that follows the digits."""


class DateTexts:
    """A batch of texts. Whatever is the same for all of its readable rows is given as one scalar."""

    def __init__(self, array: pa.Array, grammar: Grammar) -> None:
        self.count, self.valid = len(array), valid_of(array)
        offsets, data = split(array)
        self._digits = np.zeros(len(data) + 1, np.uint8)
        digits = np.subtract(data, ord("0"), out=self._digits[:-1])
        digits *= (digits < 10).view(np.uint8)
        templates = data - digits
        self._width = width = int(offsets[1])
        self._starts = self._codes = None
        if width and (np.diff(offsets) == width).all() and (templates[width:] == templates[:-width]).all():
            self.layouts = [grammar.layout(templates[:width].tobytes())]
        else:
            encoded = binary(offsets, templates).dictionary_encode()
            self.layouts = [grammar.layout(template) for template in encoded.dictionary.to_pylist()]
            self._starts = offsets[:-1].astype(np.intp)
            self._codes = numbers_of(encoded.indices).astype(np.intp)
        self._readable = [code for code, layout in enumerate(self.layouts) if not layout.refusal]

    def refusals(self) -> list[Fault]:
        faults = []
        for reason in dict.fromkeys(layout.refusal for layout in self.layouts if layout.refusal):
            faults += faults_where(self.where("refusal", reason), reason, self.valid)
        return faults

    def where(self, attribute: str, value: str) -> Mask:
        chosen = np.array([getattr(layout, attribute) == value for layout in self.layouts])
        return np.full(self.count, chosen[0]) if self._codes is None else chosen.take(self._codes)

    def per_row(self, attribute: str) -> Any:
        return self._spread([getattr(layout, attribute) for layout in self.layouts])

    def number(self, name: str) -> Any:
        """The number in each row's year, hour or the like; zero where it is absent."""
        ranges = [layout.ranges.get(name, ()) for layout in self.layouts]
        return self._read(ranges, range(-max(map(len, ranges)), 0))

    def microseconds(self) -> Any:
        """The fraction of a second, floored to microseconds."""
        ranges = [layout.ranges.get("fraction", ()) for layout in self.layouts]
        width = min(max(map(len, ranges)), 6)
        return self._read(ranges, range(width)) * np.int32(10 ** (6 - width))

    def rounded_microseconds(self) -> Any:
        """The fraction as PostgreSQL rounds it: as a double, half to even."""
        ranges = [layout.ranges.get("fraction", ()) for layout in self.layouts]
        width = min(max(map(len, ranges)), 15)
        if width <= 6:
            return self.microseconds()
        digits = self.microseconds() * np.int64(10 ** (width - 6)) + self._read(ranges, range(6, width))
        return np.rint(digits / 10.0**width * 1e6).astype(np.int64)

    def _read(self, ranges: Sequence[Sequence[int]], indexes: range) -> Any:
        total: Any = np.int32(0)
        # Narrow arithmetic is several times faster, and two digits fit in a byte.
        dtype = np.uint8 if len(indexes) <= 2 else np.int32
        for index in indexes:
            places = [digits[index] if -len(digits) <= index < len(digits) else _ABSENT for digits in ranges]
            digit = self._digit(self._spread(places))
            if index == indexes[0]:
                total = digit.astype(dtype)
            else:
                total *= 10
                total += digit
        return total

    def _digit(self, place: Any) -> Any:
        if self._starts is None:
            return self._digits[place : -1 : self._width]
        return self._digits.take(self._starts + place, mode="clip")

    def _spread(self, values: list[Any]) -> Any:
        distinct = {values[code] for code in self._readable} or {values[0]}
        if len(distinct) == 1 or self._codes is None:
            return np.array(distinct.pop())[()]
        return np.array(values).take(self._codes)


def read_moments(texts: DateTexts, *, rounded: bool = False) -> Moments:
    moments = Moments(texts.count, texts.valid, infinite=texts.per_row("infinite"), faults=texts.refusals())
    return _with_offset(_with_clock(_with_days(moments, texts), texts, rounded), texts)


def _with_days(moments: Moments, texts: DateTexts) -> Moments:
    dated = texts.per_row("dated")
    if not np.any(dated):
        return replace(moments, dated=False)
    year = texts.number("year").astype(np.int32, copy=False)
    month, day = texts.number("month"), texts.number("day")
    if np.any(named := texts.per_row("month")):
        month = month + named
    if np.any(short := texts.per_row("short_year")):
        year = year + short * np.where(year < 70, 2000, 1900)
    bad = (year == 0) | (month == 0) | (month > 12) | (day == 0)
    if np.any(before_christ := texts.per_row("before_christ")):
        year = np.where(before_christ, 1 - year, year)
    months = year * 12 + month - 1
    cycles = months // _CYCLE_MONTHS
    months = (months - cycles * _CYCLE_MONTHS).astype(np.intp)
    bad |= day > _MONTH_LENGTHS.take(months)
    days = _MONTH_STARTS.take(months)
    days += cycles * np.int64(CYCLE_DAYS)
    days += day
    days -= 1
    return replace(moments, days=days, dated=dated, faults=moments.faults_and(bad & dated, "no such day"))


def _with_clock(moments: Moments, texts: DateTexts, rounded: bool) -> Moments:
    if not any("hour" in layout.ranges for layout in texts.layouts):
        return moments
    hour, minute, second = texts.number("hour"), texts.number("minute"), texts.number("second")
    bad = (minute > 59) | (second > 60)
    if np.any(half := texts.per_row("half")):
        bad |= (half > 0) & (hour > 12)
        hour = np.where(half > 0, hour % 12 + (half - 1) * 12, hour)
    clock = _seconds(hour, minute, second) * np.int64(SECOND_MICROS)
    clock += texts.rounded_microseconds() if rounded else texts.microseconds()
    faults = moments.faults_and(bad | (clock > DAY_MICROS), "no such time of day")
    return replace(moments, clock=clock, faults=faults)


def _with_offset(moments: Moments, texts: DateTexts) -> Moments:
    zoned = texts.per_row("zoned")
    if not np.any(zoned):
        return moments
    hour, minute, second = (texts.number(f"offset_{name}") for name in ("hour", "minute", "second"))
    size = _seconds(hour, minute, second)
    bad = (size >= OFFSET_LIMIT) | (minute > 59) | (second > 59)
    offset = size * texts.per_row("sign") + texts.per_row("offset")
    if names := {layout.zone for layout in texts.layouts if layout.zone}:
        offset = np.broadcast_to(offset, texts.count).copy()
        local = moments.days * DAY_SECONDS + moments.clock // SECOND_MICROS
        for name in names:
            rows = texts.where("zone", name)
            offset[rows] = find_zone(name).offset_of_local(local[rows])
    faults = moments.faults_and(bad, "no such offset from UTC")
    return replace(moments, zoned=zoned, offset=offset, faults=faults)


def _seconds(hour: Any, minute: Any, second: Any) -> Any:
    return (hour * np.int32(60) + minute) * 60 + second
