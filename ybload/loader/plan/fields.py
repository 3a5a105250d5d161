"""The fields that a source offers, under the names that the load knows them by."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa

from ybload.errors import MismatchError
from ybload.formats.reader import Reader
from ybload.names import SOURCE_ROW
from ybload.options.field_defs import FieldDef

FOR_SQL = " (for SQL)"
"""Ends the name under which a `.bad` file holds a field that its reload must give only to SQL."""


class Field(NamedTuple):
    name: str
    type: pa.DataType
    place: int | None
    """Its index in the source's schema; None for a partition directory or a provenance field."""
    declared: str | None = None
    """An SQL type, from --field-defs or a `.bad` file."""
    incidental: bool = False
    """True for a partition or a pandas index, which needs no column."""
    notation: str | None = None
    """The date order or number marks that its values have proved, as a key of `NOTATIONS`."""
    settled: bool = True
    """False while its values might yet prove a notation."""
    chosen: bool = True
    """False if --columns leaves it out. SQL still sees it."""
    provenance: bool = False
    """True for the source's name or the row's number."""
    original: str | None = None
    """For a new column: the SQL type of the one that the field was unloaded from."""

    @property
    def own_name(self) -> str:
        return self.name.removesuffix(FOR_SQL)

    @property
    def numbers_rows(self) -> bool:
        return self.provenance and self.own_name == SOURCE_ROW


def listing(heading: str, names: Iterable[str]) -> list[str]:
    return [heading, *(f"   {name}" for name in names)]


def fields_of(
    reader: Reader, schema: pa.Schema, defs: Sequence[FieldDef], by_position: Sequence[Sequence[str]] = ()
) -> list[Field]:
    """Name a source's fields. If `by_position` has lists of names, the first that fits is used."""
    names = schema.names
    declared = [reader.field_types.get(name) for name in names]
    if defs:
        if len(defs) != len(names):
            raise MismatchError(
                f"--field-defs names {len(defs)} field(s), but {reader.source.name} has {len(names)}",
                listing("Source Fields:", names),
            )
        names, declared = [field.name for field in defs], [field.type for field in defs]
    elif by_position:
        fitting = [columns for columns in by_position if len(columns) == len(names)]
        if not fitting:
            lack = f"only placeholder names, such as {names[0]}," if reader.named else "no header"
            raise MismatchError(
                f"{reader.source.name} has {lack} and {len(names)} field(s), but the table has "
                f"{len(by_position[0])} column(s) to fill",
                ["Name the fields with --field-defs."],
            )
        names = fitting[0]
    notations, fields = reader.notations, []
    for place, (name, stored, sql) in enumerate(zip(names, schema, declared, strict=True)):
        incidental, settled = stored.name in reader.index_fields, place in notations
        fields.append(Field(name, stored.type, place, sql, incidental, notations.get(place), settled))
    taken = {name.casefold() for name in names}
    keys = [key for key in dict(reader.source.partitions) if key.casefold() not in taken]
    return fields + [Field(key, pa.string(), None, incidental=True) for key in keys]
