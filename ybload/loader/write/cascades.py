"""Keeping foreign keys' actions, such as ON DELETE CASCADE, from undoing rows that a run's sources hold.

A cascade may pass through any tables, so it is not predicted. A `Watch` learns from the server's statistics
whether one has touched a table, and only then are the rows that have to stay looked for. A merge knows those
by their keys (`held_rows.py`). A sync and a plain insert know them by the transaction that wrote them.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ybload.errors import DatabaseError
from ybload.loader.write.held_rows import HeldRows
from ybload.postgres.catalog import Table
from ybload.postgres.partitions import descendants
from ybload.postgres.references import PostponedDeletes
from ybload.postgres.session import Session
from ybload.postgres.transactions import full_id, savepoint_id

# NULL if the server does not count.
_TOUCHED = """
SELECT sum(pg_stat_get_xact_tuples_deleted(oid) + pg_stat_get_xact_tuples_updated(oid))
FROM unnest({tables}) oid WHERE current_setting('track_counts')::bool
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
        self._session, self._touches = session, _TOUCHED.format(tables=descendants(table))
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
    postponed: PostponedDeletes | None = None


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
    counts = [_RowCount(session, table, began, mark) for table in tables]
    # So that each row which the block changes gets an id above the mark.
    session.run("SAVEPOINT step")
    yield
    session.run("RELEASE step")
    for count in counts:
        count.check(cause, own())


def delete_only(session: Session, table: Table, statement: str) -> int:
    """Run a DELETE and count its rows. Raise if it cascades to any other row of the table."""
    deleted = 0
    watched = [Loaded(table.oid, synced=True)] if table.deletes_cascade_back else []
    with keeping_rows(session, watched, 0, table.name, lambda: deleted):
        deleted = session.run(statement)
    return deleted


class _RowCount:
    """The number of a table's rows that have to stay, as it was at the `mark`."""

    def __init__(self, session: Session, table: Loaded, began: int, mark: int) -> None:
        self._session, self._held = session, table.held
        self._watch, self._cursor = Watch(session, table.oid), f"ybload_before_{table.oid}_{mark}"
        # A row that is visible though its transaction is in progress is our own.
        writer = full_id("t.xmin")
        ours = f"txid_status({writer}) = 'in progress'"
        if table.synced:
            stays = f"{writer} <= {mark}"
        else:
            stays = f"CASE WHEN {writer} BETWEEN {began} AND {mark} THEN {ours} END"
        if table.held:
            stays += f" AND NOT {table.held.has_key}"
        if table.postponed and (waiting := table.postponed.waiting(session)):
            stays += f" AND NOT {waiting}"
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
