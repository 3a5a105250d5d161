"""Numbers in text, taken apart a column at a time.

`parse` reads any row that PostgreSQL would. It takes twenty times as long as `PlainNumbers`, so it is given
only the rows that are not plain.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ybload.arrow import buffers
from ybload.convert.column_type import ColumnType
from ybload.convert.combine import marked, redone
from ybload.convert.result import Converted, Fault, Mask, faults_where
from ybload.convert.text.columns import matches, trimmed
from ybload.convert.text.from_bytes import strings_of
from ybload.convert.to_text import bytes_or_text

Parser = Callable[[pa.Array, ColumnType], Converted]

FINITE = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_NUMBER = rf"^[\s\v]*(?:{FINITE}|[+-]?(?i:nan|inf|infinity))[\s\v]*$"


def cast_rows(text: pa.Array, rows: Mask, dtype: Any) -> NDArray[Any]:
    """The marked rows as numbers, parsed by Arrow. The other rows hold anything."""
    return buffers.numbers_of(buffers.only(text, rows).cast(pa.from_numpy_dtype(dtype)), dtype)


class Parsed(NamedTuple):
    """Each finite row is `digits` times ten to the `exponent`. Any other row is as if zero."""

    finite: Mask
    negative: Mask
    digits: pa.Array
    """The digits without leading zeros, so empty for zero."""
    exponent: NDArray[np.int64]


def parse(text: pa.Array) -> Parsed:
    text = trimmed(text)
    finite = matches(text, f"^{FINITE}$")
    if not finite.all():
        text = buffers.replace_rows(
            text, np.flatnonzero(~finite), pa.repeat(strings_of(["0"])[0], np.count_nonzero(~finite))
        )
    negative = buffers.mask_of(pc.starts_with(text, pattern="-"))
    offsets, data = buffers.split(text)
    starts, ends = offsets[:-1], offsets[1:].copy()
    exponent = np.zeros(len(text), np.int64)
    if len(marks := np.flatnonzero(data > ord("9"))):
        rows = np.searchsorted(offsets, marks, "right") - 1
        # As floats, which take a plus sign and any number of digits.
        powers = buffers.cut(data, marks + 1, ends[rows]).cast(pa.float64())
        exponent[rows] = buffers.numbers_of(powers).clip(-(2**40), 2**40)
        ends[rows] = marks
        text = buffers.cut(data, starts, ends).view(pa.string())
    points = buffers.numbers_of(pc.find_substring(text, pattern="."), np.int32)
    exponent -= (ends - starts - 1 - points) * (points >= 0)
    digits = pc.ascii_ltrim(pc.replace_substring(text, pattern=".", replacement=""), characters="+-0")
    return Parsed(finite, negative, digits, exponent)


def reparsed(quick: Converted, missed: Mask, array: pa.Array, slow: Parser, column: ColumnType) -> Converted:
    """Convert the rows that the fast path `missed` from their text."""

    def unless_junk(rest: pa.Array) -> Converted:
        text = bytes_or_text(rest)
        # `slow` has a millisecond of fixed cost, which a few rows with no number at all need not pay.
        if len(text) >= 1000 or matches(text, _NUMBER).any():
            return slow(text, column)
        faults = not_numbers(text, np.ones(len(text), np.bool_), column.sql)
        return Converted(np.zeros(len(text)), None, faults)

    return redone(quick, missed, array, unless_junk)


def grouped(mark: str) -> str:
    """The pattern of a whole number with this mark between its thousands."""
    return rf"[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+"


MARK_HINTS = {
    " (give --decimal-comma if its comma is the decimal mark, or else --decimal-point)": (
        r"[1-9]\d{0,2},\d{3}"
    ),
    " (if its commas separate thousands, give --decimal-point)": rf"{grouped(',')}(?:\.\d*)?",
    " (if its comma is the decimal mark, give --decimal-comma)": rf"(?:\d*|{grouped('.')}),\d+",
    " (if its points separate thousands, give --decimal-comma)": rf"{grouped('.')}\.\d{{3}}",
}
"""Hints about decimal marks, with the pattern of the values for each. The first match is given."""


def not_numbers(text: pa.Array, bad: Mask, sql: str) -> list[Fault]:
    faults = []
    for hint, pattern in MARK_HINTS.items():
        if bad.any():
            hinted = bad & matches(text, rf"^\s*[+-]?{pattern}\s*$")
            faults += faults_where(hinted, f"not a valid {sql}{hint}")
            bad = bad & ~hinted
    return faults + faults_where(bad, f"not a valid {sql}")


def without_thousands(text: pa.Array, decimal: str) -> tuple[pa.Array, list[Fault]]:
    """Rewrite 1.234,56 or 1,234.56 as 1234.56. A thousands mark in any other place is a fault."""
    thousands, name, other = (".", "point", "comma") if decimal == "," else (",", "comma", "point")
    text = text.view(pa.binary())
    offsets, data = buffers.split(text)
    faults = []
    if len(rows := buffers.rows_holding(offsets, data == ord(thousands))):
        pattern = rf"^[\s\v]*[+-]?{grouped(thousands)}(?:[{decimal}]\d*)?[\s\v]*$"
        bad = marked(rows[~matches(buffers.take(text, rows), pattern)], len(text))
        reason = f"has a {name} that does not separate thousands, as it must beside a decimal {other}"
        faults = faults_where(bad, reason, buffers.valid_of(text))
        offsets, data = buffers.split(pc.replace_substring(text, pattern=thousands, replacement=""))
    pointed = data + (data == ord(",")) * np.uint8(ord(".") - ord(","))
    return buffers.binary(offsets, pointed, buffers.valid_of(text)), faults
