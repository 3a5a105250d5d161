"""One load's row in `ybload.loads`."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from ybload.cancel import CancelToken
from ybload.counts import Counts
from ybload.errors import Cancelled, YbloadError
from ybload.history.encoding import encoding_of, storable
from ybload.history.schema import ADDED_COUNTS, explained, open_schema, version_of
from ybload.postgres.endpoint import Endpoint
from ybload.postgres.errors import ServerError
from ybload.postgres.locks import Lock
from ybload.postgres.session import Session
from ybload.sql import literal
from ybload.threads import in_background

POLL_SECONDS = 0.5
# Each update leaves a dead row that the load's own transaction keeps from being vacuumed.
POLLS_PER_UPDATE = 4
SMALL_LOAD_ROUND_TRIPS = 20
"""Progress is reported only after one poll and this many round trips, so a small load opens no connection."""
MAX_ROUND_TRIP_SECONDS = 0.2
_SINCE_VERSION_2 = ("first_bad_row", *ADDED_COUNTS)


@dataclass(frozen=True)
class Record:
    id: int
    version: int
    """The version of the schema when the load began."""
    encoding: str
    """The database's encoding."""
    snapshots: Mapping[str, int | None] = field(default_factory=dict)
    """The snapshot that the load reads of each lake table, by the table's name."""
    round_trip: float = 0.0
    """The seconds that the server took to make the record."""

    @classmethod
    def start(cls, session: Session, table: str, label: str | None) -> Self:
        open_schema(session, create=True)
        # In a caller's transaction, now() may be long past.
        values = f"({literal(table)}, {literal(label)}, clock_timestamp())"
        insert = (
            f"INSERT INTO ybload.load_records (table_name, label, started_at) VALUES {values} RETURNING id"
        )
        try:
            began = time.monotonic()
            load_id = session.value(insert)
            round_trip = min(time.monotonic() - began, MAX_ROUND_TRIP_SECONDS)
            return cls(load_id, version_of(session), encoding_of(session), round_trip=round_trip)
        except ServerError as error:
            raise explained(error) from None

    def hold(self, session: Session) -> None:
        """From the next request on, mark the load as running for as long as its transaction lasts."""
        session.queue(Lock.ALIVE.take(self.id, shared=True))

    def hand_over(self, session: Session) -> None:
        """With the next request, mark the load as running for the moment between two transactions."""
        session.queue(
            f"UPDATE ybload.load_records SET handed_over_at = clock_timestamp() WHERE id = {self.id}"
        )

    def save(self, session: Session, counts: Counts, **others: str | float | None) -> None:
        """Store the counts. With a `state`, this also ends the record, which is never reopened."""
        values = {
            "rows_scanned": counts.rows_read,
            "rows_bad": counts.bad_rows,
            "rows_loaded": counts.rows_loaded,
            "rows_skipped": counts.rows_skipped,
            "rows_inserted": counts.rows_inserted,
            "rows_updated": counts.rows_updated,
            "rows_deleted": counts.rows_deleted,
            "rows_unchanged": counts.rows_unchanged,
            "bytes_read": counts.bytes_read,
            "bytes_written": counts.bytes_written,
        } | {
            name: storable(value, self.encoding) if isinstance(value, str) else value
            for name, value in others.items()
        }
        if self.version == 1:
            values = {name: value for name, value in values.items() if name not in _SINCE_VERSION_2}
        elif self.snapshots:
            values["snapshots"] = json.dumps(self.snapshots)
        changes = ", ".join(f"{name} = {literal(value)}" for name, value in values.items())
        ending, still = ", finished_at = clock_timestamp()", " AND state = 'running'"
        # Only a load that finds part of its commit missing corrects an ending.
        session.run(
            f"UPDATE ybload.load_records SET {changes}{ending * ('state' in others)} "
            f"WHERE id = {self.id}{still * (others.get('state') != 'partial')}"
        )


class Progress(NamedTuple):
    record: Record
    counts: Counts
    fraction: float | None


@contextmanager
def reporting(
    records: Sequence[Record],
    endpoint: Endpoint,
    cancel_token: CancelToken,
    progress: Callable[[], Progress | None],
    begun: Callable[[], bool],
) -> Iterator[None]:
    """Publish progress and listen for `ybjobs cancel`, on a second connection whose failure is ignored.

    Until the load has `begun` a transaction, as while it lists a bucket, this also marks it as running.
    """
    done = CancelToken()

    def listen(session: Session) -> None:
        if any_cancelled(session, records):
            cancel_token.request(Cancelled("Cancelled by ybjobs"))

    def report(session: Session) -> None:
        while True:
            if now := progress():
                # A job keeps the records of its finished tables locked, and this must go on listening.
                session.begin()
                row = f"SELECT FROM ybload.load_records WHERE id = {now.record.id}"
                if session.run(f"{row} FOR NO KEY UPDATE SKIP LOCKED"):
                    now.record.save(session, now.counts, progress=now.fraction)
                session.commit()
            for _ in range(POLLS_PER_UPDATE):
                listen(session)
                done.sleep(POLL_SECONDS)

    def keep_reporting() -> None:
        quiet_until = time.monotonic() + POLL_SECONDS + SMALL_LOAD_ROUND_TRIPS * records[0].round_trip
        while not done.cause:
            with suppress(YbloadError):
                done.sleep(POLL_SECONDS)
                if begun() and time.monotonic() < quiet_until:
                    continue
                with Session(endpoint, done) as session:
                    if begun():
                        report(session)
                    # Disconnect after this, since the role may be allowed just one connection.
                    for record in records:
                        record.hand_over(session)
                    listen(session)

    in_background(keep_reporting, "ybload-history")
    try:
        yield
    finally:
        done.request(Cancelled("The load has ended"))


def request_cancel(session: Session, id: int) -> None:
    """Set the record's `cancel_requested`.

    If a job has the record locked, the job notices the waiting statement and rolls back, which frees it.
    """
    session.run(
        f"{Lock.CANCEL.take(id, shared=True)}; "
        f"UPDATE ybload.load_records SET cancel_requested = true WHERE id = {id}"
    )


def any_cancelled(session: Session, records: Sequence[Record]) -> bool:
    """Whether `ybjobs cancel` has named one of these loads."""
    ids = ", ".join(str(record.id) for record in records)
    # Anyone may take an advisory lock, but only a role that may update the record can be waiting for it.
    waiting = (
        f"SELECT FROM pg_locks WHERE {Lock.CANCEL.listed('id')} AND pid IN "
        "(SELECT pid FROM pg_locks WHERE locktype = 'tuple' AND relation = r.tableoid)"
    )
    asked = f"bool_or(cancel_requested OR EXISTS ({waiting}))"
    return bool(ids and session.value(f"SELECT {asked} FROM ybload.load_records r WHERE id IN ({ids})"))
