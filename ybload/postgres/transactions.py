"""Committing, and learning what became of a transaction when its connection cannot say."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple, Self, TypeVar

from ybload.cancel import CancelToken
from ybload.errors import DatabaseError, UnknownOutcome
from ybload.postgres.endpoint import Endpoint
from ybload.postgres.errors import ConnectionLost, ServerError
from ybload.postgres.session import Session
from ybload.sql import literal

T = TypeVar("T")

RECONNECT_TIMEOUT = 60.0
"""How long a server may take to come back."""
# Crash recovery resets the statistics, and nothing else that a role can read shows that there was one.
_LAST_CRASH = "extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time())::text"
# Otherwise a crash could undo a commit that was reported, or the leader's without its followers'.
_DURABLE = (
    "SELECT set_config('synchronous_commit', 'local', true) "
    "WHERE current_setting('synchronous_commit') = 'off'"
)
# A backend holds a lock on the id of each savepoint that is open and has written. The innermost is newest.
_SAVEPOINT_ID = """
SELECT max({id}) FROM pg_locks
WHERE locktype = 'transactionid' AND pid = pg_backend_pid() AND mode = 'ExclusiveLock'
"""
# Under a snapshot that stays, a row of the catalog is outdated if a committed transaction has replaced it.
_OUTDATED = """
SELECT EXISTS (
  SELECT FROM (SELECT xmax FROM pg_class WHERE oid = {oid}
               UNION ALL SELECT xmax FROM pg_attribute WHERE attrelid = {oid}) versions (replacer)
  WHERE CASE WHEN replacer::text <> '0' THEN txid_status({replacer}) END = 'committed')
"""
_FUTURE_ID = "22023"


class Transaction(NamedTuple):
    id: int
    last_crash: str

    @classmethod
    def begin(cls, session: Session) -> Self:
        session.begin()
        return cls(*session.rows(f"{_DURABLE}; SELECT txid_current(), {_LAST_CRASH}")[0])


def full_id(xid: str) -> str:
    """Return SQL that widens a 32-bit transaction id, such as a row's `xmin`, to what `txid_status` takes."""
    return f"((SELECT txid_current() + age((txid_current() % 4294967296)::text::xid)) - age({xid}))"


def savepoint_id(session: Session) -> int:
    """Return the id of the innermost savepoint. Its status is `aborted` after any rollback that covers it."""
    found: int = session.value(_SAVEPOINT_ID.format(id=full_id("transactionid")))
    return found


def keeps_snapshot(session: Session) -> bool:
    """Whether the transaction keeps one snapshot, and so misses later commits. Only a caller's can."""
    return session.nested and session.value("SHOW transaction_isolation") in (
        "repeatable read",
        "serializable",
    )


def altered_unseen(session: Session, table: int) -> bool:
    """Whether the table has been altered since the snapshot through which the catalog is read."""
    return keeps_snapshot(session) and bool(
        session.value(_OUTDATED.format(oid=table, replacer=full_id("replacer")))
    )


def commit(session: Session, transaction: Transaction) -> None:
    """Commit. If the connection fails, ask the server what happened, or raise UnknownOutcome."""
    try:
        session.commit()
    except DatabaseError as error:
        # A pooler may tell of its own lost connection as an ordinary error of class 08.
        if isinstance(error, ServerError) and not error.code.startswith("08"):
            raise
        # It may be holding the only connection that the role or the pool allows.
        session.connection.close()
        if not _ask_again(session.endpoint, lambda other: _committed(other, transaction), [transaction.id]):
            raise DatabaseError(f"{error.message}. The commit did not happen") from None


def lost_followers(session: Session, transactions: Collection[int]) -> set[int]:
    """After the leader's commit, wait for the followers, and return those that did not commit."""
    try:
        return _rolled_back(session, transactions)
    except DatabaseError:
        return _ask_again(session.endpoint, lambda other: _rolled_back(other, transactions), transactions)


def status_of(session: Session, transaction: int) -> str | None:
    """Return a transaction's status, or None if it is so old that the server has forgotten it."""
    try:
        status: str | None = session.value(f"SELECT txid_status({transaction})")
    except ServerError as error:
        if error.code != _FUTURE_ID:
            raise
        return "aborted"
    return status


def reconnect(endpoint: Endpoint) -> Session:
    """Wait for the primary. A standby may not have heard of a commit, and would call it aborted."""
    deadline = time.monotonic() + RECONNECT_TIMEOUT
    while time.monotonic() < deadline:
        with suppress(ConnectionLost):
            return Session(endpoint, CancelToken())
        time.sleep(0.1)
    return Session(endpoint, CancelToken())


def _committed(session: Session, transaction: Transaction) -> bool:
    _end_backend(session, transaction)
    if _rolled_back(session, [transaction.id]):
        return False
    if session.value(f"SELECT {_LAST_CRASH}") == transaction.last_crash:
        return True
    # After a crash, an id that never reached the disk is given to somebody else's transaction. The
    # checkpoint that ends the recovery tells which did reach it.
    with suppress(ServerError):
        epoch, next_id = map(int, session.value("SELECT next_xid FROM pg_control_checkpoint()").split(":"))
        if transaction.id < (epoch << 32) + next_id:
            return True
    raise UnknownOutcome(
        "The server crashed during the commit, and cannot say for certain whether it took effect",
        ["Before a retry, look for the rows in the table, or in ybload.loads if it is in use."],
    )


def _rolled_back(session: Session, transactions: Collection[int]) -> set[int]:
    deadline, pause = time.monotonic() + 10 * RECONNECT_TIMEOUT, 0.001
    found = set()
    for transaction in transactions:
        while (status := status_of(session, transaction)) == "in progress":
            if time.monotonic() > deadline:
                raise _unknown("the server has not finished it", transactions)
            time.sleep(pause := min(pause * 1.5, 0.2))
        if status != "committed":
            found.add(transaction)
    return found


def _end_backend(session: Session, transaction: Transaction) -> None:
    """If the COMMIT never arrived, our old backend would wait for it until its keepalives fail."""
    with suppress(ServerError):
        session.run(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE state = 'idle in transaction' "
            f"AND backend_xid::text = '{transaction.id % 2**32}' "
            f"AND {_LAST_CRASH} IS NOT DISTINCT FROM {literal(transaction.last_crash)}"
        )


def _ask_again(endpoint: Endpoint, ask: Callable[[Session], T], transactions: Collection[int]) -> T:
    deadline = time.monotonic() + RECONNECT_TIMEOUT
    while True:
        try:
            with reconnect(endpoint) as session:
                return ask(session)
        except DatabaseError as error:
            if time.monotonic() > deadline:
                raise _unknown(error.message, transactions) from None
            time.sleep(0.2)


def _unknown(cause: str, transactions: Collection[int]) -> UnknownOutcome:
    statuses = ", ".join(f"txid_status({transaction})" for transaction in transactions)
    return UnknownOutcome(
        f"The outcome of the commit is unknown: {cause}",
        [f"When the server is back, and before any retry, run: SELECT {statuses}"],
    )
