"""Which rows of which files a table has received. These records commit with the rows."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ybload.history.digests import Digests
from ybload.history.later_loads import BAD_FILE_NAME
from ybload.history.schema import exists, version_of
from ybload.postgres.partitions import ancestors, descendants, lineage
from ybload.postgres.session import Session
from ybload.row_ranges import RowRanges
from ybload.sql import literal
from ybload.storage.source import Source

_Row = Sequence[str | int | None]

# When a partition is replaced, a row of `files` with this load id and its oid as `source` notes the `entry`.
_REPLACED = 0


@dataclass(slots=True)
class LoadedFile:
    """One load's record of one file."""

    load_id: int
    name: str
    identity: str | None
    """The source's identity at that time. Version 1 of the schema did not record it."""
    size: int | None
    stamp: str
    digest: str | None
    is_empty: bool
    """True if the load found no row in the file, good or bad."""
    lake_table: str | None
    """The lake table that it was a data file of."""
    entry: int
    """The record's place in the order of all records."""
    replaced_at: int
    """The place in that order at which its table, if a partition, was last replaced. Otherwise 0."""
    row_filter: list[str] | None
    """The parts of --where that may have ruled out some of its rows."""
    found_by: str | None
    """The directory or glob that the load found it by."""
    columns: list[str] | None
    """The names of its table's columns, if the record is of version 1, which did not note `is_empty`."""
    rows: list[tuple[int, int | None]] = field(default_factory=list)
    """The first and last number of each committed range. None means to the end."""

    @property
    def has_own_rows(self) -> bool:
        """False for an empty file, and for a `.bad` file, whose rows stand in for those of others."""
        return not (self.is_empty or re.search(BAD_FILE_NAME, self.name))


class Rename(NamedTuple):
    """A loaded file that has become a source of another name, and may have been compressed."""

    records: Sequence[LoadedFile]
    source: Source
    digest: str | None


def loaded_files(session: Session, table: int) -> list[LoadedFile]:
    """Return the records that count for a table, oldest first.

    They are its own, its partitions', and those of loads into a parent whose rows it has kept since.
    """
    return _files(session, _counts_for(session, table))[0]


def doubtful_files(session: Session, table: int) -> tuple[list[LoadedFile], list[LoadedFile]]:
    """Return the records of parents, past or present, and of partitions that may no longer hold for a table.

    Version 1 kept a partition's records when its parent was replaced.
    """
    below, above = f"table_id = ANY ({descendants(table)})", f"table_id = ANY ({ancestors(table)})"
    if version_of(session) > 1:
        above += f" OR {_loaded_through(descendants(table))} AND NOT {below}"
    uncounted = f"NOT ({_counts_for(session, table)})"
    of_parents, of_partitions = _files(session, f"({above}) AND {uncounted}", f"{below} AND {uncounted}")
    return of_parents, of_partitions


def _counts_for(session: Session, table: int) -> str:
    if version_of(session) == 1:
        return f"table_id = {table}::oid"
    return (
        f"table_id = ANY ({lineage(table)}) AND (table_id = {table}::oid "
        f"OR counts_for_parents AND table_id = ANY ({descendants(table)}) "
        f"OR {_loaded_through(f'ARRAY[{table}::oid]')} AND entry > {_replaced_at(table)})"
    )


def _loaded_through(tables: str) -> str:
    """Return a condition for the records of loads into a table that had one of these as a partition."""
    return f"load_id IN (SELECT id FROM ybload.load_records WHERE partitions && {tables})"


def _replaced_at(table: int | str) -> str:
    return (
        f"coalesce((SELECT entry FROM ybload.files AS replaced WHERE replaced.load_id = {_REPLACED} "
        f"AND replaced.source = {table}::oid::text), 0)"
    )


def _files(session: Session, *conditions: str) -> list[list[LoadedFile]]:
    """Return the records that meet each condition."""
    # A dry run does not upgrade the schema, nor does a role that does not own it.
    newer = version_of(session) > 1
    identity, is_empty, lake = ("identity", "is_empty", "lake_table") if newer else ("NULL", "false", "NULL")
    last, older = ("row_filter, found_by", "NOT counts_for_parents") if newer else ("NULL, NULL", "true")
    # As a join, the names are found once for each table.
    columns = (
        "(SELECT attrelid, array_agg(attname::text) AS names FROM pg_attribute WHERE attnum > 0 "
        f"AND attrelid IN (SELECT table_id FROM ybload.files WHERE {older}) GROUP BY 1) columns "
        f"ON attrelid = table_id AND {older}"
    )
    queries = [
        f"SELECT entry, first_row, last_row, load_id, source, {identity}, size, stamp, sha256, "
        f"{is_empty} OR size = 0, {lake}, entry, {_replaced_at('files.table_id')}, {last}, names "
        f"FROM ybload.files JOIN ybload.file_rows USING (load_id, source) LEFT JOIN {columns} "
        f"WHERE {condition} AND stamp <> '' ORDER BY entry"
        for condition in conditions
    ]
    session.read_ahead(*queries[1:])
    return [_grouped(session.rows(query)) for query in queries]


def _grouped(rows: Iterable[tuple[Any, ...]]) -> list[LoadedFile]:
    files: dict[int, LoadedFile] = {}
    for entry, first, last, *values in rows:
        files.setdefault(entry, LoadedFile(*values)).rows.append((first, last))
    return list(files.values())


def record_files(
    session: Session,
    load: int,
    table: int,
    sources: Mapping[int, Source],
    digests: Digests,
    with_rows: Collection[int],
    *,
    also: str = "",
) -> None:
    """Record a transaction's sources. `with_rows` has the indexes of those in which it found a row.

    The statements are queued. So is the SQL in `also`, unless the schema is of version 1.
    """
    columns = "load_id, table_id, source, size, stamp, sha256"
    again = "ON CONFLICT (load_id, source) DO UPDATE SET entry = DEFAULT"
    rows = [
        (
            *(load, table, source.name, source.size, source.stamp, digests.of(index)),
            *(source.identity, index not in with_rows, source.lake_table, source.found_by),
        )
        for index, source in sources.items()
    ]
    if version_of(session) == 1:
        _insert(session, f"files ({columns})", [row[:-4] for row in rows], again)
        return
    again += ", is_empty = old.is_empty AND excluded.is_empty"
    _insert(session, f"files AS old ({columns}, identity, is_empty, lake_table, found_by)", rows, again)
    session.queue(
        f"UPDATE ybload.load_records SET partitions = {descendants(table)} "
        f"WHERE id = {load} AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = {table}::oid); {also}"
    )


def record_rows(session: Session, load: int, names: Mapping[int, str], ranges: RowRanges) -> None:
    rows = [(load, names[index], first, last) for index, first, last in ranges.by_source()]
    _insert(session, "file_rows", rows)


def record_unloaded(session: Session, load: int, sources: Iterable[Source]) -> None:
    """Queue a record of a failed load's sources. With no table and no rows, they never count as loaded."""
    rows = [(load, source.name, source.size, "") for source in sources]
    _insert(session, "files (load_id, source, size, stamp)", rows, "ON CONFLICT DO NOTHING")


def restamp(session: Session, files: Iterable[tuple[LoadedFile, Source]]) -> None:
    """Note the stamps and identities that unchanged files have now, so that no later run reads them."""
    if rows := [(file.load_id, file.name, source.stamp, source.identity) for file, source in files]:
        identity = ", identity = new.identity" if version_of(session) > 1 else ""
        session.run(
            f"UPDATE ybload.files SET stamp = new.stamp{identity} "
            f"FROM ({_values(rows)}) AS new (load_id, source, stamp, identity) "
            "WHERE files.load_id = new.load_id AND files.source = new.source"
        )


def record_renames(session: Session, renames: Iterable[Rename]) -> None:
    """Point the records of renamed files at their sources, so that no later run reads those."""
    rows = [
        (file.load_id, file.name, source.identity, source.stamp, source.size, digest, records[-1].digest)
        for records, source, digest in renames
        for file in records
    ]
    if rows and version_of(session) > 1:
        session.run(
            "UPDATE ybload.files SET identity = new.identity, stamp = new.stamp, size = new.size, "
            "sha256 = CASE sha256 WHEN was THEN digest ELSE sha256 END "
            f"FROM ({_values(rows)}) AS new (load_id, source, identity, stamp, size, digest, was) "
            "WHERE files.load_id = new.load_id AND files.source = new.source"
        )


def latest_load(session: Session, table: int) -> int | None:
    """Return the load that most recently committed rows to the table, or to one above or below it."""
    load: int | None = session.value(
        f"SELECT load_id FROM unnest({lineage(table)}) AS member, LATERAL (SELECT load_id, entry "
        "FROM ybload.files WHERE table_id = member ORDER BY entry DESC LIMIT 1) AS latest "
        "ORDER BY entry DESC LIMIT 1"
    )
    return load


def rows_given(session: Session, loads: Collection[int]) -> int | None:
    """Return the most rows, good or bad, that these loads stand for. None if one has no final count."""
    [(counted, rows)] = session.rows(
        "SELECT count(*), sum(rows_loaded + rows_bad)::int8 FROM ybload.load_records "
        f"WHERE state = 'succeeded' AND id IN ({', '.join(map(str, loads))})"
    )
    return rows if counted == len(loads) else None


def forget(session: Session, table: int) -> bool:
    """Drop the records of a table that is being emptied, and of its partitions.

    Return False if there is history that the role cannot change. A parent's records stay, since those
    files may have rows in other partitions, but they stop counting for this one.
    """
    if not exists(session):
        return True
    if not session.value(
        "SELECT has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(oid, 'UPDATE') "
        "AND has_table_privilege(oid, 'SELECT') AND has_table_privilege(oid, 'INSERT') FROM pg_class "
        "WHERE relname = 'files' AND relnamespace = 'ybload'::regnamespace"
    ):
        return False
    session.run(f"UPDATE ybload.files SET table_id = NULL WHERE table_id = ANY ({descendants(table)})")
    session.run(
        f"INSERT INTO ybload.files (load_id, source, stamp) SELECT {_REPLACED}, oid::text, '' FROM pg_class "
        f"WHERE relispartition AND oid = ANY ({descendants(table)}) "
        "ON CONFLICT (load_id, source) DO UPDATE SET entry = DEFAULT"
    )
    return True


def _insert(session: Session, target: str, rows: Sequence[_Row], suffix: str = "") -> None:
    if rows:
        session.queue(f"INSERT INTO ybload.{target} {_values(rows)} {suffix}")


def _values(rows: Sequence[_Row]) -> str:
    return "VALUES " + ", ".join(f"({', '.join(map(literal, row))})" for row in rows)
