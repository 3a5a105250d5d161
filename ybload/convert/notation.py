"""What a field's own text proves about its date order, or its decimal and thousands marks.

A *clue* is a kind of value that reveals the notation. The result follows from a field's set of clues, and
does not depend on the order of its rows or on how they are batched.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ybload.arrow.buffers import split, take
from ybload.convert.digits import grouped
from ybload.convert.text.columns import matches
from ybload.options.load import ValueOptions


class Notation(NamedTuple):
    description: str
    options: Mapping[str, Any]
    """The value options that say the same of every field."""


NOTATIONS = {
    "DMY": Notation("dates as day, month, year", {"date_style": "DMY"}),
    "MDY": Notation("dates as month, day, year", {"date_style": "MDY"}),
    "1.234,56": Notation("numbers with a decimal comma", {"decimal_comma": True, "decimal_point": False}),
    "1,234.56": Notation(
        "numbers with commas between thousands", {"decimal_comma": False, "decimal_point": True}
    ),
}
"""The notations, by the names that `.bad` files record."""


def with_notation(values: ValueOptions, notation: str | None) -> ValueOptions:
    return replace(values, **NOTATIONS[notation].options) if notation else values


def _date(first: str, second: str, third: str) -> str:
    forms = "|".join(f"(?:{first})[{mark}](?:{second})[{mark}](?:{third})" for mark in "-/.")
    return rf"^[\s\v]*(?:{forms})(?:$|[\s\vTt,])"


def _number(*forms: str) -> str:
    return rf"^[\s\v]*[+-]?(?:{'|'.join(forms)})[\s\v]*$"


def _amount(*forms: str) -> str:
    return rf"^[^\w,.]*(?:[A-Z]{{1,3}}[ $]*)?[+-]?(?:{'|'.join(forms)})[^\w,.]*(?:[A-Za-z]{{1,3}}\.?\s*)?$"


def _sure_groups(thousands: str, decimal: str) -> str:
    return rf"{grouped(thousands)}(?:[{thousands}]\d{{3}}|[{decimal}]\d*)"


def _sure_fraction(mark: str) -> str:
    return rf"\d*[{mark}](?:\d\d?|\d{{4,}}|\d*[eE][+-]?\d+)|(?:0\d*|\d{{4,}})?[{mark}]\d{{3}}"


_MONTH, _NO_MONTH, _NO_DAY = "0?[1-9]|1[0-2]", r"1[3-9]|2\d|3[01]", r"3[2-9]|[4-9]\d"
_DAY, _YEAR = f"{_MONTH}|{_NO_MONTH}", r"\d\d|\d{4}"


class Clue(Enum):
    """A kind of value that reveals a notation. Each member's value is its pattern."""

    DAY_BEFORE_MONTH = _date(_NO_MONTH, _MONTH, _YEAR)
    """14/03/2024, or 14/03/24, which may yet start with its year."""
    MONTH_FIRST = _date(_MONTH, _NO_MONTH, _YEAR)
    YEAR_FIRST = _date(_NO_DAY, _MONTH, _DAY)
    YEAR_LAST = _date(_DAY, _MONTH, rf"{_NO_DAY}|\d{{4}}")
    DECIMAL_POINT = _number(rf"\$?(?:{_sure_fraction('.')}|{_sure_groups(',', '.')})", r"\d+\.")
    """1.5, $1.50, 0.125, 1,234.50 or 1,234,567."""
    DECIMAL_COMMA = _number(_sure_fraction(","), _sure_groups(".", ","))
    THOUSANDS_POINT = _number(_sure_groups(".", ","))
    """1.234,50 or 1.234.567."""
    THOUSANDS_COMMA = _number(_sure_groups(",", "."))
    """1,234.50 or 1,234,567."""
    OPEN_POINT = _number(r"[1-9]\d{0,2}\.\d{3}")
    """1.234, the only kind of value that loads as it is and yet may mean another number."""
    GROUPING_COMMA = _number(rf"{grouped(',')}(?:\.\d*)?")
    """1,234 or 1,234.50, which load once the decimal mark is known to be the point."""
    COMMA_AMOUNT = _amount(_sure_fraction(","), r"[1-9]\d{0,2}(?:(?:[. ]|[\x80-\xff]{2,3})\d{3})+,\d+")
    """2,50, 1.234,50 or 1 234,50, with any currency or unit."""
    NOT_COMMA_AMOUNT = _amount(r"\d+(?:,\d+){2,}", _sure_fraction("."), rf"{grouped(',')}\.\d+")
    """A list such as 1,2,3, or an amount with a decimal point."""


DATE_CLUES = (Clue.DAY_BEFORE_MONTH, Clue.MONTH_FIRST, Clue.YEAR_FIRST, Clue.YEAR_LAST)
_SURE_GROUPS = {Clue.THOUSANDS_POINT, Clue.THOUSANDS_COMMA}
TEXT_CLUES = (Clue.COMMA_AMOUNT, Clue.NOT_COMMA_AMOUNT)
"""For values that are not converted as numbers, or cannot be."""
NUMBER_CLUES = tuple(clue for clue in Clue if clue not in DATE_CLUES + TEXT_CLUES)


class Evidence:
    """The clues found in one field so far, each with its first value."""

    def __init__(self) -> None:
        self.found: dict[Clue, str] = {}

    def add(self, text: pa.Array, clues: Iterable[Clue]) -> None:
        """Look for these clues in a plain binary array."""
        for clue in clues:
            if clue not in self.found:
                suspects = _suspects(text, clue)
                if len(suspects) and (hits := matches(suspects, clue.value)).any():
                    value = suspects[int(hits.argmax())].as_py()
                    self.found[clue] = repr(value.strip()[:40].decode(errors="replace"))

    @property
    def proof(self) -> tuple[str, str] | None:
        """The notation that the field must have, and a value that shows it."""
        found = self.found
        if self.conflict:
            return None
        if Clue.DAY_BEFORE_MONTH in found and Clue.YEAR_LAST in found:
            return "DMY", found[Clue.DAY_BEFORE_MONTH]
        if Clue.MONTH_FIRST in found:
            return "MDY", found[Clue.MONTH_FIRST]
        if Clue.DECIMAL_COMMA in found and not self.ambiguous:
            return "1.234,56", found.get(Clue.THOUSANDS_POINT, found[Clue.DECIMAL_COMMA])
        if Clue.DECIMAL_POINT in found and Clue.GROUPING_COMMA in found:
            return "1,234.56", found[Clue.DECIMAL_POINT]
        return None

    @property
    def conflict(self) -> list[str]:
        """Values that no one notation reads."""
        orders = [Clue.DAY_BEFORE_MONTH, Clue.MONTH_FIRST, Clue.YEAR_FIRST]
        if Clue.MONTH_FIRST not in self.found:
            orders = [Clue.YEAR_LAST, Clue.YEAR_FIRST]
        for rivals in (orders, [Clue.DECIMAL_POINT, Clue.DECIMAL_COMMA]):
            if len(values := [self.found[clue] for clue in rivals if clue in self.found]) > 1:
                return values
        return []

    @property
    def ambiguous(self) -> bool:
        """Whether the field has a value such as 1.234 that can be taken neither as it is nor as thousands.

        One stray 2,5 must not make every 1.234 a thousand times greater, so that takes a 1.234,50.
        """
        found = self.found
        contested = Clue.OPEN_POINT in found and Clue.DECIMAL_COMMA in found
        return contested and (Clue.THOUSANDS_POINT in found) == (Clue.DECIMAL_POINT in found)

    def open_comma(self, *, semicolons: bool, integers: bool) -> tuple[str, str] | None:
        """A value such as 1,234 and the one that would settle it, if that one could be a mere typo.

        It is trusted where the file's delimiter agrees: spreadsheets save semicolons where the comma is the
        decimal mark. In a column of integers, 1,000 is never taken for 1.
        """
        found, proof = self.found, self.proof
        if not proof or Clue.GROUPING_COMMA not in found or found.keys() & _SURE_GROUPS:
            return None
        agrees = not semicolons if Clue.DECIMAL_POINT in found else semicolons and not integers
        return None if agrees else (found[Clue.GROUPING_COMMA], proof[1])


def _suspects(text: pa.Array, clue: Clue) -> pa.Array:
    """The rows worth a regular expression, which costs several times what converting a number does."""
    offsets, data = split(text)
    if not len(data):
        return text[:0]
    if clue in DATE_CLUES:
        return text
    if clue is Clue.OPEN_POINT:
        # It has a point fourth from its end, or ends in a blank. Most fields lack one of the two altogether.
        signs = (data == ord("."), 4), (data <= ord(" "), 1)
        found = [marked.take(offsets[1:] - back, mode="clip") for marked, back in signs if marked.any()]
        rows = np.flatnonzero(np.logical_or.reduce(found))
        return take(text, rows) if len(rows) else text[:0]
    marks = b"," if clue in (Clue.GROUPING_COMMA, Clue.COMMA_AMOUNT) else b".,"
    return text if any((data == mark).any() for mark in marks) else text[:0]
