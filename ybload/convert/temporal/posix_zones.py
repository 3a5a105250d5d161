"""Zones written as a POSIX rule, such as `CET-1CEST,M3.5.0,M10.5.0/3`, read as PostgreSQL reads them."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ybload.arrow.time_units import DAY_SECONDS

Ints = NDArray[np.int64]

_LETTER = r"[^\d,+<-]"
_CLOCK = r"[+-]?0*(?:1[0-5]\d|16[0-7]|\d\d?)(?::[0-5]?\d){0,2}"
_SWITCH = rf"(M(?:1[0-2]|0?[1-9])\.[1-5]\.[0-6]|J?(?:36[0-5]|3[0-5]\d|[0-2]?\d?\d))(?:/({_CLOCK}))?"
_RULE = rf"(?:<[^>]*>|{_LETTER}*)({_CLOCK})(?:(<[^>]+>|{_LETTER}+)({_CLOCK})?(?:,{_SWITCH},{_SWITCH})?)?"
_DEFAULT_SWITCHES = ("M3.2.0", "M11.1.0")
_THURSDAY = 4
"""The weekday of 1970-01-01."""


@dataclass(frozen=True)
class PosixRule:
    standard: int
    """Seconds east of UTC, though POSIX writes them west."""
    daylight: int
    switches: tuple[tuple[str, int], ...]
    """The day and the local time at which daylight saving starts, and ends; empty if it never does."""

    def changes(self, years: Ints) -> tuple[Ints, Ints]:
        """The instants of change in these years and the offset after each; none if summer never ends."""
        (first, first_clock), (last, last_clock) = self.switches
        starts = _days(first, years) * DAY_SECONDS + first_clock - self.standard
        ends = _days(last, years) * DAY_SECONDS + last_clock - self.daylight
        lengths = (first_days(years + 1, 1) - first_days(years, 1)) * DAY_SECONDS
        real = (starts != ends) & (ends - starts < lengths + self.daylight - self.standard)
        changes = np.append(ends[real], starts[real])  # At a tie, the next summer has begun.
        order = np.argsort(changes, kind="stable")
        return changes[order], np.repeat([self.standard, self.daylight], real.sum())[order]


def posix_rule(text: str) -> PosixRule | None:
    match = re.fullmatch(_RULE, text.upper(), re.ASCII)
    if not match:
        return None
    west, summer, summer_west, first, first_clock, last, last_clock = match.groups()
    standard = -_seconds(west)
    if not summer:
        return PosixRule(standard, standard, ())
    days = (first, last) if first else _DEFAULT_SWITCHES
    clocks = (_seconds(first_clock or "2"), _seconds(last_clock or "2"))
    daylight = -_seconds(summer_west) if summer_west else standard + 3600
    return PosixRule(standard, daylight, tuple(zip(days, clocks, strict=True)))


def first_days(years: Ints, months: Ints | int) -> Ints:
    """The first of each month, in days since 1970."""
    return ((years - 1970) * 12 + months - 1).astype("M8[M]").astype("M8[D]").astype(np.int64)


def _seconds(clock: str) -> int:
    fields = zip(clock.lstrip("+-").split(":"), (3600, 60, 1), strict=False)
    return sum(int(field) * size for field, size in fields) * (-1 if clock[0] == "-" else 1)


def _days(day: str, years: Ints) -> Ints:
    if day[0] == "M":
        month, week, weekday = map(int, day[1:].split("."))
        first = first_days(years, month)
        days = first + (weekday - _THURSDAY - first) % 7 + (week - 1) * 7
        return np.where(days < first_days(years, month + 1), days, days - 7)
    if day[0] == "J":  # February 29 is not counted, so day 60 is always March 1.
        number = int(day[1:])
        return first_days(years, 1) + number - 1 if number < 60 else first_days(years, 3) + number - 60
    return first_days(years, 1) + int(day)
