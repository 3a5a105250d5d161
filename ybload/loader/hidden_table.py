"""Filling a new table over several connections.

Only the leader can see a table that it has created. So a copy is committed under a hidden name, the followers
commit their rows to that, and the leader gives it the real name. The leader's commit is still the one point
of decision. The hidden name holds the leader's transaction id, whose barrier lock shows that it is in use.
"""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ybload.cancel import CancelToken
from ybload.errors import DatabaseError
from ybload.loader.context import LoadContext
from ybload.loader.plan.parallelism import choose_parallelism
from ybload.loader.plan.plan import Plan
from ybload.loader.retry import Precaution, RetryLoad
from ybload.loader.write.indexes import DECODED, Index, names_table
from ybload.loader.write.table_setup import TableSetup
from ybload.postgres.barrier import CommitBarrier
from ybload.postgres.catalog import HIDDEN_PREFIX, HIDDEN_TABLES
from ybload.postgres.endpoint import Endpoint
from ybload.postgres.errors import LOCK_TIMEOUT, ServerError
from ybload.postgres.locks import Lock
from ybload.postgres.session import Session
from ybload.sql import literal, quote, quote_all

# A full pool would admit a second connection only after the leader has left.
CONNECT_SECONDS = 3.0
# Only a program that reads every table, such as pg_dump, locks a hidden one, and it may do so for hours.
RENAME_TIMEOUT, DROP_TIMEOUT = "5s", "500ms"

_UNSEEN = "only one can see the new table"
# Since version 18, NOT NULL is a constraint with a name. It is hidden too, so that it stays free for a retry.
_DEFINITION = """
SELECT relnamespace::regnamespace::text, relpersistence = 't',
  EXISTS (SELECT FROM pg_event_trigger WHERE evtenabled <> 'D'), {decoded},
  (SELECT string_agg(concat_ws(' ', quote_ident(attname), format_type(atttypid, atttypmod),
     CASE WHEN attnotnull THEN 'CONSTRAINT ybload$' || attnum || ' NOT NULL' END), ', ' ORDER BY attnum)
   FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0),
  ARRAY(SELECT format('RENAME CONSTRAINT ybload$%s TO %I', conkey[1], conname) FROM pg_constraint
        WHERE conrelid = c.oid AND contype = 'n')
FROM pg_class c WHERE c.oid = {oid}
"""
_LEADER = "substring(relname FROM '[0-9]{1,18}$')::int8"
_ABANDONED = f"{HIDDEN_TABLES} AND NOT EXISTS (SELECT FROM pg_locks WHERE {Lock.BARRIER.listed(_LEADER)})"


class HiddenTable:
    """The stand-in for the table that a load has just created in its transaction."""

    def __init__(self, load: LoadContext, session: Session, plan: Plan) -> None:
        self._load, self._session, self._plan, self._real = load, session, plan, plan.target.table
        self._sql = ""
        self._changes: list[str] = []
        """What ALTER TABLE must do once the table has its name."""
        self._revealed = False

    def create(self, barrier: CommitBarrier, setup: TableSetup) -> str | None:
        """Create the hidden table and point the plan at it. If that cannot be done, return the reason."""
        session, real, target = self._session, self._real, self._plan.target
        query = _DEFINITION.format(oid=real.oid, decoded=DECODED.format(oid=real.oid))
        [(schema, temporary, triggers, decoded, columns, self._changes)] = session.rows(query)
        # The server would name the hidden table in refusing a NULL that --set gives to a key.
        needs_key = real.primary_key and (not setup.dropped or target.expressions.keys() & real.primary_key)
        obstacles = {
            _UNSEEN: temporary or names_table(target) or (target.keys and not self._plan.direct),
            "an event trigger would see the new table under a hidden name": triggers,
            "logical replication would see the new table under a hidden name": decoded,
            "the new table's key is checked row by row": needs_key,
        }
        if obstacle := next((text for text, applies in obstacles.items() if applies), None):
            return obstacle
        self._sql = f"{schema}.{quote(f'{HIDDEN_PREFIX}{barrier.transaction}')}"
        barrier.open(session)
        try:
            _run_separately(self._load.endpoint, f"CREATE TABLE {self._sql} ({columns})")
        except DatabaseError as error:
            return f"a second one could not make the table: {error.message}"
        self._load.resources.callback(self._drop_if_unused)
        # This lock keeps autovacuum away. The real name stays taken until the transaction ends.
        session.run(f"LOCK TABLE {self._sql} IN SHARE UPDATE EXCLUSIVE MODE; DROP TABLE {real.sql}")
        oid = session.value(f"SELECT {literal(self._sql)}::regclass::oid")
        self._plan.target = replace(target, table=real._replace(oid=oid, sql=self._sql))
        if real.primary_key:
            [key] = setup.dropped
            build = f"CREATE UNIQUE INDEX {key.name} ON {self._sql} ({quote_all(real.primary_key)})"
            setup.dropped = [Index(key.name, "", build)]
            self._changes.append(f"ADD PRIMARY KEY USING INDEX {key.name}")
        return None

    def reveal(self) -> None:
        """Give the table its name. This comes last, since a dump that waits for the old name then fails."""
        usual = self._session.value("SHOW lock_timeout")
        changes = "".join(f"ALTER TABLE {self._real.sql} {change}; " for change in self._changes)
        try:
            self._session.run(
                f"SET LOCAL lock_timeout = '{RENAME_TIMEOUT}'; "
                f"ALTER TABLE {self._sql} RENAME TO {quote(self._real.name)}; "
                f"{changes}SET LOCAL lock_timeout = '{usual}'"
            )
        except ServerError as error:
            if error.code != LOCK_TIMEOUT:
                raise
            reason = "Another session is reading the new table under its hidden name. Loading again over one"
            raise RetryLoad(f"{reason} connection", Precaution.ONE_CONNECTION) from None
        self._revealed = True

    def _drop_if_unused(self) -> None:
        if not (self._revealed and self._load.commits.finished):
            _drop(self._load.endpoint, [self._sql])


def hide_new_table(
    load: LoadContext, session: Session, transaction: int, plan: Plan, setup: TableSetup
) -> tuple[HiddenTable | None, str | None]:
    """Return a hidden table if the load is to have followers, or else any reason why it can have none."""
    # Dask's followers can commit only through the barrier, and not ahead of the leader.
    if load.settings.write.dryrun or load.settings.parallel.dask_scheduler is not None:
        return None, _UNSEEN
    if choose_parallelism(plan, None).connections == 1:
        return None, None
    hidden = HiddenTable(load, session, plan)
    obstacle = hidden.create(CommitBarrier(transaction), setup)
    return None if obstacle else hidden, obstacle


def sweep(load: LoadContext, session: Session) -> None:
    """Drop the role's hidden tables whose loads have died."""
    for name in _drop(load.endpoint, [name for (name,) in session.rows(_ABANDONED)]):
        load.log.info("swept", f"Dropped {name}, which an unfinished load had left behind", name=name)


def _drop(endpoint: Endpoint, names: Sequence[str]) -> list[str]:
    """Return the tables that could be dropped. The others are left for a later load."""
    dropped = []
    for name in names:
        with suppress(DatabaseError):
            _run_separately(
                endpoint, f"SET LOCAL lock_timeout = '{DROP_TIMEOUT}'; DROP TABLE IF EXISTS {name}"
            )
            dropped.append(name)
    return dropped


def _run_separately(endpoint: Endpoint, statements: str) -> None:
    """Run and commit quick statements on a connection of their own."""
    token = CancelToken()
    timer = threading.Timer(CONNECT_SECONDS, token.request, [DatabaseError("No answer came in time")])
    timer.start()
    try:
        with Session(endpoint, token) as session:
            session.run(statements)
    finally:
        timer.cancel()
