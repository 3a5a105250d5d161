"""The tables of a job, once they are locked: checking all their loads, and running them in order."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from ybload.errors import MismatchError, TableDiffers, UsageError
from ybload.loader.context import CommitState, JobPart, LoadContext
from ybload.loader.job.locks import empty_tables
from ybload.loader.job.order import parents_first
from ybload.loader.reporter import Reporter
from ybload.loader.run import LoadRun
from ybload.loader.start import published_progress
from ybload.loader.write.constraints import set_constraints
from ybload.loader.write.table_setup import run_statements
from ybload.loader.write.writer import read_times_as
from ybload.options.load import WriteOptions
from ybload.options.shared import LogOptions
from ybload.postgres.catalog import FoundTable
from ybload.postgres.references import PostponedDeletes, references_among, referrers_outside
from ybload.postgres.session import Session
from ybload.postgres.shared import SharedConnection
from ybload.report.log import Log
from ybload.sql import table_name


@dataclass
class JobTable:
    run: LoadRun
    found: FoundTable | None = None
    """None if the table did not exist when the job began."""
    has_work: bool = True
    postponed: PostponedDeletes | None = None

    @property
    def oid(self) -> int | None:
        return self.found.oid if self.found else None

    @property
    def write(self) -> WriteOptions:
        return self.run.settings.write

    @property
    def name(self) -> str:
        return self.write.table or ""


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
        references = references_among(session, [oid for oid in by_oid if oid > 0])
        binding = [] if tables[0].write.verify else references
        order, self._cyclic = parents_first({oid: table.name for oid, table in by_oid.items()}, binding)
        self._tables = [by_oid[oid] for oid in order]
        self._shared = replace(shared, left_deferred=frozenset(key.name for key in self._cyclic))
        self._refer_in_cycle = {key.child for key in self._cyclic}
        for oid, table in by_oid.items():
            deletes = table.run.settings.job.sync or table.write.delete_when
            if deletes and not self._dryrun and (keys := [key for key in references if key.parent == oid]):
                table.postponed = PostponedDeletes(oid, keys)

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
        if deferred := [key.name for key in self._cyclic if not key.deferred]:
            session.run(set_constraints(deferred, "DEFERRED"))
        for table in tables:
            if table.write.write_op != "delete":
                self._load(table)
        synced = [table.oid for table in tables if table.oid and table.run.settings.job.sync]
        for table in reversed(tables):
            if table.write.write_op == "delete":
                self._load(table)
            elif table.postponed:
                with self._current.set_to(table):
                    table.postponed.delete(session, synced)
        for table in tables:
            self._run_after_sql(table)
        if deferred:
            session.run(set_constraints(deferred, "IMMEDIATE"))
        session.check_constraints()

    def verify(self) -> dict[str, TableDiffers]:
        """Compare every table with its sources, and return the differences by table name."""
        differences = {}
        for table in self._tables:
            try:
                self._load(table)
            except TableDiffers as error:
                differences[table.name], self._current.table = error, None
        return differences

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

    def _load(self, table: JobTable) -> None:
        run = table.run
        part = JobPart(
            bool(table.found), postponed=table.postponed, keeps_indexes=table.oid in self._refer_in_cycle
        )
        with self._current.set_to(table), run.reporter.meter, published_progress(run.load):
            run.attempt(lambda load: replace(load, shared=self._shared, job=part))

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
