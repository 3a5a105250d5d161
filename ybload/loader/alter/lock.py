"""Letting one load at a time alter a table."""

from ybload.loader.retry import Precaution, RetryLoad
from ybload.postgres.catalog import Table
from ybload.postgres.locks import Lock
from ybload.postgres.session import Session


def lock_for_altering(session: Session, table: Table) -> None:
    """Take the table's load lock if it is free. Otherwise restart the load, which then waits for it first.

    Waiting here could deadlock, since the load that has it may be waiting for our lock on the table.
    """
    if not session.value(Lock.LOAD.try_take(table.oid)):
        reason = f"{table.name} must be altered, and another load is writing to it. Waiting for that one"
        raise RetryLoad(reason, Precaution.WAIT_FOR_TURN)
