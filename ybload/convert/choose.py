"""Choose the conversion from a field's type to a column's.

To add a column type, write a function from an Arrow array to `Converted` (booleans.py is a short example),
give it a case in `_for_scalar`, and list it in scripts/type_table.py. The server parses other types from
text. The less common conversions are imported on first use, to save start-up time.
"""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from ybload.arrow.buffers import arrow_of, lengths_of, valid_of
from ybload.arrow.layouts import (
    as_bytes,
    is_bytes,
    is_number,
    is_numerals,
    plain,
    plain_type,
    runs_as_dictionary,
)
from ybload.arrow.spatial import spatial_of
from ybload.convert import binary, digits, network, numbers
from ybload.convert.booleans import to_boolean
from ybload.convert.column_type import ColumnType, Rules
from ybload.convert.combine import looked_up, with_faults
from ybload.convert.notation import Clue
from ybload.convert.numeric import to_numeric
from ybload.convert.result import Conversion, Convert, Converted, Unconvertible, faults_where
from ybload.convert.text.columns import matches, to_enum, to_text_column
from ybload.convert.text.from_bytes import texts_of
from ybload.convert.to_text import bytes_or_text, to_text

MAX_VALUE_BYTES = 512 * 2**20
"""Half of what PostgreSQL allows, so that the value's row, and its hexadecimal text, still fit."""

TEXTUAL = ("text", "varchar", "bpchar", "name")
JSON = ("json", "jsonb")
TEMPORAL = ("date", "time", "timetz", "timestamp", "timestamptz", "interval")
NUMERIC = (*numbers.INTEGERS, *numbers.FLOATS, "numeric")


def choose(field_type: pa.DataType, column: ColumnType, rules: Rules) -> Conversion:
    """The conversion for arrays of `field_type`, or of any other layout of the same values."""
    kind = plain_type(field_type)
    if types.is_null(kind):
        return Conversion(lambda array: _nulls(len(array)), to_text, fixed_width=True)
    if column.family in ("geometry", "geography") and (spatial := spatial_of(field_type)):
        from ybload.convert.spatial import choose_spatial

        chosen = choose_spatial(spatial, column)
    else:
        chosen = (_for_nested if types.is_nested(kind) else _for_scalar)(kind, column, rules)
    numerals = takes_numerals(column, rules)

    def convert(array: pa.Array) -> Converted:
        return _any_layout(array.storage if numerals and is_numerals(array.type) else array, chosen.convert)

    conversion = chosen._replace(convert=convert, to_text=lambda array: chosen.to_text(plain(array)))
    if rules.text_for_server:
        from ybload.convert.record_text import with_server_text

        conversion = with_server_text(conversion, column)
    if isinstance(field_type, pa.OpaqueType):
        from ybload.convert.temporal.periods import for_periods

        return for_periods(field_type, column, conversion)
    return conversion


def takes_numerals(column: ColumnType, rules: Rules) -> bool:
    """Whether the conversion reads `numerals` as they are held, and not by way of their text."""
    return column.kind in NUMERIC and not (rules.values.decimal_comma or rules.values.decimal_point)


def _nulls(count: int) -> Converted:
    return Converted(np.zeros(count, np.uint8), np.zeros(count, np.bool_))


def _any_layout(array: pa.Array, convert: Convert) -> Converted:
    """Give `convert` a plain array that is not empty, and refuse values that are too large."""
    if types.is_run_end_encoded(array.type):
        array = runs_as_dictionary(array)
    if array.null_count == len(array):
        return _nulls(len(array))
    if types.is_dictionary(array.type) and len(array.dictionary) <= len(array):
        return looked_up(array, _any_layout(array.dictionary, convert))
    reason = f"larger than {MAX_VALUE_BYTES // 2**20} MB, which is the limit for one value"
    faults = []
    if array.get_total_buffer_size() > MAX_VALUE_BYTES and is_bytes(plain_type(array.type)):
        array = array.cast(pa.large_binary() if plain_type(array.type) == pa.binary() else pa.large_string())
        huge = lengths_of(array) > MAX_VALUE_BYTES
        if faults := faults_where(huge, reason, valid_of(array)):
            array = pc.if_else(arrow_of(huge), texts_of(b"").cast(array.type)[0], array)
    converted = convert(plain(array))
    values = converted.values
    if (
        isinstance(values, pa.BinaryArray | pa.LargeBinaryArray)
        and values.get_total_buffer_size() > MAX_VALUE_BYTES
    ):
        faults += faults_where(lengths_of(values) > MAX_VALUE_BYTES, reason, converted.valid)
    return with_faults(converted, faults)


def _for_scalar(kind: pa.DataType, column: ColumnType, rules: Rules) -> Conversion:
    if isinstance(kind, pa.JsonType):
        inner = _for_scalar(pa.string(), column, rules)
        return inner._replace(convert=lambda array: inner.convert(array.storage), to_text=to_text)
    textual, is_uuid = is_bytes(kind), isinstance(kind, pa.UuidType)

    def require(fits: bool) -> None:
        if not fits:
            raise Unconvertible(f"no value of type {kind} makes sense as {column.sql}")

    match column.kind:
        case name if name in NUMERIC:
            require(textual or is_number(kind))
            return _for_number(kind, column, rules)
        case name if name in TEMPORAL:
            from ybload.convert.temporal.columns import choose_temporal

            return choose_temporal(kind, column, rules)
        case name if name in JSON:
            from ybload.convert.json.columns import choose_json

            return choose_json(kind, column, rules)
        case "money" if textual and not rules.values.like_gpload:
            return _refusing_decimal_commas(_as_text(column, rules))
        case "bool":
            require(textual or is_number(kind) or types.is_boolean(kind))
            return Conversion(to_boolean, bytes_or_text, fixed_width=True)
        case "uuid":
            require(textual or is_uuid)
            source_text = binary.binary_uuid_text if kind == pa.binary() else to_text
            return Conversion(binary.to_uuid, source_text, fixed_width=True)
        case "bytea":
            require(textual or is_uuid)
            source_text = (lambda array: to_text(array.storage)) if is_uuid else to_text
            return Conversion(partial(binary.to_bytea, values=rules.values), source_text)
        case "macaddr":
            require(textual)
            return Conversion(binary.to_macaddr, as_bytes, fixed_width=True)
        case "inet" | "cidr":
            require(textual)
            return Conversion(partial(network.to_network, column=column), as_bytes)
        case "array" | "vector":
            require(textual)
            return _for_array(kind, column, rules)
        case "other" if column.family:
            require(textual)
            return _family_from_text(kind, column, rules)
    return _as_text(column, rules)


def _family_from_text(kind: pa.DataType, column: ColumnType, rules: Rules) -> Conversion:
    match column.family:
        case "halfvec":
            return _for_array(kind, column, rules)
        case "composite":
            from ybload.convert.composites import composite_from_text

            return composite_from_text(column, rules, choose) or _as_text(column, rules)
        case "geography":
            from ybload.convert.spatial import with_range_check

            return with_range_check(_as_text(column, rules))
    return _as_text(column, rules)


def _refusing_decimal_commas(money: Conversion) -> Conversion:
    """The server parses `money` by its own locale, in which 3,50 may be 350."""

    def convert(array: pa.Array) -> Converted:
        commas = matches(bytes_or_text(array), Clue.COMMA_AMOUNT.value)
        reason = "has a decimal comma (give --decimal-comma, which takes no currency signs)"
        return with_faults(money.convert(array), faults_where(commas, reason))

    return money._replace(convert=convert)


def _as_text(column: ColumnType, rules: Rules) -> Conversion:
    store = to_enum if column.kind == "enum" else to_text_column
    return Conversion(
        lambda array: store(bytes_or_text(array), column, rules.values),
        bytes_or_text,
        parsed_by_server=column.kind not in (*TEXTUAL, "enum"),
    )


def _for_array(kind: pa.DataType, column: ColumnType, rules: Rules) -> Conversion:
    from ybload.convert.arrays import choose_array

    return choose_array(kind, column, rules, choose)


def _for_nested(kind: pa.DataType, column: ColumnType, rules: Rules) -> Conversion:
    from ybload.convert.json.columns import MAX_DEPTH, choose_json, depth, json_text

    if depth(kind) > MAX_DEPTH:
        raise Unconvertible(f"it is nested more than {MAX_DEPTH} levels deep, which is the limit")
    if column.kind in JSON:
        return choose_json(kind, column, rules)
    if (column.kind in ("array", "vector") or column.family == "halfvec") and types.is_list(kind):
        return _for_array(kind, column, rules)
    if column.family == "hstore" and types.is_map(kind):
        from ybload.convert.hstore import choose_hstore

        return choose_hstore(kind, rules, choose)
    if column.family == "composite" and types.is_struct(kind):
        from ybload.convert.composites import choose_composite

        return choose_composite(kind, column, rules, choose)
    if column.kind not in TEXTUAL:
        raise Unconvertible(f"a nested value makes no sense as {column.sql}")
    if not rules.nested_as_text:
        raise Unconvertible(f"a nested value goes into {column.sql} only with --serialize-nested-as-json")

    def convert(array: pa.Array) -> Converted:
        text, faults = json_text(array, rules)
        return with_faults(to_text_column(text, column, rules.values), faults)

    return Conversion(convert, to_text)


def _for_number(kind: pa.DataType, column: ColumnType, rules: Rules) -> Conversion:
    source_text = bytes_or_text
    if column.kind in numbers.INTEGERS:
        convert = partial(numbers.to_integer, column=column)
        source_text = numbers.whole_float_text if types.is_floating(kind) else source_text
    else:
        convert = partial(to_numeric if column.kind == "numeric" else numbers.to_float, column=column)
    comma = rules.values.decimal_comma

    def convert_marks(array: pa.Array) -> Converted:
        text, faults = digits.without_thousands(array, "," if comma else ".")
        return with_faults(convert(text), faults)

    def text_with_commas(array: pa.Array) -> pa.Array:
        """The `.bad` file is read with --decimal-comma too, which takes 1.234 for 1234."""
        return pc.replace_substring(source_text(array), pattern=".", replacement=",")

    if is_bytes(kind) and (comma or rules.values.decimal_point):
        return Conversion(convert_marks, source_text, fixed_width=True)
    return Conversion(convert, text_with_commas if comma else source_text, fixed_width=True)
