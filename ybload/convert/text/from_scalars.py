"""The text of any value that is not nested."""

import pyarrow as pa
from pyarrow import types

from ybload.arrow.layouts import as_bytes
from ybload.convert.text.from_bytes import cast_text, concat, hex_text, uuid_text
from ybload.convert.text.from_numbers import decimal_text, float_text
from ybload.convert.text.from_times import clock_text, date_text, interval_text, timestamp_text


def scalar_text(array: pa.Array) -> pa.Array:
    """A binary array with the text of each value of a plain array."""
    kind = array.type
    if not len(array) or types.is_null(kind):
        return pa.nulls(len(array), pa.binary())
    if isinstance(kind, pa.UuidType):
        return uuid_text(array.storage)
    if isinstance(kind, pa.JsonType):
        return scalar_text(array.storage)
    if types.is_integer(kind) or types.is_boolean(kind):
        return cast_text(array)
    if types.is_floating(kind):
        return float_text(array)
    if types.is_decimal(kind):
        return decimal_text(array)
    if types.is_date(kind):
        return date_text(array)
    if types.is_timestamp(kind):
        return timestamp_text(array)
    if types.is_time(kind) or types.is_duration(kind):
        return clock_text(array)
    if types.is_interval(kind):
        return interval_text(array)
    return as_bytes(array) if kind == pa.string() else concat(b"\\x", hex_text(array))
