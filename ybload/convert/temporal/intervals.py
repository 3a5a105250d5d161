"""Durations, intervals and their text to interval columns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ybload.arrow.buffers import arrow_of, bitmap, numbers_of, valid_of
from ybload.arrow.layouts import as_bytes
from ybload.convert.column_type import ColumnType, Rules
from ybload.convert.result import Conversion, Converted, Unconvertible, faults_where
from ybload.convert.temporal.ticks import microseconds
from ybload.convert.text.columns import clean_text
from ybload.convert.to_text import to_text

_INTERVAL = np.dtype([("clock", np.int64), ("days", np.int32), ("months", np.int32)])
_ARROW_INTERVAL = np.dtype([("months", np.int32), ("days", np.int32), ("nanoseconds", np.int64)])
_FIELD_BITS = {"second": 1 << 12, "minute": 1 << 11, "hour": 1 << 10, "day": 1 << 3, "month": 2, "year": 4}
"""The bit of each interval field in the upper half of a typmod, finest first."""


def choose_interval(field_type: pa.DataType) -> Conversion:
    timed = pa.types.is_duration(field_type) or pa.types.is_time(field_type)
    if not timed and field_type != pa.month_day_nano_interval():
        raise Unconvertible(f"{field_type} is not a length of time (--set can compute one from it)")
    return Conversion(_to_interval, _text_without_nanoseconds, fixed_width=True)


def choose_interval_text(column: ColumnType, rules: Rules) -> Conversion:
    """Leave interval text to the server: its grammar is large, and depends on IntervalStyle."""

    def convert(array: pa.Array) -> Converted:
        text, faults = clean_text(array, rules.values)
        return Converted(_with_units(text, column.typmod).view(pa.binary()), valid_of(text), faults)

    return Conversion(convert, as_bytes, parsed_by_server=True)


def _with_units(text: pa.Array, typmod: int) -> pa.Array:
    """Add the unit that the column implies: to text input `5` is five days in an `interval day` column.

    A cast from text does not see the fields, and would store five seconds cut down to no days.
    """
    fields = [name for name, bit in _FIELD_BITS.items() if typmod >> 16 & bit]
    if fields == ["second", "minute"]:
        pattern, replacement = r"(^|[^\d:T])(\d+:\d+)($|[^\d:.])", r"\10:\2\3"
    elif fields[0] != "second":
        pattern, replacement = r"((?:^|[\s@a-z])[+-]?[\d.]+)\s*$", rf"\1 {fields[0]}"
    else:
        return text
    return pc.replace_substring_regex(text, pattern=pattern, replacement=replacement)


def _to_interval(array: pa.Array) -> Converted:
    values, valid = np.zeros(len(array), _INTERVAL), valid_of(array)
    if array.type == pa.month_day_nano_interval():
        fields = numbers_of(array, _ARROW_INTERVAL)
        values["months"], values["days"] = fields["months"], fields["days"]
        values["clock"] = fields["nanoseconds"] // 1000
        return Converted(values, valid)
    values["clock"], outside = microseconds(array, -(2**63) + 1, 2**63 - 1)
    return Converted(values, valid, faults_where(outside, "out of range for interval", valid))


def _text_without_nanoseconds(array: pa.Array) -> pa.Array:
    """Text for the `.bad` file, floored because the server would round nanoseconds."""
    if array.type == pa.month_day_nano_interval():
        fields = numbers_of(array, _ARROW_INTERVAL).copy()
        # The floor of the very least values does not fit in nanoseconds; they keep theirs.
        floored = fields["nanoseconds"] // 1000 * 1000
        fields["nanoseconds"] = np.minimum(floored, fields["nanoseconds"])
        buffers = [bitmap(valid_of(array)), pa.py_buffer(fields)]
        array = pa.Array.from_buffers(array.type, len(array), buffers)
    elif array.type.unit == "ns":
        array = arrow_of(numbers_of(array, np.int64) // 1000, valid_of(array)).view(pa.duration("us"))
    return to_text(array)
