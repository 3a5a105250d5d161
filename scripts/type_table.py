"""Rewrite the table in docs/types.md from what `choose` accepts."""

import re
from pathlib import Path

import pyarrow as pa

from ybload.convert.choose import choose
from ybload.convert.column_type import ColumnType, Rules
from ybload.convert.result import Unconvertible

PAGE = Path(__file__).parent.parent / "docs" / "types.md"

FIELDS = {
    "string": pa.string(),
    "binary": pa.binary(),
    "integer": pa.int64(),
    "float": pa.float64(),
    "decimal": pa.decimal128(9, 2),
    "boolean": pa.bool_(),
    "uuid": pa.uuid(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "duration": pa.duration("us"),
    "interval": pa.month_day_nano_interval(),
    "list": pa.list_(pa.int64()),
    "struct": pa.struct({"a": pa.int64()}),
    "map": pa.map_(pa.string(), pa.int64()),
}
SAME_IN_SQL = """numeric varchar text name bytea uuid inet cidr macaddr
    date time timetz timestamp timestamptz interval json jsonb vector"""
FAMILIES = ("halfvec", "hstore", "geometry", "geography")
COLUMNS = {
    "`smallint`": "int2",
    "`integer`": "int4",
    "`bigint`": "int8",
    "`real`": "float4",
    "`double precision`": "float8",
    "`boolean`": "bool",
    "`char`": "bpchar",
    **{f"`{kind}`": kind for kind in SAME_IN_SQL.split()},
    **{f"`{family}`": family for family in FAMILIES},
    "a composite type": "composite",
    "an array": "array",
    "an enum": "enum",
    "any other type": "other",
}
BIGINT = ColumnType("int8", "bigint")


def accepts(kind: str, field_type: pa.DataType) -> bool:
    element = BIGINT if kind == "array" else None
    column = ColumnType(kind, kind, element=element)
    if kind in (*FAMILIES, "composite"):
        column = ColumnType("other", kind, family=kind, attributes=(("a", BIGINT),))
    try:
        choose(field_type, column, Rules())
    except Unconvertible:
        return False
    return True


def page() -> str:
    groups: dict[str, list[str]] = {}
    for name, kind in COLUMNS.items():
        fields = ", ".join(field for field, field_type in FIELDS.items() if accepts(kind, field_type))
        groups.setdefault(fields, []).append(name)
    rows = "".join(f"| {', '.join(names)} | {fields} |\n" for fields, names in groups.items())
    return re.sub(r"(\| Column \| Fields \|\n.*\n)(?:\|.*\n)*", lambda head: head[1] + rows, PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(page())
