"""The fields that a source offers, under the names that the load knows them by."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from ybload.errors import MismatchError
from ybload.formats.reader import Reader
from ybload.options.field_defs import FieldDef


@dataclass(frozen=True)
class Field:
    name: str
    type: pa.DataType
    place: int | None
    """Its index in the source's schema; None for a partition directory."""
    declared: str | None = None
    """An SQL type, from --field-defs or a `.bad` file."""
    incidental: bool = False
    """Nobody expects it to have a column."""
    notation: str | None = None
    """The date order or number marks that its values have proved, as a key of `NOTATIONS`."""
    settled: bool = True
    """False while its values might yet prove a notation."""


def fields_of(
    reader: Reader, schema: pa.Schema, defs: Sequence[FieldDef], by_position: Sequence[Sequence[str]] = ()
) -> list[Field]:
    """`by_position` offers names for fields that go by position; the first of the right length is used."""
    names = schema.names
    declared = [reader.field_types.get(name) for name in names]
    if defs:
        if len(defs) != len(names):
            raise MismatchError(
                f"--field-defs names {len(defs)} field(s), but {reader.source.name} has {len(names)}",
                ["Source Fields:", *(f"   {name}" for name in names)],
            )
        names, declared = [each.name for each in defs], [each.type for each in defs]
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
    notations = reader.notations
    fields = [
        Field(
            name,
            each.type,
            place,
            sql,
            each.name in reader.index_fields,
            notations.get(place),
            place in notations,
        )
        for place, (name, each, sql) in enumerate(zip(names, schema, declared, strict=True))
    ]
    taken = {name.casefold() for name in names}
    keys = [key for key in dict(reader.source.partitions) if key.casefold() not in taken]
    return fields + [Field(key, pa.string(), None, incidental=True) for key in keys]
