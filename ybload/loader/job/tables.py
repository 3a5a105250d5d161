"""The tables of a job, once they are locked: checking all their loads, and running them in order."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from ybload.errors import MismatchError, TableDiffers, UsageError
from ybload.history.syncs import note_cascades
from ybload.loader.context import CommitState, JobPart, LoadContext
from ybload.loader.job.locks import empty_tables
from ybload.loader.job.order import parents_first
from ybload.loader.reporter import Reporter
from ybload.loader.run import LoadRun
from ybload.loader.write.cascades import Loaded, keeping_rows, new_mark
from ybload.loader.write.held_rows import HeldRows
from ybload.loader.write.table_setup import run_statements
from ybload.loader.write.writer import read_times_as
from ybload.options.load import WriteOptions
from ybload.options.shared import LogOptions
from ybload.postgres.cascades import reached_from, read_storage, returns_to
from ybload.postgres.catalog import FoundTable
from ybload.postgres.modes import KeyIsImmediate, set_constraints, switchable
from ybload.postgres.references import PostponedDeletes, references_among, referrers_outside
from ybload.postgres.session import Session
from ybload.postgres.shared import SharedConnection
from ybload.report.log import Log
from ybload.sql import table_name


@dataclass(eq=False)
class JobTable:
    run: LoadRun
    found: FoundTable | None = None
    """None if the table did not exist when the job began."""
    has_work: bool = True
    postponed: PostponedDeletes | None = None
    held: HeldRows | None = None
    cascades_to: list["JobTable"] = field(default_factory=list)
    """The job's tables in which foreign keys may change rows, when this one is loaded."""

    @property
    def oid(self) -> int | None:
        return self.found.oid if self.found else None

    @property
    def write(self) -> WriteOptions:
        return self.run.settings.write

    @property
    def name(self) -> str:
        return self.write.table or ""

    @property
    def syncs(self) -> bool:
        return self.run.settings.cron.sync

    @property
    def only_deletes(self) -> bool:
        return self.write.write_op == "delete"

    @property
    def deletes(self) -> bool:
        return self.only_deletes or self.syncs or bool(self.write.delete_when)

    @property
    def may_query(self) -> bool:
        """Whether its options could read another table. An expression needs a parenthesis for that."""
        settings, write = self.run.settings, self.write
        expressions = (*settings.columns.set, *settings.rows.where, write.delete_when or "")
        return bool(write.before_sql) or any("(" in expression for expression in expressions)


class CurrentTable:
    """Remembers which table the job is working on, so that a failure is reported as that table's."""

    def __init__(self) -> None:
        self.table: JobTable | None = None

    @contextmanager
    def set_to(self, table: JobTable) -> Iterator[None]:
        self.table = table
        yield
        self.table = None


class JobTables:
    def __init__(
        self,
        session: Session,
        shared: SharedConnection,
        tables: Sequence[JobTable],
        current: CurrentTable,
        log: Log,
    ) -> None:
        self._session, self._current, self._log = session, current, log
        self._dryrun = tables[0].write.dryrun
        _refuse_overlap(tables)
        # No key can refer to a table that the job creates, so any number will do for it.
        by_oid = {table.oid or -index: table for index, table in enumerate(tables, 1)}
        existing = [oid for oid in by_oid if oid > 0]
        references = references_among(session, existing)
        binding = [] if tables[0].write.verify else references
        order, self._cyclic = parents_first({oid: table.name for oid, table in by_oid.items()}, binding)
        self._tables = [by_oid[oid] for oid in order]
        self._shared = replace(shared, left_deferred=frozenset(key.name for key in self._cyclic))
        self._refer_in_cycle = {key.child for key in self._cyclic}
        self._began = 0
        storages = {table: read_storage(session, table.oid) for table in self._tables if table.oid}
        for oid, table in by_oid.items():
            if oid < 0 or self._dryrun:
                continue
            indirect = False
            if table.deletes or table.write.keyed:
                targets = reached_from(session, oid, deleted=table.deletes, updated=not table.only_deletes)
                own_storage = storages[table]
                table.cascades_to = [
                    other
                    for other, storage in storages.items()
                    if targets & {*storage.parts}
                    or {*own_storage.servers} & {*storage.servers}
                    # Through a view or by inheritance, two of the job's tables may share rows.
                    or (other is not table and {*own_storage.parts} & {*storage.parts})
                ]
                indirect = returns_to(session, targets, existing) or any(
                    own_storage.hidden or storages[other].hidden for other in table.cascades_to
                )
            keys = [key for key in references if key.parent == oid]
            own = table.write.delete_when and table in table.cascades_to
            # Only a direct key tells which rows must wait. Otherwise they all do.
            if table.deletes and not table.only_deletes and (keys or indirect or own):
                place = self._tables.index(table)
                later = [other for at, other in enumerate(self._tables) if at > place or other.only_deletes]
                table.postponed = PostponedDeletes(
                    oid,
                    [] if indirect else keys,
                    later=[other.oid for other in later if other.oid],
                    later_sql=any(other.may_query for other in later),
                )

    def load(self) -> None:
        """Do all that comes before the job's commit."""
        session, tables = self._session, self._tables
        names = [table.name for table in tables]
        self._log.info(
            "job_order", f"Loading {len(names)} table(s) in this order: {', '.join(names)}", tables=names
        )
        for table in tables:
            self._check(table)
        if (replaced := self._replaced()) and not self._dryrun:
            empty_tables(session, [table_name(table.name) for table in replaced])
        modes = self._shared.modes
        if self._shared.callers:
            modes.watch(session, self._shared.left_deferred)
        elif self._cyclic:
            session.run(set_constraints(self._shared.left_deferred, "DEFERRED"))
        self._fill_and_delete()
        for table in tables:
            self._deferring(partial(self._run_after_sql, table))
        if modes.immediate:
            session.run(set_constraints(modes.immediate, "IMMEDIATE"))
        session.check_constraints()

    def verify(self) -> dict[str, TableDiffers]:
        """Compare every table with its sources, and return the differences by table name."""
        differences = {}
        for table in self._tables:
            try:
                with self._current.set_to(table):
                    self._load(table)
            except TableDiffers as error:
                differences[table.name], self._current.table = error, None
        return differences

    def _fill_and_delete(self) -> None:
        session = self._session
        filled = [table for table in self._tables if not table.only_deletes]
        deleting = [table for table in reversed(self._tables) if table.only_deletes or table.postponed]
        if any(table.cascades_to for table in self._tables):
            self._began = new_mark(session)
        for place, table in enumerate(filled):
            exposed = any(table in later.cascades_to for later in [*filled[place + 1 :], *deleting])
            with self._current.set_to(table), self._keeping_rows(filled[:place], table):
                self._load(table, exposed=exposed and not table.syncs)
            # A load that is recorded does this itself.
            if not table.run.load.record and any(other.syncs for other in table.cascades_to):
                counts = table.run.load.tally.counts
                deleted, updated = bool(counts.rows_deleted), counts.rows_updated > counts.rows_unchanged
                note_cascades(session, table.oid or 0, [], deleted=deleted, updated=updated)
                session.send_queued()
        for table in deleting:
            with self._current.set_to(table), self._keeping_rows(filled, table):
                if table.postponed:
                    self._deferring(partial(self._delete, table.postponed))
                else:
                    self._load(table)
        for table in deleting:
            if table.postponed:
                table.postponed.close(session)
        for table in filled:
            if table.held:
                table.held.drop(session)
        session.send_queued()

    def _keeping_rows(self, loaded: Sequence[JobTable], cause: JobTable) -> AbstractContextManager[None]:
        reached = []
        for table in loaded:
            if table in cause.cascades_to:
                leaving = table.postponed.waiting(self._session) if table.postponed else None
                reached.append(Loaded(table.oid or 0, table.syncs, table.held, leaving))
        return keeping_rows(self._session, reached, self._began, cause.name)

    def _check(self, table: JobTable) -> None:
        """Plan the load and roll back. Its notes and warnings are logged when it is planned again."""
        part = JobPart(bool(table.found), checks_only=True)

        def without_logging(load: LoadContext) -> LoadContext:
            reporter = Reporter(Log(LogOptions(log_level="OFF"), None), load.settings.bad_rows, None)
            return replace(load, shared=self._shared, job=part, reporter=reporter, commits=CommitState())

        with self._current.set_to(table):
            table.run.attempt(without_logging)
        table.has_work = part.has_work

    def _replaced(self) -> list[JobTable]:
        """Return the tables to empty. With no source, a table is left as it is."""
        replaced = [
            table
            for table in self._tables
            if table.oid and table.write.truncate_before_insert and table.has_work
        ]
        oids = [table.oid or 0 for table in replaced]
        for table, oid in zip(replaced, oids, strict=True):
            with self._current.set_to(table):
                if others := referrers_outside(self._session, oid, oids):
                    raise MismatchError(
                        f"truncate_before_insert cannot replace {table.name}: a foreign key of "
                        f"{', '.join(others)} points at it",
                        ["Replace every table that refers to it in the same job, or use sync."],
                    )
        return replaced

    def _load(self, table: JobTable, *, exposed: bool = False) -> None:
        run = table.run
        part = JobPart(
            bool(table.found),
            postponed=table.postponed,
            exposed=exposed,
            keeps_indexes=table.oid in self._refer_in_cycle,
        )
        with run.reporter.meter:
            attempt = partial(run.attempt, lambda load: replace(load, shared=self._shared, job=part))
            self._deferring(attempt, run.load.tally.roll_back)
        table.held = part.held

    def _delete(self, postponed: PostponedDeletes) -> None:
        if not self._shared.modes.cyclic:
            return postponed.delete(self._session)
        with self._shared.session(self._session.cancel_token) as session:
            return postponed.delete(session)

    def _deferring(self, step: Callable[[], None], forget: Callable[[], None] = lambda: None) -> None:
        """Run a step that undoes itself if it fails. If a key of a cycle stops it, defer that and repeat."""
        while True:
            try:
                return step()
            except KeyIsImmediate as key:
                if not switchable(self._session, [key.name]):
                    raise MismatchError(
                        f"The job must defer {key.name}, but a constraint with another mode has that name",
                        ["Rename one of them."],
                    ) from None
                self._log.info("again", f"The tables refer to each other. Going on with {key.name} deferred")
                self._session.run(set_constraints([key.name], "DEFERRED"))
                forget()

    def _run_after_sql(self, table: JobTable) -> None:
        """Run a table's --after-sql. It comes after all the loads, so that it sees every table's new rows."""
        if table.write.after_sql and table.has_work and not self._dryrun:
            with self._current.set_to(table), self._shared.session(self._session.cancel_token) as session:
                read_times_as(session, table.run.settings.values)
                run_statements(session, "--after-sql", table.write.after_sql)


def _refuse_overlap(tables: Sequence[JobTable]) -> None:
    """Refuse a job that names a table twice, or with its partition: no order of the loads is right."""
    by_oid: dict[int, JobTable] = {}
    for table in tables:
        if table.oid and by_oid.setdefault(table.oid, table) is not table:
            raise UsageError(f"The job names one table twice: {by_oid[table.oid].name} and {table.name}")
    for table in tables:
        if table.found and (above := [by_oid[oid] for oid in table.found.ancestors if oid in by_oid]):
            raise UsageError(f"The job names both {above[0].name} and its partition {table.name}")
