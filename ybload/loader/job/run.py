"""A job from start to end. `ybload --job` and `ybload.run_job` are both thin layers over this."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from ybload.cancel import CancelToken
from ybload.errors import Cancelled, TableDiffers, UnknownOutcome, YbloadError
from ybload.history.record import Progress, any_cancelled, reporting
from ybload.loader.job.locks import find_tables, lock_tables
from ybload.loader.job.tables import CurrentTable, JobTable, JobTables
from ybload.loader.outcome import record_failure, succeed
from ybload.loader.run import GRACE_SECONDS, LoadRun
from ybload.loader.start import check_options, open_database, progress_of
from ybload.options.job_file import JobEntry
from ybload.postgres.session import Session
from ybload.postgres.shared import SharedConnection
from ybload.postgres.transactions import Transaction, commit
from ybload.report.failure import failure_for
from ybload.report.log import Log
from ybload.results import LoadResult
from ybload.threads import supervise


def run_job(
    entries: Sequence[JobEntry], log: Log, cancel_token: CancelToken, connection: Any = None
) -> dict[str, LoadResult]:
    """Run a job and log how it ends. Return each table's result, by its name in the job file."""
    with ExitStack() as resources:
        job = _Job(entries, log, cancel_token, resources, connection)
        try:
            return job.succeed(supervise(job.work, cancel_token, GRACE_SECONDS))
        except YbloadError as error:
            raise job.fail(error) from error.__cause__
        except Exception as error:
            raise job.fail(failure_for(log, error, cancel_token)) from error


class _Job:
    def __init__(
        self,
        entries: Sequence[JobEntry],
        log: Log,
        cancel_token: CancelToken,
        resources: ExitStack,
        connection: Any,
    ) -> None:
        self._log, self._cancel_token, self._resources = log, cancel_token, resources
        self._tables = [
            JobTable(LoadRun(sources, settings, log.about(settings.write.table), cancel_token, resources))
            for sources, settings in entries
        ]
        self._settings = entries[0].settings
        self._current = CurrentTable()
        self._borrowed: SharedConnection | None = None
        self._connection = connection
        self._uncommitted = False

    def work(self) -> dict[str, TableDiffers]:
        """Load and commit all the tables. With --verify, return the differences by table name instead."""
        cancel_token, write = self._cancel_token, self._settings.write
        for table in self._tables:
            with self._current.set_to(table):
                check_options(table.run.settings)
        endpoint, borrowed = open_database(self._settings, self._log, self._resources, self._connection)
        self._borrowed = borrowed
        for table in self._tables:
            with self._current.set_to(table):
                table.run.start(endpoint, borrowed)
        with borrowed.session(cancel_token) if borrowed else Session(endpoint, cancel_token) as session:
            transaction = None if write.dryrun else Transaction.begin(session)
            if not transaction:
                session.begin()
            records = [record for table in self._tables if (record := table.run.load.record)]
            for record in records:
                record.hold(session)
            session.send_queued()
            if records and not borrowed:
                listening = reporting(records, endpoint, cancel_token, self._progress, begun=lambda: True)
                self._resources.enter_context(listening)
            for table in self._tables:
                with self._current.set_to(table):
                    table.run.find_sources()
            loads = [table.run.load for table in self._tables]
            found = (lock_tables if transaction else find_tables)(session, loads)
            for table, existing in zip(self._tables, found, strict=True):
                table.found = existing
            # In the caller's transaction, the job's deferred constraints are the caller's to check.
            shared = borrowed or SharedConnection(session.connection, endpoint)
            shared = replace(shared, callers=session.nested)
            tables = JobTables(session, shared, self._tables, self._current, self._log)
            if write.verify:
                return tables.verify()
            tables.load()
            if transaction:
                if any_cancelled(session, records):
                    raise Cancelled("Cancelled by ybjobs")
                self._commit(session, transaction)
        return {}

    def succeed(self, differences: dict[str, TableDiffers]) -> dict[str, LoadResult]:
        write, results = self._settings.write, {}
        for table in self._tables:
            if error := differences.get(table.name):
                table.run.fail(error)
            else:
                results[table.name] = succeed(table.run.load)
        if differences:
            raise _all_differences(differences)
        rows = sum(result.rows_loaded for result in results.values())
        if write.dryrun:
            done = f"{'Verified' if write.verify else 'Checked'} {len(results)} table(s), and changed nothing"
        else:
            done = f"Loaded {rows} good rows into {len(results)} table(s)"
            done += ", in the caller's transaction" * self._uncommitted
        self._log.info("job_succeeded", f"SUCCESSFUL JOB: {done}", tables=list(results), rows_loaded=rows)
        return results

    def fail(self, error: YbloadError) -> YbloadError:
        """Record the failure in every table's history, and log it for the table that caused it."""
        if self._borrowed:
            self._borrowed.take_back()
        culprit = self._current.table
        for table in self._tables:
            if table is not culprit and table.run.started and not isinstance(error, TableDiffers):
                blamed = culprit and not isinstance(error, Cancelled)
                cause = (
                    YbloadError(f"The job failed at table {culprit.name}") if blamed and culprit else error
                )
                record_failure(table.run.load, cause)
        if culprit:
            error = culprit.run.fail(error)
        elif not isinstance(error, TableDiffers):
            self._log.fatal("fatal", error.message, error.details)
        error.table = culprit.name if culprit else error.table
        left = "The outcome is unknown" if isinstance(error, UnknownOutcome) else "No table was changed"
        where = f" at table {error.table}" if error.table else ""
        self._log.fatal("job_failed", f"FAILED JOB{where}: {left}", table=error.table, error=error.message)
        return error

    def _progress(self) -> Progress | None:
        table = self._current.table
        return progress_of(table.run.load) if table else None

    def _commit(self, session: Session, transaction: Transaction) -> None:
        loads = [table.run.load for table in self._tables]
        self._uncommitted = session.nested
        if not session.nested:
            self._log.info("job_committing", f"Committing {len(loads)} table(s) ...")
        with self._cancel_token.committing(last=True):
            if session.nested:
                session.commit()
            else:
                commit(session, transaction)
        for load in loads:
            load.tally.mark_committed(load.tally.counts)
            if load.tally.file and not session.nested:
                load.tally.file.outcome("committed")


def _all_differences(differences: dict[str, TableDiffers]) -> TableDiffers:
    errors = list(differences.values())
    lines = [line for error in errors for line in (error.message, *error.details)]
    total = TableDiffers(lines[0], lines[1:])
    total.table, total.result = next(iter(differences)), errors[0].result
    for name in ("rows_missing", "rows_extra", "rows_different", "bad_rows"):
        setattr(total, name, sum(getattr(error, name) for error in errors))
    return total
