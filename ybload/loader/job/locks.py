"""A job's locks, taken so that it cannot deadlock with another job, a load or a reader."""

import time
from collections.abc import Sequence

from ybload.loader.context import LoadContext
from ybload.loader.prepare import creation_key, lock_across_steps
from ybload.postgres.catalog import FoundTable, find_query, find_table
from ybload.postgres.errors import LOCK_TIMEOUT, ServerError
from ybload.postgres.locks import Lock, job_key
from ybload.postgres.session import Session
from ybload.sql import literal, table_name

# Well below the second after which a reader that waits for us would look for a deadlock, and be its victim.
HOLD_AND_WAIT = "100ms"


def find_tables(session: Session, loads: Sequence[LoadContext]) -> list[FoundTable | None]:
    names = [table_name(load.settings.write.table) for load in loads]
    session.read_ahead(*map(find_query, names[1:]))
    return [find_table(session, name) for name in names]


def lock_tables(session: Session, loads: Sequence[LoadContext]) -> list[FoundTable | None]:
    """Wait until no other job or load is writing to the tables, and return those that exist.

    To avoid deadlock, the kinds of lock are taken in the same order as by a load, and each kind in key order.
    """
    for load in loads:
        with lock_across_steps(load, session):
            pass
    tables = find_tables(session, loads)
    missing = [load.settings.write for load, table in zip(loads, tables, strict=True) if not table]
    for key in sorted(creation_key(session, table_name(write.table)) for write in missing):
        session.queue(Lock.CREATE.take(key))
    while True:
        for key in sorted({job_key(table) for table in tables if table}):
            session.queue(Lock.JOB.take(key))
        # Only a lock on a relation makes the server look at what others have created meanwhile.
        session.queue("SAVEPOINT look; SELECT 1 FROM pg_class LIMIT 0; ROLLBACK TO look; RELEASE look")
        tables, before = find_tables(session, loads), tables
        if tables == before:
            return tables


def empty_tables(session: Session, names: Sequence[str]) -> None:
    """Truncate the tables together.

    A query may lock the tables in any order. To avoid deadlock, this waits long only for the first table.
    If another is in use, it releases them all and starts again with that one.
    """
    deadline, usual = time.monotonic() + session.endpoint.lock_timeout, session.value("SHOW lock_timeout")
    first = names[0]
    while True:
        session.run(f"SAVEPOINT emptying; LOCK TABLE {first}; SET LOCAL lock_timeout = '{HOLD_AND_WAIT}'")
        for name in names:
            try:
                session.run(f"LOCK TABLE {name}")
            except ServerError as error:
                if error.code != LOCK_TIMEOUT or time.monotonic() > deadline:
                    raise
                session.run("ROLLBACK TO emptying; RELEASE emptying")
                first = name
                break
        else:
            session.run(
                f"SET LOCAL lock_timeout = {literal(usual)}; RELEASE emptying; TRUNCATE {', '.join(names)}"
            )
            return
