"""Which rows of which files a table has received. These records commit with the rows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ybload.history.digests import Digests
from ybload.history.schema import exists, version_of
from ybload.postgres.partitions import descendants, partition_tree
from ybload.postgres.session import Session
from ybload.row_ranges import RowRanges
from ybload.sql import literal
from ybload.storage.source import Source

_Row = Sequence[str | int | None]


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
    rows: list[tuple[int, int | None]] = field(default_factory=list)
    """The first and last number of each committed range. None means to the end."""


def loaded_files(session: Session, table: int) -> list[LoadedFile]:
    """Return the records that count for a table, which are those of its partition tree, oldest first."""
    return _files(session, f"table_id = ANY ({partition_tree(table)})")


def former_parents_files(session: Session, table: int) -> list[LoadedFile]:
    """Return the records of loads into a parent from which the table has since been detached."""
    if version_of(session) == 1:
        return []
    loads = f"SELECT id FROM ybload.load_records WHERE partitions && {descendants(table)}"
    return _files(session, f"load_id IN ({loads}) AND table_id <> ALL ({partition_tree(table)})")


def _files(session: Session, condition: str) -> list[LoadedFile]:
    # A dry run does not upgrade the schema.
    identity, is_empty = ("identity", "is_empty") if version_of(session) > 1 else ("NULL", "false")
    files: dict[int, LoadedFile] = {}
    for entry, first, last, *values in session.rows(
        f"SELECT entry, first_row, last_row, load_id, source, {identity}, size, stamp, sha256, "
        f"{is_empty} OR size = 0 FROM ybload.files JOIN ybload.file_rows USING (load_id, source) "
        f"WHERE {condition} AND stamp <> '' ORDER BY entry"
    ):
        files.setdefault(entry, LoadedFile(*values)).rows.append((first, last))
    return list(files.values())


def record_files(
    session: Session,
    load: int,
    table: int,
    sources: Mapping[int, Source],
    digests: Digests,
    with_rows: Collection[int],
) -> None:
    """Record a transaction's sources. `with_rows` has the indexes of those in which it found a row."""
    _insert(
        session,
        "files AS old (load_id, table_id, source, identity, size, stamp, sha256, is_empty)",
        [
            (
                *(load, table, source.name, source.identity, source.size, source.stamp),
                *(digests.of(index), index not in with_rows),
            )
            for index, source in sources.items()
        ],
        "ON CONFLICT (load_id, source) DO UPDATE "
        "SET entry = DEFAULT, is_empty = old.is_empty AND excluded.is_empty",
    )
    session.run(
        f"UPDATE ybload.load_records SET partitions = {descendants(table)} "
        f"WHERE id = {load} AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = {table}::oid)"
    )


def record_rows(session: Session, load: int, names: Mapping[int, str], ranges: RowRanges) -> None:
    rows = [(load, names[index], first, last) for index, first, last in ranges.by_source()]
    _insert(session, "file_rows", rows)


def record_unloaded(session: Session, load: int, sources: Iterable[Source]) -> None:
    """Record the sources of a load that failed. With no table and no rows, they never count as loaded."""
    rows = [(load, source.name, source.size, "") for source in sources]
    _insert(session, "files (load_id, source, size, stamp)", rows, "ON CONFLICT DO NOTHING")


def restamp(session: Session, files: Iterable[tuple[LoadedFile, Source]]) -> None:
    """Note the stamps and identities that unchanged files have now, so that no later run reads them."""
    if rows := [(file.load_id, file.name, source.stamp, source.identity) for file, source in files]:
        session.run(
            "UPDATE ybload.files SET stamp = new.stamp, identity = new.identity "
            f"FROM ({_values(rows)}) AS new (load_id, source, stamp, identity) "
            "WHERE files.load_id = new.load_id AND files.source = new.source"
        )


def latest_load(session: Session, table: int) -> int | None:
    """Return the load that most recently committed rows to the table's partition tree."""
    load: int | None = session.value(
        f"SELECT load_id FROM unnest({partition_tree(table)}) AS member, LATERAL (SELECT load_id, entry "
        "FROM ybload.files WHERE table_id = member ORDER BY entry DESC LIMIT 1) AS latest "
        "ORDER BY entry DESC LIMIT 1"
    )
    return load


def forget(session: Session, table: int) -> bool:
    """Drop the records of a table that is being emptied, and of its partitions.

    Return False if there is history that the role cannot change. A parent's records stay, since those
    files may have rows in other partitions.
    """
    if not exists(session):
        return True
    if not session.value(
        "SELECT has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(oid, 'UPDATE') "
        "AND has_table_privilege(oid, 'SELECT') FROM pg_class "
        "WHERE relname = 'files' AND relnamespace = 'ybload'::regnamespace"
    ):
        return False
    session.run(f"UPDATE ybload.files SET table_id = NULL WHERE table_id = ANY ({descendants(table)})")
    return True


def _insert(session: Session, target: str, rows: Sequence[_Row], suffix: str = "") -> None:
    if rows:
        session.run(f"INSERT INTO ybload.{target} {_values(rows)} {suffix}")


def _values(rows: Sequence[_Row]) -> str:
    return "VALUES " + ", ".join(f"({', '.join(map(literal, row))})" for row in rows)
