"""Bringing a file's fields to the table's schema, which may have renamed, added, dropped or widened them."""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from ybload.arrow.buffers import arrow_of, offsets_of
from ybload.arrow.layouts import is_bytes, plain, plain_type
from ybload.arrow.spatial import UNKNOWN_SRID, spatial_of
from ybload.formats.columnar.fixups import leaf_types
from ybload.lake.snapshot import FIELD_ID, STORED_NAMES

_ORC_FIELD_ID = b"iceberg.id"


class Incompatible(Exception):
    """A stored type whose values cannot all be given the table's type."""


class Conformed(NamedTuple):
    type: pa.DataType
    """The table's type, or the file's where that is another layout of the same values."""
    change: Callable[[pa.Array], pa.Array] | None = None
    """The function that converts the file's arrays, or None if they need no conversion."""


def stored_places(wanted: Sequence[pa.Field], stored: Sequence[pa.Field]) -> list[int | None]:
    """Return the index of each wanted field among a file's fields, or among a struct's members there."""
    by_id = {_id_of(field): place for place, field in enumerate(stored) if _id_of(field)}
    by_name = {field.name: place for place, field in enumerate(stored)}
    names = [_stored_names(field) for field in wanted]
    # Spark ignores case, and writes a field under the name that the writing query gave it.
    exact = {name for choices in names for name in choices}
    by_folded_name = {name.casefold(): place for name, place in by_name.items() if name not in exact}

    def place_of(field: pa.Field, choices: list[str]) -> int | None:
        if by_id and _id_of(field):
            return by_id.get(_id_of(field))
        places = [*map(by_name.get, choices), *(by_folded_name.get(name.casefold()) for name in choices)]
        return next((place for place in places if place is not None), None)

    return list(map(place_of, wanted, names))


def lacks_needed_id(wanted: pa.Field, stored: Iterable[pa.Field]) -> bool:
    """Tell whether a field can be found only by its id, which a file does not have. Its name may be new."""
    by_id_alone = _id_of(wanted) and STORED_NAMES not in wanted.metadata
    return bool(by_id_alone) and not any(map(_id_of, stored))


def conform(wanted: pa.DataType, read: pa.DataType, stored: pa.DataType) -> Conformed:
    """Work out how arrays of the type that our reader gives become the table's. Raises Incompatible.

    `stored` is that type before the reader corrected it, when its members still had their ids.
    """
    table, file = plain_type(wanted), plain_type(read)
    if spatial_of(wanted) and file == pa.binary():
        return _conform_spatial(wanted, read)
    if isinstance(read, pa.BaseExtensionType) and not types.is_nested(file):
        return _as_read(read)
    if types.is_null(file):
        return Conformed(wanted, partial(_nulls, wanted))
    if types.is_struct(table) and types.is_struct(file):
        return _conform_struct(table, read, plain_type(stored))
    if _collection_parts(table, file):
        return _conform_collection(table, read, plain_type(stored))
    if wanted == pa.uuid() and read == pa.binary(16):
        return Conformed(wanted, partial(_cast, wanted))
    if _same_values(table, file):
        return _as_read(read)
    if types.is_timestamp(table) and types.is_timestamp(file):
        table = pa.timestamp(file.unit, table.tz)
    elif not _widens(table, file):
        raise Incompatible(f"the file holds {read} where the table has {wanted}")
    return Conformed(table, partial(_cast, table))


def unmarked_variants(wanted: pa.DataType, read: pa.DataType, stored: pa.DataType) -> list[bool]:
    """Tell for each leaf of a file's field whether it is in a struct that only the table calls a VARIANT."""
    table, file, stored = plain_type(wanted), plain_type(read), plain_type(stored)
    if types.is_struct(table) and types.is_struct(file):
        members = dict(zip(stored_places(list(table), list(stored)), table, strict=True))
        parts = [
            (members[place].type if place in members else pa.null(), field.type, stored[place].type)
            for place, field in enumerate(file)
        ]
    elif attributes := _collection_parts(table, file):
        parts = [(getattr(table, name), getattr(file, name), getattr(stored, name)) for name in attributes]
    else:
        return [wanted == pa.json_() and types.is_struct(file)] * len(leaf_types(read))
    return [leaf for part in parts for leaf in unmarked_variants(*part)]


def _collection_parts(table: pa.DataType, file: pa.DataType) -> tuple[str, ...]:
    """Return the names of the attributes that hold the inner types, if both are lists or both are maps."""
    if types.is_map(table) and types.is_map(file):
        return "key_type", "item_type"
    return ("value_type",) if types.is_list(table) and types.is_list(file) else ()


def _conform_spatial(wanted: pa.DataType, read: pa.DataType) -> Conformed:
    """Give WKB the table's coordinate system. Its file may name none, but not another."""
    table, file = spatial_of(wanted), spatial_of(read)
    if table and file and file.srid != UNKNOWN_SRID:
        if table.srid is None:
            return Conformed(read)
        if file.srid != table.srid:
            raise Incompatible(f"the file's coordinate system is not the table's, SRID {table.srid}")
    return Conformed(wanted, partial(_marked, wanted))


def _marked(kind: pa.DataType, array: pa.Array) -> pa.Array:
    return pa.ExtensionArray.from_storage(kind, plain(array).cast(pa.binary()))


def _as_read(read: pa.DataType) -> Conformed:
    """Keep a leaf's type, unless it is a view, from which Arrow cannot drop deleted rows."""
    storage = getattr(read, "storage_type", read)
    is_view = types.is_string_view(storage) or types.is_binary_view(storage)
    return Conformed(plain_type(read), plain) if is_view else Conformed(read)


def _id_of(field: pa.Field) -> bytes | None:
    metadata: dict[bytes, bytes] = field.metadata or {}
    return metadata.get(FIELD_ID) or metadata.get(_ORC_FIELD_ID)


def _stored_names(field: pa.Field) -> list[str]:
    names = (field.metadata or {}).get(STORED_NAMES)
    return [field.name] if names is None else list(json.loads(names))


def _same_values(table: pa.DataType, file: pa.DataType) -> bool:
    if types.is_decimal(table) and types.is_decimal(file):
        return bool((table.precision, table.scale) == (file.precision, file.scale))
    if types.is_timestamp(table) and types.is_timestamp(file):
        return (table.tz is None) == (file.tz is None)
    return bool(table == file or (types.is_time(table) and types.is_time(file)))


def _widens(table: pa.DataType, file: pa.DataType) -> bool:
    """Whether a format allows this change of type, or a writer stores the one type as the other."""
    if types.is_integer(file):
        return bool(types.is_integer(table) or types.is_decimal(table) or table == pa.float64())
    if types.is_floating(file):
        return bool(types.is_floating(table) and table.bit_width > file.bit_width)
    if types.is_date(file):
        return bool(types.is_timestamp(table) and table.tz is None)
    return (is_bytes(file) and is_bytes(table)) or bool(types.is_decimal(file) and types.is_decimal(table))


def _conform_struct(table: pa.StructType, read: pa.DataType, stored: pa.StructType) -> Conformed:
    file = plain_type(read)
    places = stored_places(list(table), list(stored))
    members = [
        Conformed(field.type) if place is None else conform(field.type, file[place].type, stored[place].type)
        for field, place in zip(table, places, strict=True)
    ]
    in_place = places == list(range(len(file))) and table.names == file.names
    if in_place and not any(member.change for member in members):
        return Conformed(read)
    kind = pa.struct([(name, member.type) for name, member in zip(table.names, members, strict=True)])
    return Conformed(kind, partial(_rebuild_struct, kind, places, members))


def _conform_collection(table: pa.DataType, read: pa.DataType, stored: pa.DataType) -> Conformed:
    """Conform the elements of a list, or the keys and values of a map."""
    file = plain_type(read)
    attributes = _collection_parts(table, file)
    parts = [conform(*(getattr(kind, name) for kind in (table, file, stored))) for name in attributes]
    if not any(part.change for part in parts):
        return Conformed(read)
    kind = (pa.map_ if types.is_map(table) else pa.list_)(*(part.type for part in parts))
    return Conformed(kind, partial(_rebuild_collection, parts))


def _changed(array: pa.Array, conformed: Conformed) -> pa.Array:
    return conformed.change(array) if conformed.change else array


def _rebuild_struct(
    kind: pa.StructType, places: Sequence[int | None], members: Sequence[Conformed], array: pa.Array
) -> pa.Array:
    array = plain(array)
    arrays = [
        _nulls(member.type, array) if place is None else _changed(array.field(place), member)
        for place, member in zip(places, members, strict=True)
    ]
    return pa.StructArray.from_arrays(arrays, kind.names, mask=array.is_null())


def _rebuild_collection(parts: Sequence[Conformed], array: pa.Array) -> pa.Array:
    array = plain(array)
    offsets = offsets_of(array)
    values = array.values[offsets[0] : offsets[-1]]
    if types.is_map(array.type):
        keys, items = map(_changed, values.flatten(), parts)
        return pa.MapArray.from_arrays(arrow_of(offsets - offsets[0]), keys, items, mask=array.is_null())
    return pa.ListArray.from_arrays(
        arrow_of(offsets - offsets[0]), _changed(values, parts[0]), mask=array.is_null()
    )


def _nulls(kind: pa.DataType, array: pa.Array) -> pa.Array:
    return pa.nulls(len(array), kind)


def _cast(kind: pa.DataType, array: pa.Array) -> pa.Array:
    if types.is_decimal(kind) and types.is_integer(plain_type(array.type)):
        # Arrow wants room for the digits of every value of the type, and not just of these.
        array = plain(array).cast(pa.decimal128(20))
    # Text that is not UTF-8 makes its row a bad one later, as in any other file.
    return pc.cast(plain(array), options=pc.CastOptions(kind, allow_invalid_utf8=True))
