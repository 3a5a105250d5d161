"""The advisory locks that ybload takes. All end with their transaction, so a pooler may be in between."""

from enum import IntEnum

from ybload.postgres.partitions import partition_tree, root
from ybload.postgres.session import Session


class Lock(IntEnum):
    """The first key of each kind; the high bytes spell `yb`."""

    GATE = 0x79620001
    MEMBER = 0x79620002
    TURN = 0x79620003
    TURN_FOLLOWER = 0x79620004
    ALIVE = 0x79620005
    CREATE = 0x79620006
    STEPS = 0x79620007

    def take(self, key: int, *, shared: bool = False) -> str:
        return f"SELECT pg_advisory_xact_lock{'_shared' * shared}({self.value}, {key & 0x7FFFFFFF})"

    def listed(self, key: int | str) -> str:
        """A condition on `pg_locks`. The key may be SQL."""
        return (
            f"locktype = 'advisory' AND classid = {self.value} AND objid::int8 = {key} & 2147483647 "
            "AND objsubid = 2 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        )


def acquire_tree_lock(session: Session, table: int) -> None:
    """Like `acquire_load_lock`, for a table's whole partition tree. Take it before the table's own lock."""
    top, members = session.rows(f"SELECT {root(table)}, {partition_tree(table)}")[0]
    if len(members) > 1:
        _wait_for_turn(session, top, members)


def acquire_load_lock(session: Session, table: int) -> None:
    """Wait until no other load that takes turns is writing to the table.

    A load's followers commit just after its leader, so their lock is waited out too. Ours will need that
    lock, and rolling back to a savepoint is the only way to let go of it.
    """
    _wait_for_turn(session, table, [table])


def _wait_for_turn(session: Session, table: int, members: list[int]) -> None:
    followers = "".join(f"{Lock.TURN_FOLLOWER.take(member)}; ROLLBACK TO turn; " for member in members)
    session.run(f"{Lock.TURN.take(table)}; SAVEPOINT turn; {followers}RELEASE turn")
