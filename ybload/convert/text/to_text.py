"""Any Arrow value as its shortest exact text, in a form that PostgreSQL's text input reads."""

import pyarrow as pa

from ybload.arrow.layouts import runs_as_dictionary
from ybload.convert.text.from_bytes import cast_text, join, spell_hex, spell_uuid
from ybload.convert.text.from_numbers import spell_decimals, spell_floats
from ybload.convert.text.from_times import spell_clocks, spell_dates, spell_intervals, spell_timestamps

types = pa.types


def to_text(array: pa.Array) -> pa.Array:
    """A binary array of each value's text, with NULLs kept.

    Strings stay byte for byte, even inside nested values, which are written as JSON.
    """
    kind = array.type
    if not len(array) or types.is_null(kind):
        return pa.nulls(len(array), pa.binary())
    if types.is_run_end_encoded(kind):
        return to_text(runs_as_dictionary(array))
    if types.is_dictionary(kind):
        return to_text(array.dictionary).take(array.indices)
    if isinstance(kind, pa.UuidType):
        return spell_uuid(array.storage)
    if isinstance(kind, pa.Bool8Type):
        return to_text(array.storage.cast(pa.bool_()))
    if isinstance(kind, pa.BaseExtensionType):
        return to_text(array.storage)
    if types.is_nested(kind):
        from ybload.convert.json.nested import spell_nested

        return spell_nested(array)
    if types.is_integer(kind) or types.is_boolean(kind):
        return cast_text(array)
    if types.is_floating(kind):
        return spell_floats(array)
    if types.is_decimal(kind):
        return spell_decimals(array)
    if types.is_date(kind):
        return spell_dates(array)
    if types.is_timestamp(kind):
        return spell_timestamps(array)
    if types.is_time(kind) or types.is_duration(kind):
        return spell_clocks(array)
    if types.is_interval(kind):
        return spell_intervals(array)
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return array.cast(pa.binary())
    return join(b"\\x", spell_hex(array.cast(pa.binary())))
