"""Keeping foreign keys' actions, such as ON DELETE CASCADE, from undoing rows that a run's sources hold.

A cascade may pass through any tables, so it is not predicted. A `Watch` learns from the server's statistics
whether one has touched a table, and only then are the rows that have to stay looked for. A merge knows those
by their keys (`held_rows.py`). A sync and a plain insert know them by the transaction that wrote them.
Another server shows neither statistics nor transactions, so there all the rows are compared.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple
from uuid import uuid4

from ybload.errors import DatabaseError
from ybload.loader.write.held_rows import HeldRows
from ybload.postgres.cascades import read_storage
from ybload.postgres.catalog import Table
from ybload.postgres.session import Session
from ybload.postgres.transactions import full_id, savepoint_id
from ybload.sql import quote

# NULL if the server does not count.
_TOUCHED = """
SELECT sum(pg_stat_get_xact_tuples_deleted(oid) + pg_stat_get_xact_tuples_updated(oid))
FROM unnest(ARRAY{tables}::oid[]) oid WHERE current_setting('track_counts')::bool AND {local}
"""
_FACTS = """
SELECT oid::regclass::text, has_table_privilege(oid, 'SELECT') AND NOT row_security_active(oid), ({touched})
FROM pg_class WHERE oid = {oid}
"""


class RowsUndone(DatabaseError):
    """A cascade has removed or changed rows that have to stay, or may have."""


class Watch:
    """Notices the deletes and updates in a table from now on."""

    def __init__(self, session: Session, table: int) -> None:
        self._session, self.storage = session, read_storage(session, table)
        self._touches = _TOUCHED.format(tables=self.storage.parts, local=not self.storage.servers)
        facts = _FACTS.format(oid=table, touched=self._touches)
        [(self.name, self.readable, self._touched)] = session.rows(facts)

    def check(self, lost: Callable[[], int], *, own: int = 0, cause: str | None = None) -> bool:
        """Return whether more than the `own` rows that we wrote have been touched. Raise if any are `lost`.

        `cause` is the table that was written to, if it may be another.
        """
        if self._touched is not None and self._session.value(self._touches) == self._touched + own:
            return False
        changes = f"The changes to {cause or self.name}"
        if not self.readable:
            raise RowsUndone(
                f"{changes} cascade to {self.name}, and may have undone its load",
                [f"To tell, the role needs SELECT on all the rows of {self.name}."],
            )
        if (count := lost()) > 0:
            raise RowsUndone(
                f"{changes} would cascade to {count} row(s) that the sources of {self.name} have",
                [
                    "Through a foreign key, they depend on a row that is deleted or a value that is changed.",
                    "Make the sources agree: remove those rows too, or have them refer to what stays.",
                ],
            )
        return True


class Loaded(NamedTuple):
    """A table that has had its load."""

    oid: int
    synced: bool
    """If True, all its rows must stay as they are. Otherwise those must that are held or that we wrote."""
    held: HeldRows | None = None
    leaving: str | None = None
    """SQL that its row `t` is meant to be deleted."""


def new_mark(session: Session) -> int:
    """Return a transaction id that is above those of all savepoints so far, and below all later ones."""
    session.run("SAVEPOINT mark; CREATE TEMPORARY TABLE ybload$mark ()")
    mark = savepoint_id(session)
    session.run("ROLLBACK TO mark; RELEASE mark")
    return mark


@contextmanager
def keeping_rows(
    session: Session, tables: Sequence[Loaded], began: int, cause: str, own: Callable[[], int] = lambda: 0
) -> Iterator[None]:
    """Raise if the block, which writes to the table `cause`, removes or changes a row that has to stay.

    `began` is the mark from before the first row. `own` counts those rows that the block means to delete.
    """
    if not tables:
        yield
        return
    mark = new_mark(session)
    guards = [guard for table in tables for guard in _guards(session, table, began, mark)]
    # So that each row which the block changes gets an id above the mark.
    session.run("SAVEPOINT step")
    yield
    session.run("RELEASE step")
    for guard in guards:
        guard.check(cause, own())


def delete_only(session: Session, table: Table, statement: str) -> int:
    """Run a DELETE and count its rows. Raise if it cascades to any other row of the table."""
    deleted = 0
    watched = [Loaded(table.oid, synced=True)] if table.deletes_cascade_back else []
    with keeping_rows(session, watched, 0, table.name, lambda: deleted):
        deleted = session.run(statement)
    return deleted


def _guards(session: Session, table: Loaded, began: int, mark: int) -> Iterator["_RowCount | _RowHashes"]:
    watch = Watch(session, table.oid)
    if watch.storage.servers:
        yield _RowHashes(session, watch, table)
        return
    yield _RowCount(session, watch, table, began, mark)
    if watch.storage.is_view:
        # A view does not show who wrote a row, and may not show the row at all.
        for oid in watch.storage.roots:
            yield _RowCount(session, Watch(session, oid), Loaded(oid, synced=False), began, mark)


class _RowHashes:
    """The rows of a table that is on another server, at least in part. All of them have to stay."""

    def __init__(self, session: Session, watch: Watch, table: Loaded) -> None:
        self._session, self._watch = session, watch
        # Unlike a staging table, this one outlasts a load's savepoint.
        self._before = quote("pg_temp", f"ybload before {table.oid}")
        self._hashes = f"SELECT md5(ROW(t.*)::text)::uuid FROM {watch.name} t"
        if watch.readable:
            staying = f"{self._hashes} WHERE NOT {table.leaving or 'false'}"
            session.run(f"CREATE TEMPORARY TABLE {self._before} ON COMMIT DROP AS {staying}")

    def check(self, cause: str, own: int) -> None:
        # Nothing is counted, so the watch can only object to a table that the role cannot read.
        self._watch.check(lambda: 0, cause=cause)
        gone = self._session.value(f"SELECT count(*) FROM (TABLE {self._before} EXCEPT ALL {self._hashes}) t")
        self._session.run(f"DROP TABLE {self._before}")
        if gone > own:
            name = self._watch.name
            raise RowsUndone(
                f"The changes to {cause} would cascade to {gone - own} row(s) of {name}",
                [
                    "On another server, ybload cannot tell the rows of this run from older ones.",
                    f"First delete or change those rows of {name}, in a run of its own.",
                ],
            )


class _RowCount:
    """The number of a table's rows that have to stay, as it was at the `mark`."""

    def __init__(self, session: Session, watch: Watch, table: Loaded, began: int, mark: int) -> None:
        self._session, self._held = session, table.held
        self._watch, self._cursor = watch, f"ybload_before_{uuid4().hex}"
        # A row that is visible though its transaction is in progress is our own.
        writer = full_id("t.xmin")
        ours = f"txid_status({writer}) = 'in progress'"
        if watch.storage.is_view:
            stays = "false"
        elif table.synced:
            stays = f"{writer} <= {mark}"
        else:
            stays = f"CASE WHEN {writer} BETWEEN {began} AND {mark} THEN {ours} END"
        if table.held:
            stays += f" AND NOT {table.held.has_key}"
        if table.leaving:
            stays += f" AND NOT {table.leaving}"
        self._count = f"SELECT count(*) FROM {self._watch.name} t WHERE {stays}"
        if self._watch.readable:
            # A cursor keeps the present state, and costs nothing unless it is fetched.
            session.run(f"DECLARE {self._cursor} CURSOR FOR {self._count}")

    def check(self, cause: str, own: int) -> None:
        self._watch.check(lambda: self._lost() - own, own=own, cause=cause)
        if self._watch.readable:
            self._session.run(f"CLOSE {self._cursor}")

    def _lost(self) -> int:
        fewer: int = self._session.value(f"FETCH {self._cursor}") - self._session.value(self._count)
        return fewer + (self._held.lost(self._session) if self._held else 0)
