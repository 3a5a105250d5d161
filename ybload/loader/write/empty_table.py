"""Finding that a table is empty, and taking it for one load alone if nobody else is using it."""

from ybload.loader.plan.plan import Plan
from ybload.postgres.session import Session

# Below this, what a load could save is not worth a round trip, let alone a lock.
LARGE_BYTES = 8 << 20
# Building an index reads the dead rows too, so they may take up only so many times the load's size.
DEAD_RATIO = 4

# A query can tell only under a fresh snapshot, and not if this transaction has itself deleted the rows,
# which others still read.
_PAGES = """
SELECT pg_relation_size({oid}), current_setting('transaction_isolation') = 'read committed'
  AND pg_stat_get_xact_tuples_deleted({oid}) = 0
"""


def is_large(plan: Plan) -> bool:
    """Whether the load is known to bring many rows, in one transaction."""
    settings = plan.target.settings
    whole = settings.rows.limit is None and not settings.write.stepwise
    return whole and plan.rereadable and plan.size is not None and plan.size >= LARGE_BYTES


def is_empty(session: Session, plan: Plan) -> bool:
    """Whether the table surely has no committed row. Under an exclusive lock there is no other kind."""
    table = plan.target.table
    [(size, may_ask)] = session.rows(_PAGES.format(oid=table.oid))
    if not size:
        return True
    sees_all = may_ask and "SELECT" in table.privileges and not table.row_security
    quick = size <= DEAD_RATIO * max(plan.size or 0, 1 << 20)
    return sees_all and quick and not session.value(f"SELECT EXISTS (SELECT FROM {table.sql})")


def may_lock(plan: Plan) -> bool:
    """Whether the options allow a load to keep everyone else from its table, should that be empty."""
    target = plan.target
    settings = target.settings
    # A sync's readers never wait, and the user's SQL might wait for someone who is waiting for us.
    unobtrusive = settings.cron.sync or settings.write.runs_sql
    spread = (settings.parallel.connections or 1) > 1 or settings.parallel.dask_scheduler is not None
    return target.inserts and is_large(plan) and not (unobtrusive or spread)


def stands_alone(session: Session, plan: Plan) -> bool:
    """Whether locking the table would hold up only those who use it."""
    table = plan.target.table
    # Deleting a referenced row reads the referring table, and querying a parent reads its children.
    inherits = f"SELECT EXISTS (SELECT FROM pg_inherits WHERE {table.oid} IN (inhrelid, inhparent))"
    return not (table.refers or session.value(inherits))
