"""Correcting values that pyarrow misreads, in any leaf of a field. A leaf is a column of scalars."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ybload.arrow.buffers import arrow_of, numbers_of, offsets_for, offsets_of, valid_of
from ybload.arrow.layouts import plain
from ybload.convert.combine import among
from ybload.convert.result import Mask

RowErrors = list[tuple[Mask, str]]
"""The rows whose values cannot be corrected, and why."""
Fixup = Callable[[pa.Array], tuple[pa.Array, RowErrors]]
Fixups = Sequence[Fixup | None]
"""The fixup for each leaf of a field, depth first."""


@dataclass(frozen=True)
class GroupFixup:
    """Given for a leaf, it replaces the whole struct that holds the leaf. Other fixups there are not used."""

    fixup: Fixup

    def __call__(self, group: pa.Array) -> tuple[pa.Array, RowErrors]:
        return self.fixup(group)


def leaf_types(kind: pa.DataType) -> list[pa.DataType]:
    inner = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    if not pa.types.is_nested(inner):
        return [kind]
    return [leaf for index in range(inner.num_fields) for leaf in leaf_types(inner.field(index).type)]


def apply_fixups(array: pa.Array, fixups: Fixups) -> tuple[pa.Array, RowErrors]:
    if not any(fixups):
        return array, []
    if pa.types.is_dictionary(array.type) and fixups[0]:  # It is one leaf, even if its values are nested.
        return fixups[0](plain(array))
    array = plain(array)
    if pa.types.is_struct(array.type):
        if whole := _group_fixup(array.type, fixups):
            return whole(array)
        members, errors = _members(array, fixups)
        result = pa.StructArray.from_arrays(members, array.type.names, mask=_nulls(array))
        return result, [(among(bad, valid_of(array)), reason) for bad, reason in errors]
    if pa.types.is_list(array.type) or pa.types.is_map(array.type):
        return _list(array, fixups)
    if pa.types.is_union(array.type):
        return _union(array, fixups)
    assert fixups[0]
    return fixups[0](array)


def _group_fixup(kind: pa.DataType, fixups: Fixups) -> Fixup | None:
    place = 0
    for field in kind:
        leaves = leaf_types(field.type)
        if leaves == [field.type] and isinstance(fixups[place], GroupFixup):
            return fixups[place]
        place += len(leaves)
    return None


def _members(array: pa.Array, fixups: Fixups) -> tuple[list[pa.Array], RowErrors]:
    members, errors = [], []
    for index, field in enumerate(array.type):
        count = len(leaf_types(field.type))
        member, member_errors = apply_fixups(array.field(index), fixups[:count])
        members.append(member)
        errors += member_errors
        fixups = fixups[count:]
    return members, errors


def _union(array: pa.Array, fixups: Fixups) -> tuple[pa.Array, RowErrors]:
    """Only ORC has unions, which are read as sparse ones with NULL in the members that are not chosen."""
    members, errors = _members(array, fixups)
    codes = pa.Array.from_buffers(pa.int8(), len(array), [None, array.buffers()[1]], offset=array.offset)
    names = [field.name for field in array.type]
    union = pa.UnionArray.from_sparse(arrow_of(numbers_of(codes)), members, names, array.type.type_codes)
    return union, errors


def _list(array: pa.Array, fixups: Fixups) -> tuple[pa.Array, RowErrors]:
    offsets = offsets_of(array)
    values, errors = apply_fixups(array.values[offsets[0] : offsets[-1]], fixups)
    offsets = offsets - offsets[0]
    if pa.types.is_map(array.type):
        result = pa.MapArray.from_arrays(
            arrow_of(offsets), values.field(0), values.field(1), mask=_nulls(array)
        )
    else:
        result = pa.ListArray.from_arrays(arrow_of(offsets), values, mask=_nulls(array))
    return result, [(np.diff(offsets_for(bad)[offsets]) > 0, reason) for bad, reason in errors]


def _nulls(array: pa.Array) -> pa.Array | None:
    return array.is_null() if array.null_count else None


def without_nested_dictionaries(column: pa.Array) -> pa.Array:
    """Decode the dictionaries inside a column: small batches are joined, and Arrow cannot merge them all."""
    return apply_fixups(column, _decoding(column.type))[0] if pa.types.is_nested(column.type) else column


def _decoding(kind: pa.DataType) -> Fixups:
    if pa.types.is_union(kind) or pa.types.is_run_end_encoded(kind) or not pa.types.is_nested(kind):
        return [_decoded if pa.types.is_dictionary(kind) else None] * len(leaf_types(kind))
    return [fixup for index in range(kind.num_fields) for fixup in _decoding(kind.field(index).type)]


def _decoded(array: pa.Array) -> tuple[pa.Array, RowErrors]:
    """`apply_fixups` decodes a dictionary before it calls a fixup, but its values may hold more."""
    return without_nested_dictionaries(array), []
