"""What each scope of a table was last synced with. The state commits with the rows, in the sync's record."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ybload.history.regions import Partition, Region
from ybload.history.schema import exists, version_of
from ybload.postgres.cascades import cascade_targets
from ybload.postgres.catalog import Table
from ybload.postgres.partitions import descendants, lineage
from ybload.postgres.session import Session
from ybload.sql import literal

_FORGET = "synced_table = NULL, sync_state = NULL"


class SyncedFile(NamedTuple):
    name: str
    size: int | None
    stamp: str
    digest: str | None
    partition: Partition


@dataclass(frozen=True)
class SyncState:
    """The scope holds what loading `files`, in this order, would give."""

    scope: Region
    signature: str
    """A digest of the options and columns that decide which rows a file gives."""
    storage: dict[str, int]
    """The file node of the table and of each partition, by oid. TRUNCATE changes it."""
    columns: Sequence[str]
    """The partition columns: those in which each file's rows all have its directory's value."""
    files: Sequence[SyncedFile]
    shared: Region
    """The partitions that have a key in common with another, and so may hide or be hiding a row."""
    unsettled: Region
    """The partitions that have a bad row, or a row that a bad row has kept."""
    notations_scanned: bool
    """True if the notation of some field was worked out from all the files together."""
    overwritten: Region = field(default_factory=Region)
    """Where a sync with another scope has written since."""
    reloaded: bool = False
    """True if rows from a `.bad` file stand in for bad rows."""


def read_state(session: Session, table: int, scope: Region) -> SyncState | None:
    # A dry run neither creates the schema nor upgrades it.
    if not exists(session) or version_of(session) == 1:
        return None
    stored = session.value(f"SELECT sync_state FROM ybload.load_records WHERE {_state_of(table, scope)}")
    return _decoded(stored) if stored else None


def save_state(session: Session, load: int, table: int, state: SyncState) -> None:
    stored = literal(json.dumps(_encoded(state)))
    session.queue(
        f"UPDATE ybload.load_records SET {_FORGET} WHERE {_state_of(table, state.scope)}; "
        f"UPDATE ybload.load_records SET synced_table = {table}, sync_state = {stored} WHERE id = {load}"
    )


def note_overwrite(
    session: Session, table: int, state: SyncState, written: Region, columns: Collection[str]
) -> None:
    """Tell the other scopes that a sync has `written` in them. `columns` can tell two regions apart."""
    statements = [
        f"UPDATE ybload.load_records SET {_FORGET} WHERE {_relatives(table)} AND synced_table <> {table}"
    ]
    for load, scope, signature, overwritten in session.rows(
        "SELECT id, sync_state -> 'scope', sync_state ->> 'signature', sync_state -> 'overwritten' "
        f"FROM ybload.load_records WHERE synced_table = {table} AND NOT ({_state_of(table, state.scope)})"
    ):
        if Region.from_json(scope).overlaps(written, columns):
            change = _amend(overwritten=(Region.from_json(overwritten) | written).to_json())
            keeps = signature == state.signature and not state.scope.is_whole
            statements.append(
                f"UPDATE ybload.load_records SET {change if keeps else _FORGET} WHERE id = {load}"
            )
    session.queue("; ".join(statements))


def note_other_load(table: Table, *, bad_rows: bool) -> str:
    """Return SQL by which a load that is no sync makes the next sync read everything.

    Rows from a `.bad` file stand in for rows of the synced files, so they stay until a file has changed.
    Since they may have been given any partition, that sync reads everything.
    """
    change = _amend(columns=[], reloaded=True) if bad_rows else _FORGET
    written = _behind_view(table.oid) if table.kind == "v" else _relatives(table.oid)
    return f"UPDATE ybload.load_records SET {change} WHERE {written}"


def note_cascades(session: Session, table: int, keys: Sequence[str], *, deleted: bool, updated: bool) -> None:
    """Make the next sync read everything for each table in which foreign keys may have changed rows."""
    session.queue(
        f"UPDATE ybload.load_records SET {_FORGET} WHERE NOT {_relatives(table)} "
        f"AND synced_table IN ({cascade_targets(table, keys, deleted=deleted, updated=updated)})"
    )


def latest_since(session: Session, table: int, load: int) -> int | None:
    """Return the last sync to write to the table's rows, if it did so after `load` began."""
    latest: int | None = session.value(
        f"SELECT id FROM ybload.load_records WHERE {_relatives(table)} "
        f"AND finished_at >= (SELECT started_at FROM ybload.load_records WHERE id = {load}) "
        "ORDER BY finished_at DESC LIMIT 1"
    )
    return latest


def forget_files(session: Session, load: int, table: int, names: Collection[str] | None) -> None:
    """Drop earlier records of the files whose rows a sync replaces: those with these names, or else all."""
    named = "" if names is None else f" AND source = ANY (ARRAY[{', '.join(map(literal, names))}]::text[])"
    session.queue(
        "UPDATE ybload.files SET table_id = NULL "
        f"WHERE table_id = ANY ({descendants(table)}) AND load_id <> {load}{named}"
    )


def _state_of(table: int, scope: Region) -> str:
    return f"synced_table = {table} AND sync_state -> 'scope' = {literal(json.dumps(scope.to_json()))}"


def _relatives(table: int) -> str:
    return f"synced_table = ANY ({lineage(table)})"


def _behind_view(view: int) -> str:
    return (
        f"synced_table IN (WITH RECURSIVE used (oid) AS (SELECT {view}::oid UNION "
        "SELECT refobjid FROM used JOIN pg_rewrite r ON ev_class = used.oid JOIN pg_depend ON objid = r.oid "
        "WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass) "
        "TABLE used UNION SELECT relid::oid FROM used, pg_partition_tree(oid) "
        "UNION SELECT relid::oid FROM used, pg_partition_ancestors(oid))"
    )


def _amend(**changes: object) -> str:
    return f"sync_state = sync_state || {literal(json.dumps(changes))}"


def _encoded(state: SyncState) -> dict[str, Any]:
    files = [(*file[:-1], [value for _, value in file.partition]) for file in state.files]
    regions = {name: value.to_json() for name, value in vars(state).items() if isinstance(value, Region)}
    return vars(state) | regions | {"files": files}


def _decoded(stored: dict[str, Any]) -> SyncState:
    columns = stored["columns"]
    files = [
        SyncedFile(name, size, stamp, digest, tuple(zip(columns, values, strict=False)))
        for name, size, stamp, digest, values in stored["files"]
    ]
    regions: dict[str, Any] = {
        name: Region.from_json(stored[name]).by_columns(columns)
        for name in ("shared", "unsettled", "overwritten")
    }
    return replace(SyncState(**stored | regions), scope=Region.from_json(stored["scope"]), files=files)
