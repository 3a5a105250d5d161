"""Finding the groups of a Parquet schema that hold VARIANT values, which pyarrow reads as plain structs."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from ybload.parquet.thrift import Struct, schema_elements

Path = tuple[str, ...]
"""The names of a group and of those around it, from its top-level field down, as the file has them."""

SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"

# Field numbers of SchemaElement and LogicalType in parquet.thrift.
_NAME, _CHILDREN, _LOGICAL_TYPE, _VARIANT = 4, 5, 10, 16
_MEMBERS = {"metadata", "value", "typed_value"}


def variant_groups(stored: bytes, printed: str, keys: Mapping[bytes, bytes]) -> dict[int, list[Path]]:
    """The VARIANT groups within each top-level field that has any, by the field's index.

    `stored` is the footer, and `printed` is the schema as pyarrow prints it.
    """
    declared = _spark_variant_fields(keys.get(SPARK_SCHEMA, b""))
    if not declared and "(Variant" not in printed:
        return {}
    elements = (element for element, _ in schema_elements(stored))
    found = {}
    for index in range(next(elements).get(_CHILDREN, 0)):
        if paths := _walk(elements, (), declared)[1]:
            found[index] = paths
    return found


def _walk(elements: Iterator[Struct], parent: Path, declared: set[str]) -> tuple[str, list[Path]]:
    """Take the next element and all below it. Return its name, and the VARIANT groups among them."""
    element = next(elements)
    path = (*parent, element[_NAME].decode(errors="replace"))
    children = [_walk(elements, path, declared) for _ in range(element.get(_CHILDREN, 0))]
    names = {name for name, _ in children}
    unmarked = path[0] in declared and {"metadata"} < names <= _MEMBERS
    if unmarked or _VARIANT in element.get(_LOGICAL_TYPE, ()):
        return path[-1], [path]
    return path[-1], [inner for _, paths in children for inner in paths]


def _spark_variant_fields(schema: bytes) -> set[str]:
    """The top-level fields with a VARIANT that only Spark's own schema may tell of, as in Spark 4.0."""
    if b'"variant"' not in schema:
        return set()
    try:
        return {field["name"] for field in json.loads(schema)["fields"] if _has_variant(field["type"])}
    except (KeyError, TypeError, ValueError, RecursionError):
        return set()


def _has_variant(kind: Any) -> bool:
    if not isinstance(kind, dict):
        return bool(kind == "variant")
    members = [field["type"] for field in kind.get("fields", ())]
    return any(map(_has_variant, [*members, kind.get("elementType"), kind.get("valueType")]))
