"""Loading rows into a table, inside transactions that the caller begins and commits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from ybload.history.later_loads import refuse_superseded
from ybload.history.row_filters import check_recordable, refuse_unsteady
from ybload.loader.context import LoadContext
from ybload.loader.dry_run import dry_run
from ybload.loader.finish import Step, finish_step
from ybload.loader.hidden_table import HiddenTable, hide_new_table, sweep
from ybload.loader.pipeline.limit import first_rows
from ybload.loader.pipeline.steps import TransactionSplitter
from ybload.loader.plan.parallelism import choose_parallelism
from ybload.loader.plan.plan import Plan
from ybload.loader.plan.pruning import Pruning
from ybload.loader.prepare import announce, no_such_table, open_table, prepare, rows_left
from ybload.loader.retry import Precaution, RetryLoad
from ybload.loader.workers.connection_loader import ConnectionLoader
from ybload.loader.workers.protocol import FollowerConfig, Workers
from ybload.loader.workers.threads import ThreadWorkers
from ybload.loader.write.direct import MergeNeeded
from ybload.loader.write.fingerprints import may_share
from ybload.loader.write.table_setup import IndexRefused, TableSetup, run_statements
from ybload.postgres.barrier import CommitBarrier, SelfDeadlock
from ybload.postgres.errors import DEADLOCK, LOCK_TIMEOUT, PartitionMissing, ServerError
from ybload.postgres.session import Session
from ybload.row_ranges import RowRanges

if TYPE_CHECKING:
    from ybload.loader.sync.survey import Survey
    from ybload.loader.sync.table_sync import TableSync


class _Planned(NamedTuple):
    plan: Plan
    oid: int | None
    """None if the table has just been created."""
    wanted: RowRanges
    planned: RowRanges
    """The rows whose sources the plan covers."""
    pruning: Pruning
    survey: "Survey | None"
    before_sql: Sequence[str]
    """The --before-sql statements, or nothing if they have run already."""


def _plan_load(load: LoadContext, session: Session, precautions: Precaution) -> _Planned | None:
    write = load.settings.write
    before_sql = () if load.commits.count or write.dryrun else write.before_sql
    oid = open_table(load, session, alters=Precaution.WAIT_FOR_TURN in precautions)
    if oid is None and before_sql and load.wanted and not write.create_table:
        # --before-sql may be what makes the table.
        run_statements(session, "--before-sql", before_sql)
        before_sql, oid = (), open_table(load, session)
    if oid is None and not write.create_table and (load.wanted or not before_sql):
        raise no_such_table(session, load.settings)
    scan_first = Precaution.SCAN_NOTATIONS in precautions
    syncs = load.settings.cron.sync
    survey = None
    if syncs and oid:
        from ybload.loader.sync.survey import open_survey

        survey = open_survey(load, session, oid, scans_notations=scan_first)
    pruning = find_pruning(load, session, oid, precautions)
    if survey:
        wanted, has_work = survey.wanted - pruning.ruled_out, survey.has_work
    else:
        wanted = rows_left(load, session, oid, load.uncommitted - pruning.ruled_out)
        # With every source ruled out, the table may still have to be made or emptied.
        changes_table = (
            write.truncate_before_insert or write.runs_sql
        ) and not load.settings.cron.skip_loaded
        has_work = bool(wanted or (pruning.ruled_out and (oid is None or changes_table)))
    if not has_work:
        return None
    if oid and load.settings.cron.recorded and load.reloads:
        refuse_superseded(session, oid, load.sources)
    # A new table then takes its columns from the first source.
    planned = wanted if wanted or oid else RowRanges(islice(pruning.ruled_out, 1))
    plan = prepare(load, session, oid, planned, pruning, scan_first=scan_first)
    check_filter(load, session, plan, pruning)
    return _Planned(plan, oid, wanted, planned, pruning, survey, before_sql)


def check_table_load(load: LoadContext, session: Session, transaction: int, precautions: Precaution) -> bool:
    """Check all that can be checked before a row is read. Return whether the load has anything to do."""
    found = _plan_load(load, session, precautions)
    # The statements may need what has not been done here.
    if found and not (found.plan.target.new_columns or found.before_sql):
        ConnectionLoader(session, found.plan, load.tally, transaction)
        session.send_queued()
    return found is not None


def open_table_load(
    load: LoadContext, session: Session, transaction: int, precautions: Precaution, warned: set[str]
) -> "TableLoad | None":
    """Lock the table, plan the load and do what comes before the rows. None if no row is left to load.

    `warned` has the warnings of earlier attempts, and gains this one's.
    """
    if not (found := _plan_load(load, session, precautions)):
        return None
    plan, oid, wanted, planned, pruning, survey, before_sql = found
    write, syncs = load.settings.write, load.settings.cron.sync
    first_step = not load.commits.count and not write.dryrun
    scan_first = Precaution.SCAN_NOTATIONS in precautions
    announce(load, plan, warned)
    setup = TableSetup(
        session,
        load.log,
        created=oid is None,
        keep_indexes=Precaution.KEEP_INDEXES in precautions,
        check_early=Precaution.CHECK_CONSTRAINTS_EARLY in precautions,
    )
    emptied_by = "--truncate-before-insert" if write.truncate_before_insert else None
    if first_step:
        setup.empty_table(plan)
        if before_sql:
            had_rows = _has_rows(session, plan)
            run_statements(session, "--before-sql", before_sql)
            # It may have altered the table, and binary COPY must never meet a type that it does not expect.
            if (reopened := open_table(load, session)) is None:
                raise no_such_table(session, load.settings)
            plan = prepare(load, session, reopened, planned, pruning, scan_first=scan_first)
            if had_rows and not _has_rows(session, plan):
                emptied_by = "--before-sql"
    if syncs and (not survey or before_sql):
        from ybload.loader.sync.survey import open_survey

        survey = open_survey(load, session, plan.target.table.oid, scans_notations=scan_first, anew=True)
    obstacle = None
    if plan.target.new_columns or write.create_partitions:
        from ybload.loader.alter.alterations import alter_table

        partitions, survey = alter_table(load, session, plan, wanted, precautions, survey)
        if partitions and partitions.created:
            obstacle, setup.confirm_partitions = "only one can see the new partitions", partitions.confirm
    if first_step:
        setup.optimize_if_empty(plan, may_skip=Precaution.MERGE not in precautions)
    if setup.locked:
        obstacle = "the empty table is locked"
    sync = None
    if survey:
        from ybload.loader.sync.table_sync import TableSync

        sync = TableSync(load, session, survey, plan)
    if Precaution.ONE_CONNECTION in precautions:
        obstacle = "several would wait for each other"
    if load.shared:
        obstacle = "a job is one transaction" if load.job else "it runs on the caller's connection"
    if not wanted:
        obstacle = "no source is left to read"
    if first_step and plan.target.table.hidden_tables and not load.shared:
        sweep(load, session)
    hidden = None
    if oid is None and not obstacle:
        hidden, obstacle = hide_new_table(load, session, transaction, plan, setup)
    return TableLoad(load, session, transaction, plan, wanted, setup, emptied_by, obstacle, sync, hidden)


def find_pruning(load: LoadContext, session: Session, oid: int | None, precautions: Precaution) -> Pruning:
    if not load.settings.rows.where or Precaution.OPEN_ALL_SOURCES in precautions:
        return Pruning()
    from ybload.loader.prune import prune

    pruning = prune(session, load.settings, oid, load.sources)
    if count := len(load.sources_of(pruning.ruled_out)):
        load.log_notes([f"--where rules out {count} of {len(load.sources)} source(s) by their partitions"])
    return pruning


def check_filter(load: LoadContext, session: Session, plan: Plan, pruning: Pruning) -> None:
    if not pruning.fits(plan):
        reason = (
            "A partition field of --where is also stored in the files, or has another type there. "
            "Starting again, to test every row of every source"
        )
        raise RetryLoad(reason, Precaution.OPEN_ALL_SOURCES)
    cron, parts = load.settings.cron, plan.target.row_filter
    if cron.skip_loaded and not cron.allow_changed_where:
        refuse_unsteady(session, parts)
    if parts and load.record:
        check_recordable(session)


def _has_rows(session: Session, plan: Plan) -> bool:
    table = plan.target.table
    return "SELECT" in table.privileges and session.value(f"SELECT EXISTS (SELECT FROM {table.sql})")


class TableLoad:
    """A planned load. `obstacle` is why it may have only one connection, if the plan does not tell."""

    def __init__(
        self,
        load: LoadContext,
        session: Session,
        transaction: int,
        plan: Plan,
        wanted: RowRanges,
        setup: TableSetup,
        emptied_by: str | None,
        obstacle: str | None,
        sync: "TableSync | None",
        hidden: HiddenTable | None,
    ) -> None:
        self._load, self._session, self._plan, self._wanted = load, session, plan, wanted
        self._setup, self._emptied_by, self._sync, self._hidden = setup, emptied_by, sync, hidden
        self._leader = ConnectionLoader(session, plan, load.tally, transaction, defer=setup.defers(plan))
        barrier = CommitBarrier(transaction)
        self._workers = self._choose_workers(barrier, obstacle)
        self._barrier = barrier if self._workers.parallelism.connections > 1 else None

    def dry_run(self) -> None:
        load, sync, threads = self._load, self._sync, self._workers.parallelism.threads
        if sync and self._leader.merge:
            # Only staged rows can be compared with the table's.
            with self.running():
                sync.write(self._leader, self._steps.next_step())
            load.check_sources(self._wanted)
            load.commits.finished = True
            return
        load.reporter.passed_checks()
        dry_run(
            load, self._plan, self._wanted, threads, self._leader, sync.watch if sync else lambda chunk: chunk
        )
        if sync:
            sync.count_unwritten()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Run the workers until the block ends, which must be after the commit."""
        load, parallelism = self._load, self._workers.parallelism
        why = f", because {parallelism.why_one}" if parallelism.why_one else ""
        load.log.info(
            "parallelism",
            f"Loading with {parallelism.threads} thread(s) and {parallelism.connections} connection(s){why}",
            threads=parallelism.threads,
            connections=parallelism.connections,
            reason=parallelism.why_one,
        )
        self._leader.log_foreign_keys(load.log)
        load.reporter.passed_checks()
        if load.record:
            load.digests.start(self._plan.inputs)
        try:
            with self._workers as workers:
                if self._barrier:
                    self._barrier.open(self._session)
                    config = FollowerConfig(
                        load.endpoint, self._plan, self._barrier, load.reporter.job_id, bool(self._hidden)
                    )
                    workers.start_followers(config, load.tally, load.log)
                # Each step has a new leader, so it is looked up for each chunk.
                chunks = map(lambda chunk: self._leader.tested(chunk), workers.leader_chunks())  # noqa: C417
                chosen = first_rows(chunks, load.limit_after(load.tally.committed))
                self._steps = TransactionSplitter(chosen, load.settings.write)
                yield
        except PartitionMissing:
            reason = "A row fits no partition. Looking for the partitions that the rows need"
            raise RetryLoad(reason, Precaution.FIND_PARTITIONS) from None
        except (IndexRefused, MergeNeeded) as refusal:
            if self._plan.direct:
                raise RetryLoad(f"{refusal}. Loading again, by a merge", Precaution.MERGE) from None
            reason = f"{refusal}. Loading again with the indexes in place"
            raise RetryLoad(reason, Precaution.KEEP_INDEXES) from None
        except (SelfDeadlock, ServerError) as error:
            # In a merge, our own connections may wait for each other for the whole of a long statement.
            codes = (DEADLOCK, LOCK_TIMEOUT) if self._plan.target.keys else (DEADLOCK,)
            code = DEADLOCK if isinstance(error, SelfDeadlock) else error.code
            if code not in codes or not self._barrier or load.commits.finished:
                raise
            met = "may have waited for each other" if code == LOCK_TIMEOUT else "met on the same key or lock"
            reason = f"Two connections {met}. Loading again over one"
            raise RetryLoad(reason, Precaution.ONE_CONNECTION) from None

    def load_step(self, transaction: int) -> Step:
        """Load one transaction's rows and finish the table, so that only the commit is left."""
        load, session, barrier = self._load, self._session, self._barrier
        if transaction != self._leader.result.transaction:
            self._leader = ConnectionLoader(session, self._plan, load.tally, transaction)
        if self._sync:
            self._sync.write(self._leader, self._steps.next_step())
        else:
            self._leader.load(self._steps.next_step(), barrier)
        if load.job and self._leader.merge:
            load.job.held = self._leader.merge.held
        followers = self._workers.follower_results(lambda: barrier.check_free(session)) if barrier else []
        if self._hidden:
            self._leader.result.adopt(followers)
            followers = []
        step = Step(
            self._plan, self._leader, followers, None if self._hidden else barrier, last=not self._steps.more
        )
        keys = [result.fingerprints for result in step.results if result.fingerprints]
        if self._plan.target.updates and may_share(keys):
            raise SelfDeadlock("Two of the load's connections have the same key")
        finish_step(load, session, step, self._setup, self._emptied_by)
        if self._sync and load.record:
            self._sync.record(load.record.id)
        if self._hidden:
            self._hidden.reveal()
        return step

    def _choose_workers(self, barrier: CommitBarrier, obstacle: str | None) -> Workers:
        load, session, plan, wanted = self._load, self._session, self._plan, self._wanted
        if load.settings.parallel.dask_scheduler is not None:
            from ybload.loader.workers.dask.connect import connect_cluster

            if cluster := connect_cluster(
                session, plan, wanted, barrier, obstacle, load.dask_client, load.log, load.resources
            ):
                return cluster
        return ThreadWorkers(plan, wanted, choose_parallelism(plan, obstacle), session.cancel_token)
