"""Which conversion takes a field's type to a column's."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ybload.arrow.buffers import lengths_of, valid_of
from ybload.arrow.layouts import as_bytes, is_bytes, is_number, plain, plain_type, runs_as_dictionary
from ybload.convert import digits, numbers
from ybload.convert.booleans import to_boolean
from ybload.convert.column_type import ColumnType, Rules
from ybload.convert.combine import looked_up, with_faults
from ybload.convert.numeric import to_numeric
from ybload.convert.result import Conversion, Convert, Converted, Unconvertible, faults_where
from ybload.convert.text.columns import to_enum, to_text_column
from ybload.convert.to_text import to_text

MAX_VALUE_BYTES = 512 * 2**20
"""Half of what PostgreSQL allows, so that the value's row, and its hexadecimal text, still fit."""

TEXTUAL = ("text", "varchar", "bpchar", "name")
JSON = ("json", "jsonb")
TEMPORAL = ("date", "time", "timetz", "timestamp", "timestamptz", "interval")
NUMERIC = (*numbers.INTEGERS, *numbers.FLOATS, "numeric")

_types = pa.types


def choose(field_type: pa.DataType, column: ColumnType, rules: Rules) -> Conversion:
    """The conversion for arrays of `field_type`, or of any other layout of the same values."""
    kind = plain_type(field_type)
    if _types.is_null(kind):
        return Conversion(lambda array: _nulls(len(array)), to_text, fixed_width=True)
    chosen = _for_plain(kind, column, rules)
    conversion = replace(
        chosen,
        convert=partial(_any_layout, convert=chosen.convert),
        to_text=lambda array: chosen.to_text(plain(array)),
    )
    if isinstance(field_type, pa.OpaqueType):
        from ybload.convert.temporal.periods import for_periods

        return for_periods(field_type, column, conversion)
    return conversion


def _nulls(count: int) -> Converted:
    return Converted(np.zeros(count, np.uint8), np.zeros(count, np.bool_))


def _any_layout(array: pa.Array, convert: Convert) -> Converted:
    if _types.is_run_end_encoded(array.type):
        array = runs_as_dictionary(array)
    if array.null_count == len(array):
        return _nulls(len(array))
    if _types.is_dictionary(array.type) and len(array.dictionary) <= len(array):
        return looked_up(array, _any_layout(array.dictionary, convert))
    reason = f"larger than {MAX_VALUE_BYTES // 2**20} MB, which is the limit for one value"
    faults = []
    if array.get_total_buffer_size() > MAX_VALUE_BYTES and is_bytes(plain_type(array.type)):
        array = array.cast(pa.large_binary() if plain_type(array.type) == pa.binary() else pa.large_string())
        huge = lengths_of(array) > MAX_VALUE_BYTES
        if faults := faults_where(huge, reason, valid_of(array)):
            array = pc.if_else(pa.array(huge), pa.scalar("", array.type), array)
    converted = convert(plain(array))
    values = converted.values
    if (
        isinstance(values, pa.BinaryArray | pa.LargeBinaryArray)
        and values.get_total_buffer_size() > MAX_VALUE_BYTES
    ):
        faults += faults_where(lengths_of(values) > MAX_VALUE_BYTES, reason, converted.valid)
    return with_faults(converted, faults)


def _for_plain(kind: pa.DataType, column: ColumnType, rules: Rules) -> Conversion:
    if _types.is_nested(kind):
        return _for_nested(kind, column, rules)
    if column.kind in JSON:
        from ybload.convert.json.columns import choose_json

        return choose_json(kind, column, rules)
    if isinstance(kind, pa.JsonType):
        inner = _for_plain(pa.string(), column, rules)
        return replace(inner, convert=lambda array: inner.convert(array.storage), to_text=to_text)
    if column.kind in TEMPORAL:
        from ybload.convert.temporal.columns import choose_temporal

        return choose_temporal(kind, column, rules)
    source_text = as_bytes if is_bytes(kind) else to_text
    if column.kind in NUMERIC and (is_bytes(kind) or is_number(kind)):
        return _for_number(kind, column, rules, source_text)
    if column.kind == "bool" and (is_bytes(kind) or is_number(kind) or _types.is_boolean(kind)):
        return Conversion(to_boolean, source_text, fixed_width=True)
    if column.kind in ("uuid", "bytea") and (is_bytes(kind) or isinstance(kind, pa.UuidType)):
        return _for_octets(kind, column, rules)
    if column.kind == "macaddr" and is_bytes(kind):
        from ybload.convert.binary import to_macaddr

        return Conversion(to_macaddr, source_text, fixed_width=True)
    if column.kind in ("inet", "cidr") and is_bytes(kind):
        from ybload.convert.network import to_network

        return Conversion(partial(to_network, column=column), source_text)
    if column.kind in ("array", "vector") and is_bytes(kind):
        from ybload.convert.arrays import choose_array

        return choose_array(kind, column, rules, choose)
    if column.kind in (*NUMERIC, "bool", "uuid", "bytea", "macaddr", "inet", "cidr", "array", "vector"):
        raise Unconvertible(f"no value of type {kind} makes sense as {column.sql}")
    store = to_enum if column.kind == "enum" else to_text_column
    return Conversion(
        lambda array: store(source_text(array), column, rules.values),
        source_text,
        parsed_by_server=column.kind not in (*TEXTUAL, "enum"),
    )


def _for_nested(kind: pa.DataType, column: ColumnType, rules: Rules) -> Conversion:
    from ybload.convert.json import columns as json

    if json.depth(kind) > json.MAX_DEPTH:
        raise Unconvertible(f"it is nested more than {json.MAX_DEPTH} levels deep, which is the limit")
    if column.kind in JSON:
        return json.choose_json(kind, column, rules)
    if column.kind in ("array", "vector") and _types.is_list(kind):
        from ybload.convert.arrays import choose_array

        return choose_array(kind, column, rules, choose)
    if column.kind not in TEXTUAL:
        raise Unconvertible(f"a nested value makes no sense as {column.sql}")
    if not rules.nested_as_text:
        raise Unconvertible(f"a nested value goes into {column.sql} only with --serialize-nested-as-json")

    def convert(array: pa.Array) -> Converted:
        text, faults = json.json_text(array, rules)
        return with_faults(to_text_column(text, column, rules.values), faults)

    return Conversion(convert, to_text)


def _for_number(
    kind: pa.DataType, column: ColumnType, rules: Rules, source_text: Callable[[pa.Array], pa.Array]
) -> Conversion:
    if column.kind in numbers.INTEGERS:
        convert = partial(numbers.to_integer, column=column)
        source_text = numbers.whole_float_text if _types.is_floating(kind) else source_text
    else:
        convert = partial(to_numeric if column.kind == "numeric" else numbers.to_float, column=column)
    comma = rules.values.decimal_comma

    def convert_marks(array: pa.Array) -> Converted:
        text, faults = digits.without_thousands(array, "," if comma else ".")
        return with_faults(convert(text), faults)

    def text_with_commas(array: pa.Array) -> pa.Array:
        """The `.bad` file is read with the same option, to which 1.234 is a thousand and more."""
        return pc.replace_substring(source_text(array), pattern=".", replacement=",")

    if is_bytes(kind) and (comma or rules.values.decimal_point):
        return Conversion(convert_marks, source_text, fixed_width=True)
    return Conversion(convert, text_with_commas if comma else source_text, fixed_width=True)


def _for_octets(kind: pa.DataType, column: ColumnType, rules: Rules) -> Conversion:
    from ybload.convert import binary as octets

    if column.kind == "uuid":
        source_text = octets.binary_uuid_text if kind == pa.binary() else to_text
        return Conversion(octets.to_uuid, source_text, fixed_width=True)
    source_text = (lambda array: to_text(array.storage)) if isinstance(kind, pa.UuidType) else to_text
    return Conversion(partial(octets.to_bytea, values=rules.values), source_text)
