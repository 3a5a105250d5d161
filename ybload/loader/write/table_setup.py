"""What a load's transaction does to the table before and after the rows."""

from collections.abc import Callable, Sequence
from functools import reduce

from ybload.errors import DatabaseError
from ybload.history import files
from ybload.loader.plan.plan import Plan
from ybload.loader.write.constraints import make_immediate
from ybload.loader.write.direct import may_skip_merge, skip_merge
from ybload.loader.write.empty_table import is_empty, is_large, may_lock, stands_alone
from ybload.loader.write.indexes import Index, drop_indexes, may_rebuild, restorable_indexes, restore_indexes
from ybload.loader.write.isolate import attempt_optional
from ybload.loader.write.sequences import Extremes, advance_sequences, widened
from ybload.postgres.catalog import deferrable_constraints
from ybload.postgres.errors import CHECKS_PENDING, LOCK_TIMEOUT, ServerError
from ybload.postgres.session import Session
from ybload.report.log import Log
from ybload.sql import literal

# Below this, dropping and building indexes costs more than keeping them up.
REBUILD_BYTES = 1 << 20
_BY_OPERATOR = "57"


class IndexRefused(Exception):
    """An index could not be built over the new rows. The next attempt keeps it, to find the bad rows."""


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
        self.dropped: list[Index] = []
        """The indexes to build after the rows."""
        self.locked = False
        """True if the table was found empty, and the load has locked everyone else out of it."""
        self._warned: set[str] = set()

    def empty_table(self, plan: Plan) -> None:
        table = plan.target.table
        if not plan.target.settings.write.truncate_before_insert or self._created:
            return
        if not plan.target.emptied_by_job:
            self._session.run(f"TRUNCATE {table.sql}")
        if not files.forget(self._session, table.oid):
            self._log.warn(
                "history_kept",
                f"This role cannot change ybload.files, so --skip-loaded will still count the files that "
                f"{table.name} received before it was replaced",
            )

    def optimize_if_empty(self, plan: Plan, *, may_skip: bool) -> None:
        """If the table is empty, put off building its indexes and, with `may_skip`, skip the merge."""
        session, table, settings = self._session, plan.target.table, plan.target.settings
        ours = settings.write.truncate_before_insert or (self._created and not settings.write.stepwise)
        worthwhile = (plan.size is None or plan.size >= REBUILD_BYTES) if ours else may_lock(plan)
        keeps = self._keep_indexes or settings.write.keep_indexes
        rebuilds = worthwhile and not keeps and may_rebuild(session, plan.target)
        locks = rebuilds and not ours
        syncs = settings.cron.sync and may_skip and plan.target.keys and is_large(plan)
        if (locks or syncs) and not is_empty(session, plan):
            return
        direct = may_skip and bool(ours or locks or syncs) and may_skip_merge(session, plan)
        # A merge looks rows up by their key, and a published table takes no UPDATE without it.
        only_plain = not (plan.rereadable and (direct or plan.target.operation.if_present == "insert"))
        if locks:
            self._lock_and_drop(plan, only_plain)
        elif rebuilds:
            self.dropped = drop_indexes(session, table, only_plain=only_plain)
        if direct and (ours or syncs or self.locked):
            skip_merge(plan)

    def _lock_and_drop(self, plan: Plan, only_plain: bool) -> None:
        session, table = self._session, plan.target.table
        if not (restorable_indexes(session, table, only_plain=only_plain) and stands_alone(session, plan)):
            return
        session.savepoint()
        try:
            session.run(f"LOCK TABLE {table.sql} IN ACCESS EXCLUSIVE MODE NOWAIT")
            # Another writer may have committed since the first look.
            if is_empty(session, plan):
                self.dropped = drop_indexes(session, table, only_plain=only_plain)
        except ServerError as error:
            if error.code not in (LOCK_TIMEOUT, CHECKS_PENDING):
                raise
        self.locked = bool(self.dropped)
        if self.locked:
            session.release()
            what = "so it is locked until the load ends, to build its indexes last (see --keep-indexes)"
        else:
            session.undo()
            what = "but it is in use, so its indexes are kept up row by row"
        self._log.info("empty_table", f"Table {table.name} is empty, {what}", locked=self.locked)

    def defers(self, plan: Plan) -> bool:
        """Whether initially deferred constraints stay deferred, so that --after-sql can satisfy them."""
        write = plan.target.settings.write
        return bool(write.after_sql) and plan.rereadable and not write.stepwise and not self._check_early

    def check_deferred(self, plan: Plan) -> bool:
        """Check the constraints that were left deferred, and return whether the rows meet them all."""
        deferrable = deferrable_constraints(self._session, plan.target.table) if self.defers(plan) else {}
        deferred = list(self._session.checkable(deferrable))
        return make_immediate(self._session, deferred) == deferred

    def build_indexes(self, plan: Plan) -> None:
        if self.dropped:
            self._log.info("indexes", f"Building {len(self.dropped)} index(es)", count=len(self.dropped))
            try:
                restore_indexes(self._session, plan.target.table, self.dropped)
            except ServerError as error:
                # A build also meets limits that inserts do not: temp_file_limit and, since version 17,
                # a fixed search path for the functions that it calls.
                if plan.rereadable and not error.code.startswith(_BY_OPERATOR):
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
        if not (self._created or self.locked or plan.target.settings.write.truncate_before_insert):
            return
        if "OWNER" not in table.privileges:
            self._log.info("not_analysed", f"Only its owner can analyse {table.name}; autovacuum will")
        # --after-sql may have renamed or dropped it.
        elif name := self._session.value(f"SELECT oid::regclass::text FROM pg_class WHERE oid = {table.oid}"):
            self._analyse(name)

    def _analyse(self, name: str) -> None:
        # It evaluates the indexes' expressions, and so can fail as a build does.
        if error := attempt_optional(self._session, self._session.run, f"ANALYZE {name}"):
            self._log.info("not_analysed", f"Could not analyse {name}: {error.reason}")
