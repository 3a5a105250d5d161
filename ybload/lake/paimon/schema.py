"""A Paimon schema file's fields as an Arrow schema. The library tells the Arrow types only with rows."""

import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

TableSchema = dict[str, Any]
"""The JSON of a file in the table's `schema` directory."""

_PRIMITIVES = {
    "BOOLEAN": pa.bool_(),
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INT": pa.int32(),
    "BIGINT": pa.int64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "DATE": pa.date32(),
    "TIME": pa.time32("ms"),
    "VARIANT": pa.json_(),
    **dict.fromkeys(("CHAR", "VARCHAR", "STRING"), pa.string()),
    **dict.fromkeys(("BINARY", "VARBINARY", "BYTES"), pa.binary()),
}
_KNOWN = {*_PRIMITIVES, "DECIMAL", "TIMESTAMP", "ROW", "ARRAY", "MAP", "MULTISET", "VECTOR"}


def arrow_schema(schema: TableSchema) -> pa.Schema:
    """By the ids, a sync tells a field that was dropped and added again from the old one. No reader does."""
    return pa.schema(
        pa.field(field["name"], _type(field["type"]), metadata={"paimon:id": str(field["id"])})
        for field in schema["fields"]
    )


def unreadable(schema: TableSchema) -> dict[str, str]:
    return {
        field["name"]: f"ybload cannot read Paimon's type {name}"
        for field in schema["fields"]
        for name in map(_name, _types_in(field["type"]))
        if name not in _KNOWN
    }


def reads_by_name(written: TableSchema, current: TableSchema) -> bool:
    """Tell whether a Parquet file of the schema `written` gives the right values if fields go by name.

    Older writers store no field ids, so only the two schemas tell what was renamed, or dropped and added.
    """
    by_id = {field["id"]: (field["name"], field["type"]) for field in written["fields"]}
    names = {field["name"].casefold() for field in written["fields"]}
    return all(
        by_id[field["id"]] == (field["name"], field["type"])
        if field["id"] in by_id
        else field["name"].casefold() not in names
        for field in current["fields"]
    ) and all(_is_plain(kind) for field in written["fields"] for kind in _types_in(field["type"]))


def _is_plain(kind: Any) -> bool:
    """Tell whether our Parquet reader gives the right values for this type.

    pyarrow cannot open a file whose map keys may be NULL, and INT96 does not say whether it is in UTC.
    """
    match _name(kind):
        case "MAP":
            return _declaration(kind["key"]).endswith("NOT NULL")
        case "TIMESTAMP":
            return bool(_type(kind).unit != "ns")
        case name:
            return name in _KNOWN - {"MULTISET", "VECTOR", "VARIANT"}


def _type(kind: Any) -> pa.DataType:
    numbers = [int(number) for number in re.findall(r"\d+", _declaration(kind))]
    match _name(kind):
        case "ROW":
            return pa.struct(arrow_schema(kind))
        case "ARRAY" | "VECTOR":
            return pa.list_(_type(kind["element"]))
        case "MAP":
            return pa.map_(_type(kind["key"]), _type(kind["value"]))
        case "MULTISET":
            return pa.map_(_type(kind["element"]), pa.int32())
        case "DECIMAL":
            return pa.decimal128(*(numbers or [10]))
        case "TIMESTAMP":
            digits = numbers[0] if numbers else 6
            unit = "ms" if digits <= 3 else "us" if digits <= 6 else "ns"
            return pa.timestamp(unit, "UTC" if re.search("LOCAL|LTZ", _declaration(kind)) else None)
        case name:
            return _PRIMITIVES.get(name, pa.binary())


def _types_in(kind: Any) -> Iterator[Any]:
    yield kind
    if isinstance(kind, dict):
        members = [kind[key] for key in ("element", "key", "value") if key in kind]
        for member in (*members, *(field["type"] for field in kind.get("fields", ()))):
            yield from _types_in(member)


def _declaration(kind: Any) -> str:
    """Return a type's text, such as `DECIMAL(9, 2) NOT NULL`. A nested type is an object that holds it."""
    return str(kind["type"] if isinstance(kind, dict) else kind).upper()


def _name(kind: Any) -> str:
    return re.split("[^A-Z]", _declaration(kind))[0]
