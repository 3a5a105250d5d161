"""The accepted formats of dates and times, and where each number stands in them.

A text's *template* is the text with every digit made 0. A column has few templates however many rows it
has, so the grammar runs once for each, and never looks at a number: `13/04/2016` is as ambiguous as
`03/04/2016`, or else half of a file would load.
"""

import re
from dataclasses import dataclass, field, replace
from functools import lru_cache

from ybload.convert.result import AMBIGUOUS_DATE
from ybload.convert.temporal.zones import find_zone, named_zone

LONGEST = 128
"""Bytes in a date with its time, blanks around them aside; PostgreSQL's own limit is about the same."""

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {"sept": 9} | {
    word: number for number, name in enumerate(_MONTHS.split(), 1) for word in (name, name[:3])
}
_UTC = ("z", "zulu", "ut", "utc", "gmt")
_ABBREVIATIONS = {
    "hst": -10, "akst": -9, "akdt": -8, "pst": -8, "pdt": -7, "mst": -7, "mdt": -6, "cst": -6, "cdt": -5,
    "est": -5, "edt": -4, "wet": 0, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9, "kst": 9,
    "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13,
}  # fmt: skip

_WEEKDAY = (
    r"(?:(?:(?:sun|mon|fri)(?:day)?|tue(?:s|sday)?|wed(?:nesday)?|thu(?:rs?|rsday)?|sat(?:urday)?)[\s,]+)?"
)
_NAME = "|".join(_MONTH_NUMBERS)
_FRACTION = r"(?:\.(?P<fraction>0+))?"
_CLOCK = rf"(?P<hour>00?):(?P<minute>00?)(?::(?P<second>00?){_FRACTION})?(?:\s*(?P<half>am|pm)(?!\S))?"
_PACKED_CLOCK = rf"(?P<hour>00)(?P<minute>00)(?:(?P<second>00){_FRACTION})?"
_ZONE = (
    r"(?:\s*(?P<sign>[+-])(?P<offset_hour>00?)(?::?(?P<offset_minute>00)(?:(?<=:00):(?P<offset_second>00))?)?"
    rf"|\s*(?P<abbreviation>{'|'.join((*_UTC, *_ABBREVIATIONS))})|\s+(?P<zone>[a-z]+/[a-z_/-]+))?"
)
_ERA = r"(?:\s+(?P<era>ad|bc))?"
_DATES = (
    r"(?P<a>0+)(?P<mark>[-/.])(?P<b>0+)(?P=mark)(?P<c>0+)",
    r"(?P<a>0000|00)(?P<b>00)(?P<c>00)(?P<packed>)",
    rf"(?P<a>0{{1,5}})(?P<mark>[-/]|)(?P<name>{_NAME})(?P=mark)(?P<c>0{{1,5}})",
    rf"(?P<a>0{{1,5}})\s+(?P<name>{_NAME})[\s,]+(?P<c>0{{1,5}})",
    rf"(?P<name>{_NAME})(?P<mark>[-/])(?P<a>00?)(?P=mark)(?P<c>0{{1,5}})",
    rf"(?P<name>{_NAME})\s+(?P<a>00?)[\s,]+(?P<c>0{{1,5}})",
)
_BEFORE_CLOCK = r"(?:t|[\s,]+)"
_FORMATS = (
    *(rf"{date}(?:{_BEFORE_CLOCK}{_CLOCK}{_ZONE})?{_ERA}" for date in _DATES[:2]),
    *(rf"{_WEEKDAY}{date}(?:[\s,]+{_CLOCK}{_ZONE})?{_ERA}" for date in _DATES[2:]),
    *(rf"{date}{_BEFORE_CLOCK}{_PACKED_CLOCK}{_ZONE}{_ERA}" for date in _DATES[:2]),
    rf"{_WEEKDAY}(?P<name>{_NAME})\s+(?P<a>00?)\s+{_CLOCK}{_ZONE}\s+(?P<c>0000){_ERA}",
    rf"{_WEEKDAY}(?P<name>{_NAME})\s+(?P<a>00?)\s+{_CLOCK}\s+(?P<c>0000){_ZONE}{_ERA}",
)
_CLOCK_FORMATS = (rf"t?{_CLOCK}{_ZONE}", rf"t?{_PACKED_CLOCK}{_ZONE}")
_CLOCK_FIELDS = ("hour", "minute", "second", "fraction", "offset_hour", "offset_minute", "offset_second")
_MOST_DIGITS = {"year": 7, "month": 2, "day": 2}


@dataclass(frozen=True)
class DateLayout:
    """What all texts of one template have in common."""

    refusal: str = ""
    ranges: dict[str, range] = field(default_factory=dict)
    """Where the digits of each number are."""
    dated: bool = False
    month: int = 0
    """The month, if it is given by name."""
    short_year: bool = False
    before_christ: bool = False
    half: int = 0
    """1 for AM and 2 for PM."""
    zoned: bool = False
    sign: int = 0
    offset: int = 0
    """The seconds east that an abbreviation stands for."""
    zone: str = ""
    infinite: int = 0


@dataclass(frozen=True)
class Grammar:
    """Finds the layout of a template, under one column's settings."""

    clocks: bool
    """Whether the column needs a time of day rather than a date."""
    date_style: str | None
    zone: str

    def layout(self, template: bytes) -> DateLayout:
        text = template.lstrip()
        if len(text.rstrip()) > LONGEST:
            return DateLayout(f"longer than any date or time ({LONGEST} bytes)")
        return _layout(self, text.rstrip().lower().decode("latin-1"), len(template) - len(text))


# Names of months and weekdays, AM and PM and unpadded numbers multiply to about this many templates.
@lru_cache(maxsize=4096)
def _layout(grammar: Grammar, template: str, indent: int) -> DateLayout:
    if template in ("infinity", "+infinity", "-infinity"):
        return DateLayout(infinite=-1 if template[0] == "-" else 1)
    if re.search(r"\b(?:now|today|tomorrow|yesterday)\b", template):
        return DateLayout("a relative date or time, which would depend on when the load runs")
    formats = _CLOCK_FORMATS + _FORMATS if grammar.clocks else _FORMATS
    match = next(filter(None, (re.fullmatch(form, template, re.ASCII) for form in formats)), None)
    found = {name: text for name, text in match.groupdict().items() if text is not None} if match else {}
    if not match or (grammar.clocks and "hour" not in found):
        return DateLayout("not a time of day" if grammar.clocks else "not a date in a known format")
    ranges = {name: range(match.start(name) + indent, match.end(name) + indent) for name in found}
    layout = DateLayout(
        ranges={name: ranges[name] for name in _CLOCK_FIELDS if name in ranges},
        half={"am": 1, "pm": 2}.get(found.get("half", ""), 0),
    )
    if "a" in found:
        layout = _with_date(layout, found, ranges, grammar.date_style)
    return layout if layout.refusal else _with_zone(layout, found, grammar.zone)


def _with_date(
    layout: DateLayout, found: dict[str, str], ranges: dict[str, range], style: str | None
) -> DateLayout:
    if len(found["a"]) > 2:
        style = "YMD"
    elif "name" in found and len(found["c"]) > 2:
        style = "DMY"
    elif "packed" in found and style != "YMD":
        return DateLayout("six digits are a date only as YYMMDD, with --date-style YMD")
    if not style:
        return DateLayout(AMBIGUOUS_DATE)
    order = [{"Y": "year", "M": "month", "D": "day"}[letter] for letter in style]
    if "name" in found:
        order.remove("month")
    date = dict(zip(order, (ranges[name] for name in "abc" if name in ranges), strict=True))
    if any(len(digits) > _MOST_DIGITS[name] for name, digits in date.items()):
        return DateLayout(f"not a date in the order {style} (see --date-style)")
    before_christ = found.get("era") == "bc"
    return replace(
        layout,
        ranges=layout.ranges | date,
        dated=True,
        month=_MONTH_NUMBERS.get(found.get("name", ""), 0),
        short_year=len(date["year"]) <= 2 and not before_christ,
        before_christ=before_christ,
    )


def _with_zone(layout: DateLayout, found: dict[str, str], load_zone: str) -> DateLayout:
    if "sign" in found:
        return replace(layout, zoned=True, sign=-1 if found["sign"] == "-" else 1)
    if word := found.get("abbreviation"):
        offset = _ABBREVIATIONS.get(word, 0) * 3600
        # CST is Chicago's to PostgreSQL 15, but Shanghai's to version 18 when that is its zone.
        if word not in _UTC and find_zone(load_zone).abbreviations.get(word, offset) != offset:
            return DateLayout(f"{word.upper()} has another meaning in {load_zone}; write an offset instead")
        return replace(layout, zoned=True, offset=offset)
    if name := found.get("zone"):
        if not named_zone(name):
            return DateLayout("names an unknown time zone")
        if not layout.dated:
            return DateLayout("names a time zone, whose offset depends on a date, but has no date")
        return replace(layout, zoned=True, zone=name)
    return layout
