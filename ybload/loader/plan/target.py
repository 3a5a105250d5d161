"""What the options ask of the table, whatever the sources hold."""

import shlex
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from ybload.convert.column_type import Rules
from ybload.errors import MismatchError, UsageError
from ybload.loader.plan.fields import listing
from ybload.loader.plan.selection import match_columns
from ybload.options.field_defs import FieldDef, parse_field_defs, parse_ranking, parse_set
from ybload.options.settings import Settings
from ybload.options.where import parse_where
from ybload.postgres.catalog import Table
from ybload.postgres.references import PostponedDeletes
from ybload.sql import names_in, parse_names, quote


class Operation(NamedTuple):
    """What happens to a source row, by whether the table has its key."""

    if_present: Literal["insert", "update", "delete", "skip"]
    if_absent: Literal["insert", "skip"]


# A new --write-op is a line here and a choice in `WriteOptions`. write/statements.py makes the SQL.
OPERATIONS = {
    "insert": Operation("insert", "insert"),
    "insert-new": Operation("skip", "insert"),
    "update": Operation("update", "skip"),
    "upsert": Operation("update", "insert"),
    "delete": Operation("delete", "skip"),
}


@dataclass(frozen=True)
class Target:
    settings: Settings
    table: Table
    rules: Rules
    defs: list[FieldDef]
    expressions: dict[str, str]
    """The SQL that --set gives to each column."""
    where: list[str]
    """The parts of --where, all of which must hold."""
    keys: list[str]
    update_columns: list[str]
    ranking: str | None
    """The SQL after `order by` in --duplicate-handler, or the order that --version-field stands for."""
    version: str | None
    """The column that --version-field names."""
    delete_when: str | None
    on_partitions: frozenset[str] = frozenset()
    """The parts of --where that rule out only whole sources, which are then left unread."""
    met: frozenset[str] = frozenset()
    """Those of them that are known to hold for every row that is read."""

    @property
    def row_filter(self) -> list[str]:
        """The parts of --where that may rule out rows of a source that is read."""
        return [part for part in self.where if part not in self.on_partitions]

    new_columns: dict[str, str] = field(default_factory=dict)
    """The SQL type of each column of `table` that the load itself adds."""
    expects_partitions: bool = False
    """True if a row that fits no partition ends the attempt, so that the next can create one."""
    emptied_by_job: bool = False
    """True if a job empties the table, together with those that refer to it."""
    exposed: bool = False
    """True if a later step of a job may cascade to the table."""
    postponed: PostponedDeletes | None = None
    """Where to leave the deletes that must wait for a job's other tables."""

    @property
    def operation(self) -> Operation:
        return OPERATIONS[self.settings.write.write_op]

    @property
    def inserts(self) -> bool:
        return self.operation.if_absent == "insert"

    @property
    def updates(self) -> bool:
        return self.operation.if_present == "update"

    @property
    def deletes(self) -> bool:
        return self.operation.if_present == "delete"

    @property
    def deletes_cascade_back(self) -> bool:
        """Whether the sources' deleting rows may cascade to other rows of the table."""
        return self.table.deletes_cascade_back and bool(self.deletes or self.delete_when)

    @property
    def telling_apart(self) -> list[str]:
        """The columns by which a source row may delete only some of the table's rows with its key."""
        return [self.version] if self.version and not self.table.is_unique(self.keys) else []

    @property
    def ranked_by(self) -> set[str]:
        return {self.version} if self.version else names_in(self.ranking or "")

    @property
    def deciding(self) -> set[str]:
        """The names that decide which row wins which key. A row that deletes needs no other value."""
        return {*self.keys, *self.ranked_by}


def field_defs(settings: Settings) -> list[FieldDef]:
    text = settings.columns.field_defs
    return [] if text is None else parse_field_defs(text)


def named_keys(settings: Settings) -> list[str]:
    """The keys that the options give."""
    if (text := settings.write.key_field_names) is not None:
        return parse_names(text, ",", "--key-field-names")
    return [field.name for field in field_defs(settings) if field.key]


def target_of(settings: Settings, table: Table, zone: str) -> Target:
    if settings.cron.sync and (named_keys(settings) or table.primary_key):
        settings = replace(settings, write=replace(settings.write, write_op="upsert"))
    write = settings.write
    expressions = parse_set(settings.columns.set)
    # A plain insert has keys only for --create-table, which leaves those that fit no column to this check.
    named = (
        _columns(table, named_keys(settings), "key", settings) if write.keyed or write.key_field_names else []
    )
    keys = named or list(table.primary_key) if write.keyed else []
    if write.keyed and not keys:
        raise MismatchError(
            f"Table {table.name} has no primary key to match rows on",
            ["Name the keys with --key-field-names."],
        )
    version = _version_column(table, keys, settings)
    return Target(
        settings=settings,
        table=table,
        rules=Rules(zone, settings.values, settings.columns.serialize_nested_as_json),
        defs=field_defs(settings),
        expressions=dict(
            zip(_columns(table, list(expressions), "--set", settings), expressions.values(), strict=True)
        ),
        where=parse_where(settings.rows.where),
        keys=keys,
        update_columns=_columns(table, list(write.update_columns), "updated", settings),
        ranking=f"{quote(version)} DESC" if version else parse_ranking(write.duplicate_handler),
        version=version,
        delete_when=write.delete_when,
    )


def _version_column(table: Table, keys: list[str], settings: Settings) -> str | None:
    write = settings.write
    if write.version_field is None:
        return None
    name, *others = parse_names(write.version_field, ",", "--version-field")
    if others:
        raise UsageError(f"--version-field takes one name, not {write.version_field!r}")
    if not match_columns([name], table.column_names, settings):
        handler = shlex.quote(f"order by {quote(name)} desc nulls last")
        raise MismatchError(
            f"--version-field {name} is not a column of {table.name}, so the table's rows have no version",
            [
                "Add the column, or name one that --set fills.",
                f"To order only the source rows, give instead: --duplicate-handler {handler}",
            ],
        )
    [version] = _columns(table, [name], "version", settings)
    column, updated = table.column(version), _columns(table, list(write.update_columns), "updated", settings)
    if version in keys or column.generated or column.always_identity or version not in (updated or [version]):
        raise MismatchError(f"--version-field {name} names a key or another column that no update changes")
    return version


def _columns(table: Table, names: list[str], role: str, settings: Settings) -> list[str]:
    claims = match_columns(names, table.column_names, settings)
    columns = []
    for index, name in enumerate(names):
        found = [column for column, claimed in claims.items() if claimed == [index]]
        if len(found) != 1:
            raise MismatchError(
                f"The {role} column {name} is not a column of {table.name}, or is named twice",
                listing("Destination Columns:", table.column_names),
            )
        columns += found
    return columns
