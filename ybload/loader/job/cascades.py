"""Keeping foreign keys' actions, such as ON DELETE CASCADE, from undoing what a job has loaded.

A cascade may pass through any tables, so it is not predicted. A table's rows are counted as they were before
a step and as they are after it, but only if the server's statistics show that the step has touched the table.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ybload.errors import DatabaseError
from ybload.postgres.partitions import descendants, lineage
from ybload.postgres.references import PostponedDeletes, cascade_targets
from ybload.postgres.session import Session
from ybload.postgres.transactions import full_id, savepoint_id

# NULL if the server does not count.
_TOUCHED = """
SELECT sum(pg_stat_get_xact_tuples_deleted(oid) + pg_stat_get_xact_tuples_updated(oid))
FROM unnest({tables}) oid WHERE current_setting('track_counts')::bool
"""
_FACTS = """
SELECT oid::regclass::text, has_table_privilege(oid, 'SELECT') AND NOT row_security_active(oid)
FROM pg_class WHERE oid = {oid}
"""


class Loaded(NamedTuple):
    """A table that has had its load."""

    oid: int
    synced: bool
    """If True, all its rows must stay as they are, and otherwise only those that the job wrote."""
    postponed: PostponedDeletes | None


def reached_from(session: Session, table: int, *, deleted: bool, updated: bool) -> set[int]:
    return {oid for (oid,) in session.rows(cascade_targets(table, [], deleted=deleted, updated=updated))}


def returns_to(session: Session, reached: set[int], tables: Sequence[int]) -> bool:
    """Whether a cascade goes on to one of the job's `tables` from a `reached` table that is none of them."""
    if reached.isdisjoint(tables):
        return False
    outside = reached - {*session.value(f"SELECT {' || '.join(map(lineage, tables))}")}
    return any(reached_from(session, oid, deleted=True, updated=True) & {*tables} for oid in outside)


def new_mark(session: Session) -> int:
    """Return a transaction id that is above those of all savepoints so far, and below all later ones."""
    session.run("SAVEPOINT mark; CREATE TEMPORARY TABLE ybload$mark ()")
    mark = savepoint_id(session)
    session.run("ROLLBACK TO mark; RELEASE mark")
    return mark


@contextmanager
def keeping_rows(session: Session, tables: Sequence[Loaded], began: int, cause: str) -> Iterator[None]:
    """Raise if the block, which writes to the table `cause`, removes or changes a row that has to stay.

    `began` is the mark from before the job's first row.
    """
    if not tables:
        yield
        return
    mark = new_mark(session)
    watches = [_Watch(session, table, began, mark) for table in tables]
    # So that each row which the block changes gets an id above the mark.
    session.run("SAVEPOINT step")
    yield
    session.run("RELEASE step")
    for watch in watches:
        watch.check(cause)


class _Watch:
    def __init__(self, session: Session, table: Loaded, began: int, mark: int) -> None:
        self._session, self._cursor = session, f"ybload_before_{table.oid}"
        [(self._name, self._readable)] = session.rows(_FACTS.format(oid=table.oid))
        self._touches = _TOUCHED.format(tables=descendants(table.oid))
        self._touched = session.value(self._touches)
        # A row that is visible though its transaction is in progress is our own.
        writer = full_id("t.xmin")
        ours = f"txid_status({writer}) = 'in progress'"
        if table.synced:
            stays = f"{writer} <= {mark}"
        else:
            stays = f"CASE WHEN {writer} BETWEEN {began} AND {mark} THEN {ours} END"
        if table.postponed and (waiting := table.postponed.waiting(session)):
            stays += f" AND NOT {waiting}"
        self._count = f"SELECT count(*) FROM {self._name} t WHERE {stays}"
        if self._readable:
            # A cursor keeps the present state, and costs nothing unless it is fetched.
            session.run(f"DECLARE {self._cursor} CURSOR FOR {self._count}")

    def check(self, cause: str) -> None:
        session = self._session
        if self._touched is None or session.value(self._touches) != self._touched:
            if not self._readable:
                raise DatabaseError(
                    f"The changes to {cause} cascade to {self._name}, and may have undone its load",
                    [f"To tell, the role needs SELECT on all the rows of {self._name}."],
                )
            if (lost := session.value(f"FETCH {self._cursor}") - session.value(self._count)) > 0:
                raise DatabaseError(
                    f"The changes to {cause} would cascade to {lost} row(s) that the sources of "
                    f"{self._name} have",
                    ["Make the sources of the two tables agree."],
                )
        if self._readable:
            session.run(f"CLOSE {self._cursor}")
