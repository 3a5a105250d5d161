"""A VARIANT group, with its `metadata`, `value` and `typed_value`, as one column of JSON."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyarrow import types

from ybload.arrow.buffers import arrow_of, mask_of, only, replace_rows, valid_of
from ybload.arrow.layouts import is_bytes, plain, plain_type
from ybload.convert.array_dimensions import list_level
from ybload.convert.json.nested import nested_text
from ybload.convert.result import Mask
from ybload.convert.text.from_bytes import concat, texts_of
from ybload.formats.columnar.fixups import RowErrors
from ybload.formats.columnar.variant.builder import DAMAGED, Builder, Members, gathered
from ybload.formats.columnar.variant.encoded import Encoded
from ybload.formats.columnar.variant.keys import Keys
from ybload.formats.columnar.variant.primitives import Indexes

_VALUE, _TYPED = "value", "typed_value"
_NOT_JSON = b"!\0\1\xff"
"""Starts the stored parts of a value that has no JSON. No repair of text is suggested for such bytes."""


def layout_problem(kind: pa.DataType) -> str | None:
    """Why a group of this type cannot be a VARIANT, if it cannot."""
    kind = plain_type(kind)
    if not types.is_struct(kind) or kind.get_field_index("metadata") < 0:
        return "it has no metadata"
    if plain_type(kind.field("metadata").type) != pa.binary():
        return "its metadata is not binary"
    return next(_problems(pa.struct([field for field in kind if field.name != "metadata"])), None)


def _problems(group: pa.DataType) -> Iterator[str]:
    names = sorted(group.names) if types.is_struct(group) else []
    if names not in ([_VALUE], [_TYPED], [_TYPED, _VALUE]):
        yield f"it has {group} in place of a value and a typed_value"
        return
    if _VALUE in names and plain_type(group.field(_VALUE).type) != pa.binary():
        yield "a value is not binary"
    if _TYPED not in names:
        return
    stored = group.field(_TYPED).type
    typed = plain_type(stored)
    if types.is_struct(typed) or types.is_list(typed):
        for index in range(typed.num_fields):
            yield from _problems(typed.field(index).type)
    elif types.is_fixed_size_binary(stored) or not _is_scalar(typed):
        yield f"it is shredded as {stored}, which the format does not allow"


def _is_scalar(kind: pa.DataType) -> bool:
    tests = (types.is_boolean, types.is_signed_integer, types.is_decimal, types.is_time, types.is_timestamp)
    others = (pa.float32(), pa.float64(), pa.date32(), pa.uuid(), pa.null())
    return is_bytes(kind) or kind in others or any(test(kind) for test in tests)


def variant_json(group: pa.Array) -> tuple[pa.Array, RowErrors]:
    """The fixup for a group that has no `layout_problem`. NUL and invalid UTF-8 are left for a conversion."""
    if group.null_count == len(group):
        return pa.nulls(len(group), pa.json_()), []
    keys = Keys(plain(group.field("metadata")), list(dict.fromkeys(_shredded_names(group.type))))
    builder, valid = Builder(keys), valid_of(group)
    unsound = ~keys.sound if valid is None else ~keys.sound & valid
    builder.refuse(np.flatnonzero(unsound), DAMAGED + "its metadata is not valid, or not of version 1")
    texts = _texts(builder, group, np.arange(len(group)), 0)[0]
    if builder.errors:
        rows = np.flatnonzero(np.logical_or.reduce(list(builder.errors.values())))
        texts = replace_rows(texts, rows, concat(_NOT_JSON, nested_text(_taken(group, rows))))
    json = pa.ExtensionArray.from_storage(pa.json_(), only(texts, valid).view(pa.string()))
    return json, [(bad, reason) for reason, bad in builder.errors.items()]


def _shredded_names(group: pa.DataType) -> Iterator[str]:
    typed = plain_type(group.field(_TYPED).type) if _TYPED in group.names else pa.null()
    if types.is_struct(typed):
        yield from typed.names
    for index in range(typed.num_fields):
        yield from _shredded_names(typed.field(index).type)


def _texts(builder: Builder, group: pa.Array, rows: Indexes, depth: int) -> tuple[pa.Array, Mask]:
    """The JSON of each pair of `value` and `typed_value`, and whether it has either. If not, it is `null`."""
    (value, has_value), (typed, has_typed) = _member(group, _VALUE), _member(group, _TYPED)
    parts = []
    if len(some := np.flatnonzero(has_value & ~has_typed)):
        parts.append((some, Encoded(builder, _taken(value, some), rows[some], depth).texts()))
    if len(some := np.flatnonzero(has_typed)):
        typed, own_rows, both = _taken(typed, some), rows[some], np.flatnonzero(has_value[some])
        if types.is_struct(typed.type):
            rest = Encoded(builder, _taken(value, some[both]), own_rows[both], depth).members()
            texts = _objects(builder, typed, own_rows, depth, rest._replace(owners=both[rest.owners]))
        else:
            builder.refuse(own_rows[both], DAMAGED + "it has both a value and a typed_value")
            texts = (
                _arrays(builder, typed, own_rows, depth) if types.is_list(typed.type) else nested_text(typed)
            )
        parts.append((some, texts))
    return gathered(len(group), parts), has_value | has_typed


def _arrays(builder: Builder, lists: pa.Array, rows: Indexes, depth: int) -> pa.Array:
    counts, elements = list_level(lists)
    return builder.arrays(counts, _texts(builder, elements, np.repeat(rows, counts), depth + 1)[0])


def _objects(builder: Builder, fields: pa.Array, rows: Indexes, depth: int, rest: Members) -> pa.Array:
    """Objects from their shredded fields and the `rest` of their members."""
    codes = [builder.keys.shredded[name] for name in fields.type.names]
    twice = rest.owners[np.isin(rest.codes, codes)]
    builder.refuse(rows[twice], DAMAGED + "a shredded field is in its object's value too")
    parts = [rest]
    for index, code in enumerate(codes):
        texts, present = _texts(builder, fields.field(index), rows, depth + 1)
        owners = np.flatnonzero(present)
        parts.append(Members(owners, np.full(len(owners), code), _taken(texts, owners)))
    return builder.objects(rows, parts)


def _member(group: pa.Array, name: str) -> tuple[pa.Array, Mask]:
    """A member that the group may lack, and the rows in which it is not NULL."""
    if name not in group.type.names:
        return texts_of(), np.zeros(len(group), np.bool_)
    member = plain(group.flatten()[group.type.get_field_index(name)])
    return member, mask_of(member.is_valid())


def _taken(array: pa.Array, indexes: Indexes) -> pa.Array:
    return array if len(indexes) == len(array) else array.take(arrow_of(indexes))
