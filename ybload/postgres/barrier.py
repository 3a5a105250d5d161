"""The commit barrier: several connections' transactions that commit together or not at all.

The leader holds a lock until it commits. Each follower, once its rows are in, sends one message that waits
for that lock, fails unless the leader committed, and commits. The server has the whole message, so from
then on it needs no client. The leader commits only after seeing every follower wait, and that is the one
point of decision.
"""

from collections.abc import Collection
from typing import NamedTuple

from ybload.errors import DatabaseError
from ybload.postgres.catalog import Table
from ybload.postgres.errors import ConnectionLost, ServerError
from ybload.postgres.locks import Lock
from ybload.postgres.session import Session
from ybload.postgres.transactions import Transaction

# Someone's ALTER TABLE may be queued behind the leader, and a follower would queue behind that.
JOIN_TIMEOUT = "200ms"
_NOT_AN_INTEGER = "22P02"


class SelfDeadlock(DatabaseError):
    """Our connections wait for each other, as when two hold the same key. One alone would not."""


class FollowerLost(ConnectionLost):
    """A follower's transaction ended before the leader's. Only the follower is told why."""


class CommitBarrier(NamedTuple):
    transaction: int
    """The id of the leader's transaction."""

    def open(self, leader: Session) -> None:
        leader.run(
            f"{Lock.BARRIER.take(self.transaction)}; {Lock.MEMBER.take(self.transaction, shared=True)}"
        )

    def join(self, follower: Session, table: Table) -> int:
        """Begin a follower's transaction, and return its id."""
        transaction = Transaction.begin(follower)
        usual = follower.value("SHOW lock_timeout")
        has_leader = follower.value(
            f"SET LOCAL lock_timeout = '{JOIN_TIMEOUT}'; LOCK TABLE {table.sql} IN ROW EXCLUSIVE MODE; "
            f"{Lock.LOAD_FOLLOWER.take(table.oid, shared=True)}; "
            f"{Lock.MEMBER.take(self.transaction, shared=True)}; "
            f"SET LOCAL lock_timeout = '{usual}'; SELECT "
            f"EXISTS (SELECT 1 FROM pg_locks WHERE {Lock.BARRIER.listed(self.transaction)} AND granted)"
        )
        if not has_leader:
            raise DatabaseError("The load's first connection is gone, or is on another server")
        return transaction.id

    def pass_through(self, follower: Session) -> None:
        """Wait until the leader's transaction ends, then commit if it did and roll back if not."""
        status = f"txid_status({self.transaction})"
        try:
            follower.run(
                f"SET LOCAL lock_timeout = 0; {follower.ignore_client}"
                f"{Lock.BARRIER.take(self.transaction, shared=True)}; "
                f"SELECT CASE WHEN {status} = 'committed' THEN 1 "
                f"ELSE concat('ybload: the load was ', {status})::int END; COMMIT"
            )
        except ServerError as error:
            # The leader rolled back, and it alone knows why.
            if error.code != _NOT_AN_INTEGER:
                raise

    def all_waiting(self, leader: Session, followers: Collection[int]) -> bool:
        """Whether the followers with these transaction ids are all waiting at the barrier."""
        [(waiting, gone)] = leader.rows(
            f"SELECT (SELECT count(*) FROM pg_locks "
            f"WHERE {Lock.BARRIER.listed(self.transaction)} AND NOT granted), "
            f"(SELECT count(*) FROM unnest(ARRAY{list(followers)}::int8[]) id "
            "WHERE txid_status(id) <> 'in progress')"
        )
        if gone:
            raise FollowerLost("Lost one of the load's connections to the database before the commit")
        return bool(waiting == len(followers))

    def check_free(self, member: Session) -> None:
        """Raise if another of our connections waits for this one, even by way of other sessions.

        The server sees no deadlock in that, since this connection waits only for the client.
        """
        if member.value(
            f"""WITH RECURSIVE blockers(pid) AS (
              SELECT unnest(pg_blocking_pids(pid)) FROM pg_locks
              WHERE NOT granted AND locktype <> 'advisory'
                AND pid IN (SELECT pid FROM pg_locks WHERE {Lock.MEMBER.listed(self.transaction)})
              UNION SELECT unnest(pg_blocking_pids(pid)) FROM blockers
            ) SELECT pg_backend_pid() IN (TABLE blockers)"""
        ):
            raise SelfDeadlock("Two of the load's connections met on the same key or lock")
