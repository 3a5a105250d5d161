"""An Iceberg schema as an Arrow schema, with what is needed to find its fields in data files.

pyiceberg has such a conversion, but importing it would add a third of a second and 50 MB to a load.
"""

import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyiceberg import types
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.name_mapping import MappedField

from ybload.arrow.buffers import arrow_of
from ybload.arrow.spatial import Spatial
from ybload.convert.text.from_bytes import strings_of
from ybload.formats.columnar.spatial import srid_of
from ybload.lake.snapshot import FIELD_ID, STORED_NAMES

_PRIMITIVES = {
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
    "timestamp_ns": pa.timestamp("ns"),
    "timestamptz_ns": pa.timestamp("ns", "UTC"),
    "string": pa.string(),
    "uuid": pa.uuid(),
    "binary": pa.binary(),
    "unknown": pa.null(),
}

_Names = Mapping[int | None, Sequence[str]]
"""By field id: the field's names in files that have no ids."""


def arrow_schema(schema: Schema, metadata: TableMetadata) -> pa.Schema:
    mapping = metadata.name_mapping()
    names = {field.field_id: field.names for field in _mapped_fields(mapping.root)} if mapping else None
    return pa.schema(_field(field, names) for field in schema.fields)


def defaults(schema: Schema) -> dict[str, pa.Scalar]:
    return {
        field.name: scalar(field.initial_default, field.field_type)
        for field in schema.fields
        if field.initial_default is not None
    }


def unreadable(schema: Schema) -> dict[str, str]:
    reasons = {}
    for field in schema.fields:
        for member in _members(field.field_type):
            if member.initial_default is not None:
                reasons[field.name] = f'its member "{member.name}" has an Iceberg initial default'
    return reasons


def scalar(value: Any, kind: types.IcebergType) -> pa.Scalar:
    """Convert a default or a partition value, as pyiceberg gives it, to Arrow."""
    wanted = _type(kind, None)
    # The usual partition values avoid `pa.scalar`, which would import pandas.
    if value is None:
        return pa.nulls(1, wanted)[0]
    if isinstance(value, str) and wanted == pa.string():
        return strings_of([value])[0]
    if isinstance(value, int) and (pa.types.is_integer(wanted) or pa.types.is_temporal(wanted)):
        return arrow_of(np.array([value], f"i{wanted.byte_width}")).view(wanted)[0]
    return pa.scalar(value.bytes if isinstance(value, uuid.UUID) else value, wanted)


def _field(field: types.NestedField, names: _Names | None) -> pa.Field:
    metadata = {FIELD_ID: str(field.field_id)}
    if names is not None:
        metadata[STORED_NAMES] = json.dumps(names.get(field.field_id, []))
    return pa.field(field.name, _type(field.field_type, names), field.optional, metadata)


def _type(kind: types.IcebergType, names: _Names | None) -> pa.DataType:
    match kind:
        case types.StructType():
            return pa.struct([_field(field, names) for field in kind.fields])
        case types.ListType():
            return pa.list_(_field(kind.element_field, names))
        case types.MapType():
            return pa.map_(_field(kind.key_field, names), _field(kind.value_field, names))
        case types.DecimalType():
            return pa.decimal128(kind.precision, kind.scale)
        case types.FixedType():
            return pa.binary(len(kind))
        case types.GeometryType():
            return Spatial("geometry", srid_of(kind.crs)).type
        case types.GeographyType():
            return Spatial("geography", srid_of(kind.crs)).type
    return _PRIMITIVES[str(kind)]


def _members(kind: types.IcebergType) -> Iterator[types.NestedField]:
    """Yield the fields inside a type, at every depth."""
    fields: Sequence[types.NestedField] = ()
    match kind:
        case types.StructType():
            fields = kind.fields
        case types.ListType():
            fields = [kind.element_field]
        case types.MapType():
            fields = [kind.key_field, kind.value_field]
    for field in fields:
        yield field
        yield from _members(field.field_type)


def _mapped_fields(fields: Sequence[MappedField]) -> Iterator[MappedField]:
    for field in fields:
        yield field
        yield from _mapped_fields(field.fields)
