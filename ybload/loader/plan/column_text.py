"""Telling a column's values apart by their text."""

from ybload.postgres.catalog import Column

_ONE_TEXT = {"int2", "int4", "int8", "bool", "date", "timestamp", "timestamptz", "uuid", "enum"}


def has_one_text(column: Column) -> bool:
    """Whether values that are equal in this column are also written the same, unlike 1.0 and 1.00."""
    kind = column.type.kind
    if kind in ("text", "varchar", "bpchar"):
        return not column.collation
    return kind in _ONE_TEXT or (kind == "numeric" and column.type.typmod >= 0)


def text_sql(column: Column, value: str) -> str:
    """Return SQL for a value's text, which is the same in every session."""
    if column.type.kind == "timestamptz":
        return f"({value} AT TIME ZONE 'UTC')::text || '+00'"
    return f"{value}::text"
