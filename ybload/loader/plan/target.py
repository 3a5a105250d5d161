"""What the options ask of the table, whatever the sources hold."""

from dataclasses import dataclass

from ybload.convert.column_type import Rules
from ybload.errors import MismatchError
from ybload.names import match_names
from ybload.options.field_defs import FieldDef, parse_field_defs, parse_ranking, parse_set
from ybload.options.settings import Settings
from ybload.postgres.catalog import Table
from ybload.sql import names_in, parse_names


@dataclass(frozen=True)
class Target:
    settings: Settings
    table: Table
    rules: Rules
    defs: list[FieldDef]
    expressions: dict[str, str]
    """By column, from --set."""
    keys: list[str]
    update_columns: list[str]
    ranking: str | None
    """The SQL after `order by` in --duplicate-handler."""

    @property
    def inserts(self) -> bool:
        return self.settings.write.write_op not in ("update", "delete")

    @property
    def updates(self) -> bool:
        return self.settings.write.write_op in ("update", "upsert")

    @property
    def ranked_by(self) -> set[str]:
        return names_in(self.ranking or "")


def field_defs(settings: Settings) -> list[FieldDef]:
    text = settings.columns.field_defs
    return [] if text is None else parse_field_defs(text)


def named_keys(settings: Settings) -> list[str]:
    """The keys that the options give."""
    if (text := settings.write.key_field_names) is not None:
        return parse_names(text, ",", "--key-field-names")
    return [each.name for each in field_defs(settings) if each.key]


def target_of(settings: Settings, table: Table, zone: str) -> Target:
    write = settings.write
    expressions = parse_set(settings.columns.set)
    keys = _columns(table, named_keys(settings), "key") or list(table.primary_key) if write.keyed else []
    if write.keyed and not keys:
        raise MismatchError(
            f"Table {table.name} has no primary key to match rows on",
            ["Name the keys with --key-field-names."],
        )
    return Target(
        settings=settings,
        table=table,
        rules=Rules(zone, settings.values, settings.columns.serialize_nested_as_json),
        defs=field_defs(settings),
        expressions=dict(zip(_columns(table, list(expressions), "--set"), expressions.values(), strict=True)),
        keys=keys,
        update_columns=_columns(table, list(write.update_columns), "updated"),
        ranking=parse_ranking(write.duplicate_handler),
    )


def _columns(table: Table, names: list[str], role: str) -> list[str]:
    claims = match_names(names, (column.name for column in table.columns))
    columns = []
    for index, name in enumerate(names):
        found = [column for column, claimed in claims.items() if claimed == [index]]
        if len(found) != 1:
            raise MismatchError(
                f"The {role} column {name} is not a column of {table.name}, or is named twice",
                ["Destination Columns:", *(f"   {column.name}" for column in table.columns)],
            )
        columns += found
    return columns
