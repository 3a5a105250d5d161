"""Whether a transaction may insert rows with the foreign keys' triggers off, and doing so.

The check here only ever vouches for rows, by finding and locking their parents. Any other row is written with
the triggers on, so it is always the server that refuses one, and in its own words.
"""

from collections.abc import Sequence

from ybload.errors import DatabaseError
from ybload.loader.plan.column_text import has_one_text
from ybload.loader.plan.plan import Plan
from ybload.loader.write.isolate import attempt_optional
from ybload.postgres.errors import FOREIGN_KEY, ServerError
from ybload.postgres.foreign_keys import ForeignKey, TriggersNeeded, read_foreign_keys
from ybload.postgres.session import Session
from ybload.postgres.volatility import may_read_tables
from ybload.sql import literal, quote, quote_all

# In a smaller transaction, the triggers take no longer than reading the keys from the catalog.
MIN_BYTES, MIN_ROWS = 256 << 10, 2_000
_ROLE = "session_replication_role"


class ForeignKeyCheck:
    def __init__(self, session: Session, plan: Plan, *, deferred: bool) -> None:
        """Raise TriggersNeeded if the server must check the keys. `deferred`: a constraint stays deferred."""
        self._session, self._table = session, plan.target.table
        if reason := _obstacle_in_plan(plan, deferred):
            raise TriggersNeeded(reason)
        self.keys = read_foreign_keys(session, self._table)
        self._usual = session.value(f"SHOW {_ROLE}")
        if not self.keys or self._usual == "replica":
            raise TriggersNeeded("their triggers are switched off")
        # A keyed write has computed its values by the time that it inserts.
        for name, sql in () if plan.target.keys else plan.target.expressions.items():
            if may_read_tables(session, sql):
                raise TriggersNeeded(f"--set {name} may use other tables")
        switch = f"{self._role('replica')}; {self._role(self._usual)}"
        if attempt_optional(session, session.run, switch):
            raise TriggersNeeded(f"the role may not set {_ROLE}")
        rows = f"(SELECT (NULL::{self._table.sql}).* OFFSET 0)"
        if error := attempt_optional(session, session.run, f"EXPLAIN SELECT {self._orphaned(rows)}"):
            raise TriggersNeeded(f"the role may not read and lock a parent ({error.reason})")

    @property
    def switch_off(self) -> str:
        """SQL to put before an insert. If that fails, the rollback to its savepoint restores the role."""
        return f"{self._role('replica')}; "

    def switch_on(self) -> None:
        self._session.queue(self._role(self._usual))

    def insert(self, statements: Sequence[str]) -> int:
        """Run INSERTs under the caller's savepoint, and count their rows. Raise if any lacks a parent."""
        names = quote_all(dict.fromkeys(name for key in self.keys for name in key.names))
        summary = f"SELECT count(*), {self._orphaned('ybload$written')} FROM ybload$written"
        self._session.queue(self._role("replica"))
        results = self._session.rows_of_each(
            [f"WITH ybload$written AS ({sql} RETURNING {names}) {summary}" for sql in statements]
        )
        self.switch_on()
        if any(orphaned for [(_, orphaned)] in results):
            raise missing_parent_error()
        return sum(count for [(count, _)] in results)

    def confirm(self) -> None:
        """Read the catalog again after the rows, since no lock of ours keeps a partition from joining."""
        try:
            same = self._table.kind != "p" or read_foreign_keys(self._session, self._table) == self.keys
        except TriggersNeeded:
            same = False
        if not same:
            raise DatabaseError(
                f"{self._table.name} gained a partition with triggers or keys of its own during the load",
                ["Run the load again."],
            )

    def _orphaned(self, rows: str) -> str:
        return " OR ".join(
            f"EXISTS (SELECT FROM (SELECT DISTINCT {', '.join(self._identity(key))} "
            f"FROM {rows} r OFFSET 0) k WHERE {key.lacks_parent()})"
            for key in self.keys
        )

    def _identity(self, key: ForeignKey) -> Sequence[str]:
        """SQL that tells two keys apart. The parent's collation or type may be stricter than the table's."""
        loose = [name for name in key.names if not has_one_text(self._table.column(name))]
        texts = [f'{quote(name)}::text COLLATE "C" AS ybload${number}' for number, name in enumerate(loose)]
        return [*map(quote, key.names), *texts]

    @staticmethod
    def _role(role: str) -> str:
        return f"SET LOCAL {_ROLE} = {literal(role)}"


def missing_parent_error() -> ServerError:
    """Return the error that makes the caller roll rows back, and write them again with the triggers on."""
    error = ServerError("A row has no parent")
    error.code = FOREIGN_KEY
    return error


def _obstacle_in_plan(plan: Plan, deferred: bool) -> str | None:
    table, write = plan.target.table, plan.target.settings.write
    sizes = (plan.size, write.bytes_per_transaction)
    counts = (write.rows_per_transaction, plan.target.settings.rows.limit)
    inserted = plan.target.keys or any(layout.computed for layout in plan.copy_layouts)
    reasons = {
        "there are too few rows to gain by it": (
            any(size is not None and size < MIN_BYTES for size in sizes)
            or any(count is not None and count < MIN_ROWS for count in counts)
        ),
        "the table has triggers": plan.target.keys and table.triggers,
        "the fixed rows compete with rows of the first load": plan.rivals,
        "a constraint stays deferred": deferred,
        "the role may not create temporary tables": "TEMP" not in table.privileges,
        "the role may not read the table": inserted and "SELECT" not in table.privileges,
        "the role's privileges are on columns only": "INSERT" not in table.privileges,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)
