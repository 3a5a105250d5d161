"""--flatten: the members of a source's structs as fields of their own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ybload.arrow.buffers import arrow_of, mask_of
from ybload.arrow.layouts import plain
from ybload.formats.columnar.fields import normalized, normalized_type
from ybload.formats.columnar.fixups import leaf_types
from ybload.formats.reader import Batch, Reader, Unit
from ybload.names import refuse_name_clashes


@dataclass(frozen=True)
class _Member:
    """A value that is not a struct, and the way to it. A field of another type is its own only member."""

    field: int
    path: tuple[str, ...]
    """The names of the field and of each member on the way."""
    indexes: tuple[int, ...]
    """Each of those members' index in its struct."""
    leaves: range
    """Its leaves among those of the field."""


class FlatReader(Reader):
    def __init__(self, reader: Reader, *, renamed: bool) -> None:
        """If the fields are `renamed` by position, their names may clash."""
        self._reader = reader
        self.schema, self._members = _flat_schema(reader.schema)
        self._distinct = len(set(self.schema.names)) == len(self.schema)
        if not renamed:
            names = [(".".join(member.path), "_".join(member.path)) for member in self._members]
            refuse_name_clashes(f"--flatten of {reader.source.name}", names)
        self.source, self.format, self.notes = reader.source, reader.format, reader.notes
        self.size, self.rows, self.index_fields = reader.size, reader.rows, reader.index_fields
        self.unreadable = {
            index: reader.unreadable[member.field]
            for index, member in enumerate(self._members)
            if member.field in reader.unreadable
        }

    def units(self, fields: Sequence[int]) -> Iterator[Unit]:
        members = [self._members[field] for field in fields]
        leaves: dict[int, set[int]] = {}
        for member in members:
            leaves.setdefault(member.field, set()).update(member.leaves)
        parents = list(leaves)
        for unit in self._reader.leaf_units(leaves) if self._distinct else self._reader.units(parents):
            yield unit._replace(read=partial(self._read, unit, parents, members))

    def _read(self, unit: Unit, parents: list[int], members: list[_Member]) -> Iterator[Batch]:
        for batch in unit.read():
            arrays = dict(zip(parents, batch.columns, strict=True))
            # The reader does not say which member of a struct is wrong.
            faults = [
                (place, fault)
                for index, fault in batch.faults
                for place, member in enumerate(members)
                if member.field == parents[index]
            ]
            columns = [self._values(arrays[member.field], member) for member in members]
            yield replace(batch, columns=columns, faults=faults)

    def _values(self, array: pa.Array, member: _Member) -> pa.Array:
        for name, index in zip(member.path[1:], member.indexes, strict=True):
            struct = array.dictionary_decode() if isinstance(array, pa.DictionaryArray) else array
            # A struct that was read in part has its members in other places.
            array = normalized(
                _member_of(struct, struct.type.get_field_index(name) if self._distinct else index)
            )
        return array


def flattened(reader: Reader, *, renamed: bool) -> Reader:
    return FlatReader(reader, renamed=renamed) if any(map(_has_members, reader.schema.types)) else reader


def _has_members(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(kind) and kind.num_fields)


def _member_of(struct: pa.StructArray, index: int) -> pa.Array:
    """A member's values, which are NULL where the struct is."""
    values = struct.field(index)
    if not struct.null_count:
        return values
    # These two layouts have no bitmap in which to mark the NULLs.
    if pa.types.is_run_end_encoded(values.type) or pa.types.is_union(values.type):
        return plain(values).take(arrow_of(np.arange(len(struct)), mask_of(struct.is_valid())))
    return pc.struct_field(struct, [index])


@lru_cache(maxsize=64)
def _flat_schema(schema: pa.Schema) -> tuple[pa.Schema, list[_Member]]:
    """Cached, so that thousands of readers share one object."""
    found = [
        pair
        for index, field in enumerate(schema)
        for pair in _members(field, _Member(index, (field.name,), (), range(len(leaf_types(field.type)))))
    ]
    return pa.schema([field for field, _ in found]), [member for _, member in found]


def _members(field: pa.Field, own: _Member) -> Iterator[tuple[pa.Field, _Member]]:
    kind = normalized_type(field.type)
    if not _has_members(kind):
        yield pa.field("_".join(own.path), kind, metadata=field.metadata), own
        return
    first = own.leaves.start
    for index, inner in enumerate(kind):
        leaves = range(first, first := first + len(leaf_types(inner.type)))
        yield from _members(inner, _Member(own.field, (*own.path, inner.name), (*own.indexes, index), leaves))
