"""--on-new-field ADD: adding the columns that the plan counts on."""

from dataclasses import replace

from ybload.loader.alter.lock import lock_for_altering
from ybload.loader.context import LoadContext
from ybload.loader.plan.plan import Plan
from ybload.postgres.catalog import Table, read_table
from ybload.postgres.session import Session
from ybload.sql import quote, quote_all, shown

_STAND_IN = quote("pg_temp", "ybload$altered")


def add_columns(load: LoadContext, session: Session, plan: Plan) -> None:
    """Alter the table in the session's transaction, and point the plan at the result."""
    table, columns, dryrun = plan.target.table, plan.target.new_columns, load.settings.write.dryrun
    additions = ", ".join(f"ADD COLUMN {quote(name)} {sql}" for name, sql in columns.items())
    if dryrun:
        table = _stand_in(session, plan, additions)
    else:
        lock_for_altering(session, table)
        session.run(f"ALTER TABLE {table.sql} {additions}")
        table = read_table(session, table.oid)
    plan.target = replace(plan.target, table=table)
    listed = ", ".join(f"{shown(name)} {sql}" for name, sql in columns.items())
    message = f"{'A load would add' if dryrun else 'Adding'} column(s) to {table.name}: {listed}"
    load.log.info("add_columns", message, columns=dict(columns))


def _stand_in(session: Session, plan: Plan, additions: str) -> Table:
    """Create a temporary table to alter in place of the real one.

    A dry run checks its SQL against this one, since it must not lock readers out.
    """
    target, table = plan.target, plan.target.table
    session.run(f"CREATE TABLE {_STAND_IN} (LIKE {table.sql} INCLUDING ALL) ON COMMIT DROP")
    if target.settings.cron.sync:
        # A sync's dry run also counts the rows that would change.
        stored = (column.name for column in table.columns if not column.generated)
        names = quote_all(name for name in stored if name not in target.new_columns)
        session.run(
            f"INSERT INTO {_STAND_IN} ({names}) OVERRIDING SYSTEM VALUE SELECT {names} FROM {table.sql}; "
            f"ANALYZE {_STAND_IN}"
        )
    session.run(f"ALTER TABLE {_STAND_IN} {additions}")
    return table._replace(sql=_STAND_IN)
