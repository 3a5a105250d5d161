"""SQL casts that are as strict as the conversion of a field: they fail rather than round."""

from ybload.convert.column_type import ColumnType

INTEGERS = ("int2", "int4", "int8")
_FRACTIONS = ("float4", "float8", "numeric")
_JSON, _TEXTS = ("json", "jsonb"), ("text", "varchar", "bpchar")
# The server's assignment casts from these round, cut a real to 6 digits, wrap at midnight or drop host bits.
_LOSSY = (*_FRACTIONS, "interval", "inet")


def through_text(value: str, own: ColumnType, wanted: ColumnType) -> str:
    if _kind(own) in _FRACTIONS and _kind(wanted) in INTEGERS:
        # 3.0 and 1e+15 are integers.
        digits = f"{value}::text::numeric{'[]' if own.element else ''}::text"
        return f"regexp_replace({digits}, '[.]0*(?![0-9])', '', 'g')::{wanted.input_sql}"
    if (own.kind, wanted.kind) == ("numeric", "money"):
        return f"{value}::money"
    if (own.kind, wanted.kind) == ("timetz", "time"):
        return f"({value} AT TIME ZONE current_setting('TimeZone'))::time"
    if wanted.kind in _JSON and own.kind not in (*_JSON, *_TEXTS):
        return f"to_json({value})::{wanted.input_sql}"
    if (own.kind, wanted.kind) == ("uuid", "bytea"):
        return f"uuid_send({value})"
    if own.kind == "bytea" and wanted.kind in _TEXTS:
        return f"convert_from({value}, 'UTF8')"
    return f"{value}::text::{wanted.input_sql}"


def cast_like_insert(value: str, own: ColumnType, wanted: ColumnType) -> str:
    """Cast as gpload's INSERT does, which rounds a number to its column and drops a time's offset."""
    numbers = {_kind(own), _kind(wanted)} <= {*INTEGERS, *_FRACTIONS}
    if numbers or (own.kind, wanted.kind) == ("timetz", "time"):
        return f"{value}::{wanted.input_sql}"
    return through_text(value, own, wanted)


def assigned(value: str, own: ColumnType, wanted: ColumnType) -> str:
    """Cast a value only if the server's own assignment cast could change it."""
    lossy = _kind(own) in _LOSSY or own.kind == "timetz"
    # Money is spelt in the locale's way, so its text is not a number's.
    exact = not lossy or _kind(wanted) in (_kind(own), "money")
    return value if exact else through_text(value, own, wanted)


def _kind(column_type: ColumnType) -> str:
    return _kind(column_type.element) if column_type.element else column_type.kind
