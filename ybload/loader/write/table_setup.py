"""What a load's transaction does to the table before and after the rows."""

from collections.abc import Callable, Sequence
from functools import reduce

from ybload.errors import DatabaseError
from ybload.history import files
from ybload.loader.plan.plan import Plan
from ybload.loader.write.constraints import make_immediate
from ybload.loader.write.indexes import Index, drop_indexes, restore_indexes
from ybload.loader.write.sequences import Extremes, advance_sequences, widened
from ybload.postgres.catalog import deferrable_constraints
from ybload.postgres.errors import CHECKS_PENDING, ServerError
from ybload.postgres.session import Session
from ybload.report.log import Log
from ybload.sql import literal

# Below this, dropping and building indexes costs more than keeping them up.
REBUILD_BYTES = 1 << 20


class IndexRefused(Exception):
    """An index could not be built over the new rows. With it in place, they would have been bad rows."""


def run_statements(session: Session, flag: str, statements: Sequence[str]) -> None:
    for statement in statements:
        try:
            # Inside DO the server refuses COMMIT and ROLLBACK, which would split the load in two.
            # EXECUTE takes SELECT INTO only if another statement follows it.
            script = literal(f"{statement}\n;SELECT")
            session.run(f"DO {literal(f'BEGIN EXECUTE {script}; END')}")
        except ServerError as error:
            raise DatabaseError(f"{flag} failed. {error.message}", error.details) from None


class TableSetup:
    def __init__(
        self, session: Session, log: Log, *, created: bool, keep_indexes: bool, check_early: bool
    ) -> None:
        self._session, self._log = session, log
        self._created, self._keep_indexes = created, keep_indexes
        self._check_early = check_early
        self.confirm_partitions: Callable[[bool], None] = lambda last_step: None
        """Called once a step's rows are in, to check the partitions that were created for them."""
        self._dropped: list[Index] = []
        self._warned: set[str] = set()

    def empty_table(self, plan: Plan) -> None:
        table = plan.target.table
        if not plan.target.settings.write.truncate_before_insert or self._created:
            return
        self._session.run(f"TRUNCATE {table.sql}")
        if not files.forget(self._session, table.oid):
            self._log.warn(
                "history_kept",
                f"This role cannot change ybload.files, so --skip-loaded will still count the files that "
                f"{table.name} received before it was replaced",
            )

    def drop_indexes(self, plan: Plan) -> None:
        write = plan.target.settings.write
        empty = write.truncate_before_insert or (self._created and not write.stepwise)
        worth_it = plan.size is None or plan.size >= REBUILD_BYTES
        if empty and worth_it and not self._keep_indexes:
            # A merge looks rows up by their key, and a published table takes no UPDATE without it.
            only_plain = not plan.rereadable or plan.target.operation.if_present != "insert"
            self._dropped = drop_indexes(self._session, plan.target.table, only_plain=only_plain)

    def defers(self, plan: Plan) -> bool:
        """Whether initially deferred constraints stay deferred, so that --after-sql can satisfy them."""
        write = plan.target.settings.write
        return bool(write.after_sql) and plan.rereadable and not write.stepwise and not self._check_early

    def check_deferred(self, plan: Plan) -> bool:
        """Check the constraints that were left deferred, and return whether the rows meet them all."""
        deferred = list(deferrable_constraints(self._session, plan.target.table)) if self.defers(plan) else []
        return make_immediate(self._session, deferred) == deferred

    def build_indexes(self, plan: Plan) -> None:
        if self._dropped:
            self._log.info("indexes", f"Building {len(self._dropped)} index(es)", count=len(self._dropped))
            try:
                restore_indexes(self._session, plan.target.table, self._dropped)
            except ServerError as error:
                if error.blames_a_row([CHECKS_PENDING]) and plan.rereadable:
                    raise IndexRefused(error.reason.rstrip(".")) from None
                raise

    def advance_sequences(self, plan: Plan, stored: Sequence[Extremes]) -> None:
        """Move sequences past the stored ids. `stored` has each connection's extremes."""
        for name, warning in advance_sequences(self._session, plan, reduce(widened, stored)):
            if name not in self._warned:
                self._warned.add(name)
                self._log.warn("sequence", warning)

    def analyse(self, plan: Plan) -> None:
        """Gather statistics on a table whose rows are all new."""
        table = plan.target.table
        if not (self._created or plan.target.settings.write.truncate_before_insert):
            return
        if "OWNER" not in table.privileges:
            self._log.info("not_analysed", f"Only its owner can analyse {table.name}; autovacuum will")
        # --after-sql may have renamed or dropped it.
        elif name := self._session.value(f"SELECT oid::regclass::text FROM pg_class WHERE oid = {table.oid}"):
            self._session.run(f"ANALYZE {name}")
