"""Read-only transactions that see one snapshot.

The first is READ COMMITTED on purpose. Its COPY is one statement, so it has one snapshot, which is taken
after the locks are. A REPEATABLE READ snapshot would date from before any wait for a lock, and would find
the table empty if it had waited for a load that replaces the rows.
"""

from contextlib import ExitStack

from ybload.errors import DatabaseError
from ybload.postgres.session import Session
from ybload.report.log import Log
from ybload.sql import literal
from ybload.threads import core_count
from ybload.unloader.query import TID_RANGE_SCAN_VERSION, Query

PAGES_PER_CONNECTION = 4096
"""32 MB, or about 0.2 s of a backend's work: less is not worth another connection and another file."""
DEFAULT_MAX_CONNECTIONS = 3
"""Python receives rows three times as fast as a backend sends them, so more backends would only wait."""


def begin(session: Session, isolation: str = "READ COMMITTED") -> None:
    session.begin()
    session.run(
        f"SET TRANSACTION ISOLATION LEVEL {isolation}, READ ONLY; "
        "SET LOCAL bytea_output = hex; SET LOCAL IntervalStyle = postgres; "
        "SET LOCAL synchronize_seqscans = off"
    )


def readers(first: Session, query: Query, asked: int | None, resources: ExitStack, log: Log) -> list[Session]:
    """The sessions that read the rows: `first` alone, or several others while it holds their snapshot."""
    wanted = asked or min(core_count(), DEFAULT_MAX_CONNECTIONS, (query.pages or 0) // PAGES_PER_CONNECTION)
    if wanted <= 1:
        return [first]
    found: list[Session] = []
    obstacle = _obstacle(first, query)
    try:
        snapshot = None if obstacle else first.value("SELECT pg_catalog.pg_export_snapshot()")
        while snapshot and len(found) < wanted:
            found.append(_join_snapshot(first, snapshot, query, resources))
    except DatabaseError as error:
        obstacle = error.message
    if obstacle:
        count = len(found) or 1
        log.info("connections", f"Using {count} of {wanted} connections: {obstacle}", connections=count)
    return found or [first]


def _obstacle(first: Session, query: Query) -> str | None:
    """Why only one connection can read the rows, or None."""
    if query.pages is None:
        return "only an ordinary table or a materialized view can be shared out"
    if first.version < TID_RANGE_SCAN_VERSION:
        return "sharing a table out needs PostgreSQL 14"
    if first.value("SELECT pg_catalog.pg_backend_pid()") != first.connection.info.backend_pid:
        return "a pooler could keep the others waiting for the first"
    return None


def _join_snapshot(first: Session, snapshot: str, query: Query, resources: ExitStack) -> Session:
    with ExitStack() as cleanup:
        session = cleanup.enter_context(Session(first.endpoint, first.cancel_token))
        begin(session, "REPEATABLE READ")
        # Waiting for the lock would mean waiting behind someone who waits for `first`.
        session.run(
            f"SET TRANSACTION SNAPSHOT {literal(snapshot)}; SET LOCAL enable_seqscan = off; "
            f"SET LOCAL lock_timeout = 200; SELECT * FROM ONLY {query.table} LIMIT 0"
        )
        resources.push(cleanup.pop_all())
    return session
