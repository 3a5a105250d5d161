"""The advisory locks that ybload takes. All end with their transaction, so a pooler may be in between."""

from enum import IntEnum

from ybload.postgres.catalog import FoundTable
from ybload.postgres.session import Session


class Lock(IntEnum):
    """The first key of each kind of lock. Its high bytes are `yb` in ASCII."""

    BARRIER = 0x79620001  # Followers wait on it for the leader's commit.
    MEMBER = 0x79620002  # Marks the connections of one load.
    LOAD = 0x79620003  # Lets one load at a time write to a table.
    LOAD_FOLLOWER = 0x79620004  # Held by followers, who commit just after their leader.
    ALIVE = 0x79620005  # Shows that a recorded load is running.
    CREATE = 0x79620006  # Held while creating a table or the history schema.
    STEPS = 0x79620007  # Keeps other loads' SQL from running between a load's steps.
    JOB = 0x79620008  # Held by a job on each of its tables, and shared by a load on its one.
    CANCEL = 0x79620009  # Held by ybjobs while it waits to mark a record that a job has locked.

    def take(self, key: int, *, shared: bool = False) -> str:
        return f"SELECT pg_advisory_xact_lock{'_shared' * shared}({self.value}, {key & 0x7FFFFFFF})"

    def try_take(self, key: int) -> str:
        """Return a query that takes the lock if it is free, and tells whether it was."""
        return f"SELECT pg_try_advisory_xact_lock({self.value}, {key & 0x7FFFFFFF})"

    def listed(self, key: int | str) -> str:
        """Return a condition that finds the lock in `pg_locks`. The key may be SQL."""
        return (
            f"locktype = 'advisory' AND classid = {self.value} AND objid::int8 = {key} & 2147483647 "
            "AND objsubid = 2 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        )


def job_key(table: FoundTable) -> int:
    """The key of `Lock.JOB`, which all the partitions of a table have in common."""
    return [*table.ancestors, table.oid][0]


def acquire_load_lock(session: Session, table: FoundTable) -> None:
    """Queue a wait until no other load that takes this lock writes to the table, or to one above or below it.

    That load's followers are waited for too. Ours will need their lock, and rolling back to a savepoint is
    the only way to release it.
    """
    # Sibling partitions share their parents' locks, and so load side by side.
    above = "".join(f"{Lock.LOAD.take(oid, shared=True)}; " for oid in table.ancestors)
    followers = "".join(f"{Lock.LOAD_FOLLOWER.take(oid)}; ROLLBACK TO queue; " for oid in table.lineage)
    session.queue(f"{above}{Lock.LOAD.take(table.oid)}; SAVEPOINT queue; {followers}RELEASE queue")
