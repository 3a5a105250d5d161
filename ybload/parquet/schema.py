"""A Parquet file's fields and the leaves that store them, analyzed once for each distinct schema."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow.parquet import FileMetaData

from ybload.formats.columnar.extensions import INVALID_VARIANT
from ybload.formats.columnar.fields import Fields, check_depth
from ybload.formats.columnar.files import FileError
from ybload.formats.columnar.fixups import leaf_types
from ybload.formats.columnar.spatial import GEO, IN_FOOTER, logical_type_fixup
from ybload.parquet.footer import decoder
from ybload.parquet.logical_types import CALENDAR_KEYS, fixup_for, footer_keys
from ybload.parquet.retype import quickest_type
from ybload.parquet.variant import SPARK_SCHEMA, variant_groups

_KEYS = (b"ARROW:schema", b"pandas", GEO, SPARK_SCHEMA, *CALENDAR_KEYS)
"""The footer's keys that bear on the fields."""
_SPATIAL = ("Geometry(", "Geography(")
_CACHE_SIZE = 16
"""Small, since each entry keeps one footer alive."""


@dataclass(frozen=True, slots=True)
class Leaf:
    """One stored column of scalars."""

    index: int
    field: int
    """The index of the top-level field that it belongs to."""
    width: int
    """The decoded bytes of a value, not counting the content of a string."""
    variable: bool
    repeated: bool
    nested: bool
    definition_levels: int
    is_string_field: bool
    """Whether it is a top-level field of strings, which a batch may hold as a dictionary."""
    is_dictionary: bool
    """Whether its writer asked for a dictionary, which pyarrow then always gives."""


class FileSchema(NamedTuple):
    fields: Fields
    leaves: tuple[tuple[Leaf, ...], ...]
    """The leaves of each stored field."""
    row_width: int
    has_int96: bool
    printed: str
    """The Parquet schema as pyarrow prints it."""
    quicker: pa.Schema | None
    """The schema to decode instead, where other types of the same values are quicker to convert."""
    flat_leaves: tuple[Leaf, ...]
    """All the leaves, if each is a field of scalars and none is a dictionary. Else empty."""

    @property
    def has_spatial(self) -> bool:
        """Whether a column may be a GEOMETRY or a GEOGRAPHY."""
        return any(name in self.printed for name in _SPATIAL)


_cache: dict[object, FileSchema] = {}


def schema_of(
    file: pa.NativeFile, footer: FileMetaData, stored: bytes, calendar: str, source: str
) -> FileSchema:
    keys = footer_keys(footer)
    identity = (footer.schema, calendar, *map(keys.get, _KEYS))
    schema = _cache.get(identity)
    if schema is None:
        if len(_cache) >= _CACHE_SIZE:
            _cache.clear()
        arrow_schema = decoder(file, footer).schema_arrow
        check_depth(arrow_schema, source)
        schema = _analyze(arrow_schema, footer, stored, calendar)
        if IN_FOOTER not in schema.printed:  # Else a key that is not in `_KEYS` bears on the fields.
            _cache[identity] = schema
    return schema


def _analyze(arrow_schema: pa.Schema, footer: FileMetaData, stored: bytes, calendar: str) -> FileSchema:
    columns, keys = footer.schema, footer_keys(footer)
    kinds = [leaf_types(field.type) for field in arrow_schema]
    if sum(map(len, kinds)) != len(columns):
        raise FileError("it is damaged: its Arrow schema does not agree with its columns")
    printed = str(columns)
    variants, variant_leaves = variant_groups(stored, printed, keys), {}
    quicker, leaves, fixups, first, has_int96 = [], [], {}, 0, False
    for place, field in enumerate(arrow_schema):
        own = [(index, columns.column(index), kind) for index, kind in enumerate(kinds[place], first)]
        first += len(own)
        has_int96 |= any(column.physical_type == "INT96" for _, column, _ in own)
        quicker.append(field.with_type(quickest_type(field.type, own[0][1])) if own else field)
        leaves.append(tuple(_leaf(index, place, column, kind, field.type) for index, column, kind in own))
        fixups[place] = [
            logical_type_fixup(column.logical_type, field, keys)
            if column.physical_type == "BYTE_ARRAY" and str(column.logical_type).startswith(_SPATIAL)
            else fixup_for(column, kind, keys, calendar)
            for _, column, kind in own
        ]
        if place in variants:
            paths = {".".join((*group, "metadata")) for group in variants[place]}
            variant_leaves[place] = [leaf for leaf, (_, column, _) in enumerate(own) if column.path in paths]
    fields = Fields(arrow_schema, keys, fixups, variant_leaves)
    for place, groups in variants.items():
        if len(variant_leaves[place]) != len(groups):
            fields.unreadable[place] = INVALID_VARIANT + "it has no metadata"
    row_width = sum(leaf.width for own in leaves for leaf in own)
    quicker_schema = None if quicker == list(arrow_schema) else pa.schema(quicker)
    flat = tuple(own[0] for own in leaves if len(own) == 1 and not (own[0].nested or own[0].is_dictionary))
    flat = flat if len(flat) == len(leaves) else ()
    return FileSchema(fields, tuple(leaves), row_width, has_int96, printed, quicker_schema, flat)


def _leaf(index: int, field: int, column: Any, kind: pa.DataType, field_type: pa.DataType) -> Leaf:
    try:
        width = max(1, kind.bit_width // 8)
    except ValueError:
        width = 4
    variable = column.physical_type == "BYTE_ARRAY" and not pa.types.is_decimal(kind)
    return Leaf(
        index,
        field,
        width,
        variable,
        repeated=column.max_repetition_level > 0,
        nested=kind != field_type,
        definition_levels=column.max_definition_level,
        is_string_field=variable and kind == field_type and not isinstance(kind, pa.BaseExtensionType),
        is_dictionary=pa.types.is_dictionary(kind),
    )
