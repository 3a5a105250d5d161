"""Periods longer than a day, which load as their names, or as their first days where a column takes dates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ybload.arrow.layouts import plain
from ybload.convert.column_type import ColumnType
from ybload.convert.result import Conversion
from ybload.convert.text.from_bytes import texts_of

_VENDOR = "ybload.period"
_JSON = ("json", "jsonb")


@dataclass(frozen=True)
class Period:
    """A frequency, whose periods are numbered and named as pandas does."""

    unit: str
    """Y, Q, M or W."""
    end: int
    """The month in which a year ends, from 1; or the day on which a week ends, with Sunday as 0."""

    @property
    def type(self) -> pa.DataType:
        """Strings that hold the periods' names."""
        return pa.opaque(pa.string(), f"{self.unit}-{self.end}", _VENDOR)

    def name(self, ordinal: int) -> str:
        if self.unit == "W":
            last = np.datetime64(7 * ordinal - 4 + self.end, "D")
            return f"{last - 6}/{last}"
        years, index = divmod(ordinal, {"Y": 1, "Q": 4, "M": 12}[self.unit])
        return f"{1970 + years:04}" + {"Y": "", "Q": f"Q{index + 1}", "M": f"-{index + 1:02}"}[self.unit]

    def first_day(self, name: str) -> str:
        if self.unit == "W":
            return name.partition("/")[0]
        if self.unit == "M":
            return f"{name}-01"
        # A financial year has the number of the calendar year in which it ends.
        year, _, quarter = name.partition("Q")
        years, month = divmod(12 * (int(year) - 1) + self.end + 3 * (int(quarter or 1) - 1), 12)
        return f"{years:04}-{month + 1:02}-01"


def by_distinct_value(array: pa.Array, to_text: Callable[[Any], str]) -> pa.Array:
    """Each value's text. Rows share few periods, so Python runs once for each period."""
    encoded = array.dictionary_encode()
    distinct = texts_of(*(to_text(value).encode() for value in encoded.dictionary.to_pylist()))
    return distinct.view(pa.string()).take(encoded.indices)


def for_periods(field_type: pa.DataType, column: ColumnType, from_text: Conversion) -> Conversion:
    """The conversion of an opaque field, which may hold periods, given that of its strings."""
    if field_type.vendor_name != _VENDOR or column.kind not in ("date", "timestamp", "timestamptz", *_JSON):
        return from_text
    unit, end = field_type.type_name.split("-")
    # A JSON column takes a string as JSON already.
    to_text = '"{}"'.format if column.kind in _JSON else Period(unit, int(end)).first_day

    def texts(array: pa.Array) -> pa.Array:
        return by_distinct_value(plain(array), to_text)

    return from_text._replace(
        convert=lambda array: from_text.convert(texts(array)),
        to_text=lambda array: from_text.to_text(texts(array)),
    )
