"""Looking at recorded loads, and cancelling one."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

from ybload.cancel import CancelToken
from ybload.errors import DatabaseError
from ybload.history.record import request_cancel
from ybload.history.schema import ADDED_COUNTS, open_schema, upgrade, version_of
from ybload.options.shared import ConnectionOptions
from ybload.postgres.endpoint import open_endpoint
from ybload.postgres.session import Session
from ybload.sql import literal, shown_table

LoadRow = dict[str, Any]
COLUMNS = (
    "id, label, table_name, user_name, state, progress, rows_scanned, rows_bad, rows_loaded, rows_skipped, "
    "bytes_read, bytes_written, started_at, finished_at, error, bad_row_file, first_bad_row, "
) + ", ".join([*ADDED_COUNTS, "snapshots"])
CANCEL_TIMEOUT = 15.0
_ALSO_FAILED = ("killed", "partial", "unknown")
"""The further states that `--state failed` finds, so that a monitor does not miss a killed load."""


def list_loads(
    options: ConnectionOptions,
    *,
    table: str | None = None,
    label: str | None = None,
    states: Collection[str] = (),
    limit: int | None = None,
) -> list[LoadRow]:
    """Return the recorded loads, newest first."""
    conditions = ["true" if label is None else f"label = {literal(label)}"]
    if table is not None:
        name = literal(shown_table(table))
        conditions.append(f"(table_name = {name} OR right(table_name, length({name}) + 1) = '.' || {name})")
    if states:
        wanted = [*states, *(_ALSO_FAILED if "failed" in states else ())]
        conditions.append(f"state IN ({', '.join(map(literal, wanted))})")
    clauses = f"{' AND '.join(conditions)} ORDER BY id DESC LIMIT {literal(limit)}"
    with _connect(options) as session:
        return _loads(session, clauses) if open_schema(session, create=False) else []


def show_load(options: ConnectionOptions, id: int) -> LoadRow:
    with _connect(options) as session:
        load = _load(session, id)
        files = session.rows(
            "SELECT source, size, string_agg(concat(first_row, '-', last_row), ', ' ORDER BY first_row) "
            "FILTER (WHERE first_row IS NOT NULL) "
            f"FROM ybload.files LEFT JOIN ybload.file_rows USING (load_id, source) WHERE load_id = {id} "
            "GROUP BY source, size ORDER BY source"
        )
    return load | {"files": [dict(zip(("source", "size", "rows"), row, strict=True)) for row in files]}


def cancel_load(options: ConnectionOptions, id: int) -> LoadRow:
    """Ask a running load to stop, and wait until it has."""
    with _connect(options) as session:
        load = _load(session, id)
        if load["state"] != "running":
            raise DatabaseError(f"Job {id} is not running: its state is {load['state']}")
        request_cancel(session, id)
        deadline = time.monotonic() + CANCEL_TIMEOUT
        # A load looks killed between its rollback and the recording of its end.
        while (load := _load(session, id))["finished_at"] is None and time.monotonic() < deadline:
            time.sleep(0.1)
    if load["state"] == "running":
        raise DatabaseError(f"Job {id} was asked to stop, but is still running")
    if load["state"] == "succeeded":
        raise DatabaseError(f"Job {id} committed before it could be cancelled")
    return load


def upgrade_history(options: ConnectionOptions) -> LoadRow:
    """Bring the history schema to this release's version, as its owner's first recorded load would."""
    with _connect(options) as session:
        if not open_schema(session, create=False):
            raise DatabaseError("This database has no load history to upgrade")
        upgrade(session)
        return {"version": version_of(session)}


@contextmanager
def _connect(options: ConnectionOptions) -> Iterator[Session]:
    with open_endpoint(options) as endpoint, Session(endpoint, CancelToken()) as session:
        # A standby does not see the lock of a running load, and would report the load as killed.
        session.require_primary()
        yield session


def _loads(session: Session, condition: str) -> list[LoadRow]:
    rows = session.rows(f"SET LOCAL DateStyle = ISO; SELECT * FROM ybload.loads WHERE {condition}")
    # Reading does not upgrade the schema, and an older one lacks the last columns.
    return [dict(zip_longest(COLUMNS.split(", "), row)) for row in rows]


def _load(session: Session, id: int) -> LoadRow:
    loads = _loads(session, f"id = {int(id)}") if open_schema(session, create=False) else []
    if not loads:
        raise DatabaseError(f"There is no job {id} in this database")
    return loads[0]
