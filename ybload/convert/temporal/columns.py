"""Which fields load into date, time and interval columns, and how."""

from dataclasses import replace

import pyarrow as pa

from ybload.arrow.layouts import as_bytes, is_bytes
from ybload.convert.column_type import ColumnType, Rules
from ybload.convert.result import Conversion, Converted, Unconvertible
from ybload.convert.temporal.intervals import choose_interval, choose_interval_text
from ybload.convert.temporal.iso import from_iso
from ybload.convert.temporal.moments import to_column
from ybload.convert.temporal.parse import DateTexts, read_moments
from ybload.convert.temporal.patterns import Grammar
from ybload.convert.temporal.ticks import moments_of, same_kind
from ybload.convert.temporal.zones import find_zone
from ybload.convert.text.columns import clean_text, matches
from ybload.convert.to_text import to_text
from ybload.errors import UsageError
from ybload.options.load import ValueOptions

_CLOCK_KINDS = ("time", "timetz")
_ZONED_KINDS = ("timetz", "timestamptz")


def choose_temporal(field_type: pa.DataType, column: ColumnType, rules: Rules) -> Conversion:
    textual = is_bytes(field_type)
    if column.kind == "interval":
        return choose_interval_text(column, rules) if textual else choose_interval(field_type)
    return _from_text(column.kind, rules) if textual else _from_ticks(field_type, column.kind, rules)


def temporal_type_of(strings: pa.Array, values: ValueOptions) -> pa.DataType | None:
    """The date or timestamp type that all the strings hold, if one does."""
    strings = strings.drop_null().cast(pa.binary())
    # 20160813 may as well be a number or a code.
    if not len(strings) or matches(strings, r"^\s*\d+\s*$").any():
        return None
    grammar = Grammar(False, values.date_style, "UTC")
    # Most text is no date, and one row says so without the cost of looking at every template.
    if DateTexts(strings[:1], grammar).refusals():
        return None
    texts = DateTexts(strings, grammar)
    dated = [layout for layout in texts.layouts if layout.dated]
    zoned = {layout.zoned for layout in dated}
    timed = any("hour" in layout.ranges for layout in dated)
    if len(zoned) != 1 or to_column(read_moments(texts), "timestamp" if timed else "date", "UTC").faults:
        return None
    return pa.timestamp("us", "UTC" if zoned.pop() else None) if timed else pa.date32()


def _from_text(kind: str, rules: Rules) -> Conversion:
    grammar = Grammar(kind in _CLOCK_KINDS, rules.values.date_style, rules.zone)

    def convert(array: pa.Array) -> Converted:
        if rules.values.on_zero_char == "REMOVE":
            array, _ = clean_text(array, rules.values)  # What it cannot repair is no date either.
        if converted := from_iso(array, kind):
            return converted
        moments = read_moments(DateTexts(array, grammar), rounded=rules.values.like_gpload)
        if rules.values.like_gpload and kind not in _ZONED_KINDS:
            moments = replace(moments, zoned=False)
        return to_column(moments, kind, rules.zone)

    return Conversion(convert, as_bytes, fixed_width=True, uses_zone=True)


def _from_ticks(field_type: pa.DataType, kind: str, rules: Rules) -> Conversion:
    stamped = pa.types.is_timestamp(field_type)
    if kind in _CLOCK_KINDS:
        if not (stamped or pa.types.is_time(field_type) or pa.types.is_duration(field_type)):
            raise Unconvertible(f"{field_type} holds no time of day (--set can compute one from it)")
    elif not (stamped or pa.types.is_date(field_type)):
        raise Unconvertible(f"{field_type} holds no date (--set can compute one from it)")
    uses_zone = bool(stamped and field_type.tz) != (kind in _ZONED_KINDS)
    if uses_zone:
        try:
            find_zone(rules.zone)
        except UsageError as error:
            raise Unconvertible(error.message) from None
    alike = field_type == pa.date32() if kind == "date" else stamped and kind not in _CLOCK_KINDS

    def convert(array: pa.Array) -> Converted:
        converted = same_kind(array, kind) if alike and not uses_zone else None
        return converted or to_column(moments_of(array), kind, rules.zone)

    return Conversion(convert, to_text, fixed_width=True, uses_zone=uses_zone)
