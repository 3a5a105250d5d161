"""Where each of a table's fields comes from in one data file, worked out once for each distinct schema."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import pyarrow as pa

from ybload.formats.columnar.extensions import extension_fixups
from ybload.formats.columnar.files import FileReader
from ybload.formats.columnar.fixups import Fixups, apply_fixups
from ybload.lake.conform import (
    Conformed,
    Incompatible,
    conform,
    lacks_needed_id,
    stored_places,
    unmarked_variants,
)
from ybload.lake.source import LakeTable


@dataclass(frozen=True)
class Projection:
    """How one file gives the table's fields. Its lists and mappings go by a field's index in the table."""

    schema: pa.Schema
    places: list[int | None]
    """The field's index in the file. None for a partition field, or one that the file lacks."""
    fixups: dict[int, Fixups]
    """What decodes the VARIANT values that the file does not mark as such. It comes before the change."""
    changes: list[Callable[[pa.Array], pa.Array] | None]
    unreadable: dict[int, str]


_known: WeakKeyDictionary[LakeTable, dict[object, Projection]] = WeakKeyDictionary()


def projection_of(table: LakeTable, file: FileReader, partition_fields: Collection[str]) -> Projection:
    # Comparing schemas would overlook the field ids, which are metadata.
    schemas = [schema.remove_metadata().serialize() for schema in (file.stored_schema, file.schema)]
    key = (*map(bytes, schemas), frozenset(partition_fields), frozenset(file.unreadable.items()))
    known = _known.setdefault(table, {})
    if key not in known:
        known[key] = _project(table, file, partition_fields)
    return known[key]


def unreadable_fields(table: LakeTable) -> dict[int, str]:
    names = table.schema.names
    return {names.index(name): cause for name, cause in table.unreadable.items()}


def _project(table: LakeTable, file: FileReader, partition_fields: Collection[str]) -> Projection:
    places = stored_places(list(table.schema), list(file.stored_schema))
    fields, changes, unreadable = [], [], unreadable_fields(table)
    fixups: dict[int, Fixups] = {}
    for index, (wanted, place) in enumerate(zip(table.schema, places, strict=True)):
        conformed, metadata = Conformed(wanted.type), None
        if wanted.name not in partition_fields and lacks_needed_id(wanted, file.stored_schema):
            unreadable[index] = "the file has no field ids, and the table has no name mapping to supply them"
        elif place is None or wanted.name in partition_fields:
            places[index] = None
        elif place in file.unreadable:
            unreadable[index] = file.unreadable[place]
        else:
            metadata = file.schema[place].metadata
            try:
                read, stored = file.schema[place].type, file.stored_schema[place].type
                if decoding := _variant_fixups(wanted.type, read, stored):
                    fixups[index], read = decoding, apply_fixups(pa.nulls(0, read), decoding)[0].type
                conformed = conform(wanted.type, read, stored)
            except Incompatible as cause:
                unreadable[index] = str(cause)
        if index in unreadable:
            places[index] = None
        fields.append(pa.field(wanted.name, conformed.type, metadata=metadata))
        changes.append(conformed.change)
    return Projection(pa.schema(fields), places, fixups, changes, unreadable)


def _variant_fixups(wanted: pa.DataType, read: pa.DataType, stored: pa.DataType) -> Fixups:
    leaves = [leaf for leaf, in_variant in enumerate(unmarked_variants(wanted, read, stored)) if in_variant]
    if not leaves:
        return ()
    fixups, problem = extension_fixups(pa.field("", read), leaves)
    if problem:
        raise Incompatible(problem)
    return fixups
