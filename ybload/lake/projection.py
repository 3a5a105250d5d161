"""Where each of a table's fields comes from in one data file, worked out once for each distinct schema."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import pyarrow as pa

from ybload.formats.columnar.files import FileReader
from ybload.lake.conform import Conformed, Incompatible, conform, lacks_needed_id, stored_places
from ybload.lake.source import LakeTable


@dataclass(frozen=True)
class Projection:
    """Each list and mapping goes by a field's index in the table's schema."""

    schema: pa.Schema
    places: list[int | None]
    """The field's index in the file. None for a partition field, or one that the file lacks."""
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
    for index, (wanted, place) in enumerate(zip(table.schema, places, strict=True)):
        conformed, metadata = Conformed(wanted.type), None
        if wanted.name not in partition_fields and lacks_needed_id(wanted, file.stored_schema):
            unreadable[index] = "the file has no field ids, and the table no name mapping to tell them"
        elif place is None or wanted.name in partition_fields:
            places[index] = None
        elif place in file.unreadable:
            unreadable[index] = file.unreadable[place]
        else:
            metadata = file.schema[place].metadata
            try:
                conformed = conform(wanted.type, file.schema[place].type, file.stored_schema[place].type)
            except Incompatible as cause:
                unreadable[index] = str(cause)
        if index in unreadable:
            places[index] = None
        fields.append(pa.field(wanted.name, conformed.type, metadata=metadata))
        changes.append(conformed.change)
    return Projection(pa.schema(fields), places, changes, unreadable)
