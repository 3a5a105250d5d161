"""Which of a source's fields may fill columns, under which names: --columns, --snake-case and provenance."""

from collections.abc import Collection, Iterable, Sequence

import pyarrow as pa

from ybload.errors import MismatchError
from ybload.formats.reader import Reader
from ybload.loader.plan.fields import Field, listing
from ybload.names import SOURCE_FILE, SOURCE_ROW, match_names, snake_case
from ybload.options.settings import Settings
from ybload.sql import parse_names

_PROVENANCE = {SOURCE_FILE: pa.string(), SOURCE_ROW: pa.int64()}


def listed_names(settings: Settings) -> list[str]:
    text = settings.columns.columns
    return [] if text is None else list(dict.fromkeys(parse_names(text, ",", "--columns")))


def select_fields(
    reader: Reader, fields: Sequence[Field], settings: Settings, asked: Iterable[str]
) -> list[Field]:
    """Add the provenance fields that are `asked` for by name, and mark those that --columns leaves out."""
    listed = listed_names(settings)
    names = {name.casefold() for name in (*asked, *listed)} - {field.name.casefold() for field in fields}
    # A `.bad` file is not where its rows came from. It holds these fields if the first load used them.
    added = [name for name in _PROVENANCE if name in names and reader.format != ".bad"]
    if listed:
        chosen = {index for claimed in match_fields(fields, listed, settings).values() for index in claimed}
        fields = [
            field._replace(chosen=index in chosen, incidental=index not in chosen)
            for index, field in enumerate(fields)
        ]
    return [
        *fields,
        *(Field(name, _PROVENANCE[name], None, incidental=True, provenance=True) for name in added),
    ]


def match_fields(
    fields: Sequence[Field], columns: Collection[str], settings: Settings
) -> dict[str, list[int]]:
    return match_columns([field.name for field in fields], columns, settings)


def match_columns(names: Sequence[str], columns: Collection[str], settings: Settings) -> dict[str, list[int]]:
    """As `match_names`. With --snake-case, a name also matches the column that it would have made."""
    exact = set(columns)
    made = ((name, column_name(name, settings)) for name in names)
    return match_names([new if old not in exact and new in exact else old for old, new in made], columns)


def column_name(field_name: str, settings: Settings) -> str:
    """The name of a new column for a field."""
    return snake_case(field_name) if settings.columns.snake_case else field_name


def refuse_unknown_names(schemas: Sequence[Sequence[Field]], settings: Settings) -> None:
    """Raise if --columns has a name that none of the sources has."""
    if not (listed := listed_names(settings)) or not schemas:
        return
    found = {name for fields in schemas for name in match_fields(fields, listed, settings)}
    if unknown := [name for name in listed if name not in found]:
        names = dict.fromkeys(field.name for fields in schemas for field in fields)
        raise MismatchError(
            f"--columns names {', '.join(unknown)}, but no source has such a field",
            listing("Source Fields:", names),
        )
