"""One try at a load, as its leading connection sees it."""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ybload.cancel import CancelToken
from ybload.errors import MismatchError, SourceError
from ybload.history import files
from ybload.loader.commit import commit_nothing, commit_step
from ybload.loader.dry_run import dry_run
from ybload.loader.pipeline.steps import TransactionSplitter
from ybload.loader.plan.parallelism import Parallelism, choose_parallelism
from ybload.loader.plan.plan import Plan
from ybload.loader.prepare import (
    announce,
    no_such_table,
    open_table,
    prepare,
    reopen_table,
    rows_left,
    turn_across_steps,
)
from ybload.loader.state import Load
from ybload.loader.workers.connection_loader import ConnectionLoader, TransactionResult
from ybload.loader.workers.follower import FollowerConfig
from ybload.loader.workers.threads import ThreadWorkers
from ybload.loader.write.table_setup import ConstraintBroken, IndexRefused, TableSetup, run_statements
from ybload.postgres.barrier import CommitBarrier, SelfDeadlock
from ybload.postgres.errors import DEADLOCK, LOCK_TIMEOUT, ConnectionLost, ServerError
from ybload.postgres.session import Session
from ybload.postgres.transactions import Transaction
from ybload.row_ranges import RowRanges

if TYPE_CHECKING:
    from ybload.loader.workers.dask.workers import DaskWorkers

SLOT_SECONDS = 2.0


@dataclass
class RetryLoad(Exception):
    """The attempt has rolled back, and another can succeed."""

    reason: str
    one_connection: bool = False
    keep_indexes: bool = False
    check_early: bool = False


def attempt(load: Load, earlier: list[RetryLoad]) -> None:
    # A follower's failure ends this attempt, but not always the load.
    cancel_token = CancelToken()
    with (
        load.cancel_token.waking(lambda: cancel_token.request(load.cancel_token.cause or Exception())),
        _connect(load, cancel_token, before=bool(earlier or load.record)) as session,
    ):
        _Attempt(load, session, earlier).run()


def _connect(load: Load, cancel_token: CancelToken, *, before: bool) -> Session:
    """A connection that the load made `before` may take a moment to give up the role's last slot."""
    deadline = time.monotonic() + SLOT_SECONDS * before
    while True:
        try:
            return Session(load.endpoint, cancel_token)
        except ConnectionLost:
            if time.monotonic() >= deadline:
                raise
            cancel_token.sleep(0.05)


class _Attempt:
    def __init__(self, load: Load, session: Session, earlier: list[RetryLoad]) -> None:
        self._load, self._session, self._earlier = load, session, earlier
        self._write = load.settings.write
        self._cluster: DaskWorkers | None = None
        self._emptied_by = "--truncate-before-insert" if self._write.truncate_before_insert else None

    def run(self) -> None:
        if self._load.record:
            self._load.record.hand_over(self._session)
        transaction = self._begin()
        with turn_across_steps(self._load, self._session):
            self._run(transaction)

    def _run(self, transaction: Transaction) -> None:
        load, session, write = self._load, self._session, self._write
        before = () if load.transactions or write.dryrun else write.before_sql
        oid = open_table(load, session)
        if oid is None and before and load.wanted and not write.create_table:
            # It may be what makes the table.
            run_statements(session, "--before-sql", before)
            before, oid = (), open_table(load, session)
        if oid is None and not write.create_table and (load.wanted or not before):
            raise no_such_table(session, load.settings)
        wanted = rows_left(load, session, oid, load.wanted - load.committed)
        if not wanted:
            commit_nothing(load, session, transaction)
            return
        plan = prepare(load, session, oid, wanted)
        if not load.checked:
            announce(load, plan)
        keep_indexes = any(each.keep_indexes for each in self._earlier)
        check_early = any(again.check_early for again in self._earlier)
        table_setup = TableSetup(
            session, load.log, created=oid is None, keep_indexes=keep_indexes, check_early=check_early
        )
        if not write.dryrun and not load.transactions:
            plan = self._open(plan, table_setup, before, wanted)
        connection_loader = ConnectionLoader(
            session, plan, load.tally, transaction.id, defer=table_setup.defers(plan)
        )
        parallelism = self._parallelism(plan, wanted, transaction, created=oid is None)
        load.passed_checks()
        if write.dryrun:
            dry_run(load, plan, wanted, parallelism.threads)
            return
        if load.record:
            load.digests.start(plan.inputs)
        try:
            self._transfer(plan, wanted, parallelism, table_setup, transaction, connection_loader)
        except IndexRefused as refusal:
            raise RetryLoad(
                f"{refusal}. Loading again with the indexes in place", keep_indexes=True
            ) from None
        except ConstraintBroken:
            reason = "A deferred constraint is not met. Loading again to find the rows that break it"
            raise RetryLoad(reason, check_early=True) from None
        except (SelfDeadlock, ServerError) as error:
            # In a merge, our own connections may wait for each other for the whole of a long statement.
            ours = (DEADLOCK, LOCK_TIMEOUT) if plan.target.keys else (DEADLOCK,)
            tangled = isinstance(error, SelfDeadlock) or error.code in ours
            if not tangled or parallelism.connections == 1 or load.finished:
                raise
            timed_out = isinstance(error, ServerError) and error.code == LOCK_TIMEOUT
            met = "may have waited for each other" if timed_out else "met on the same key or lock"
            raise RetryLoad(f"Two connections {met}. Loading again over one", one_connection=True) from None

    def _begin(self) -> Transaction:
        if self._write.dryrun:
            self._session.begin()
            return Transaction(0, "")
        transaction = Transaction.begin(self._session)
        self._load.transaction = transaction.id
        return transaction

    def _open(self, plan: Plan, table_setup: TableSetup, before: tuple[str, ...], wanted: RowRanges) -> Plan:
        table_setup.empty_table(plan)
        if before:
            had_rows = self._has_rows(plan)
            run_statements(self._session, "--before-sql", before)
            # It may have altered the table, and binary COPY must never meet a type that it does not expect.
            oid = open_table(self._load, self._session)
            if oid is None:
                raise no_such_table(self._session, self._load.settings)
            plan = prepare(self._load, self._session, oid, wanted)
            if had_rows and not self._has_rows(plan):
                self._emptied_by = "--before-sql"
        table_setup.drop_indexes(plan)
        return plan

    def _has_rows(self, plan: Plan) -> bool:
        table = plan.target.table
        return "SELECT" in table.privileges and self._session.value(
            f"SELECT EXISTS (SELECT FROM {table.sql})"
        )

    def _parallelism(
        self, plan: Plan, wanted: RowRanges, transaction: Transaction, *, created: bool
    ) -> Parallelism:
        obstacle = "only one can see the new table" if created else None
        if any(each.one_connection for each in self._earlier):
            obstacle = "several would wait for each other"
        if self._load.settings.parallel.dask_scheduler is not None:
            from ybload.loader.workers.dask.connect import connect_cluster

            self._cluster = connect_cluster(
                self._load, self._session, plan, wanted, CommitBarrier(transaction.id), obstacle
            )
        chosen = self._cluster.parallelism if self._cluster else choose_parallelism(plan, obstacle)
        if not self._write.dryrun:
            why = f", because {chosen.why_one}" if chosen.why_one else ""
            self._load.log.info(
                "parallelism",
                f"Loading with {chosen.threads} thread(s) and {chosen.connections} connection(s){why}",
                threads=chosen.threads,
                connections=chosen.connections,
                reason=chosen.why_one,
            )
        return chosen

    def _transfer(
        self,
        plan: Plan,
        wanted: RowRanges,
        parallelism: Parallelism,
        table_setup: TableSetup,
        transaction: Transaction,
        connection_loader: ConnectionLoader,
    ) -> None:
        load, session = self._load, self._session
        barrier = CommitBarrier(transaction.id) if parallelism.connections > 1 else None
        with self._cluster or ThreadWorkers(plan, wanted, parallelism, session.cancel_token) as crew:
            if barrier:
                barrier.open(session)
                crew.start_followers(
                    FollowerConfig(load.endpoint, plan, barrier, load.record.id if load.record else None),
                    load.tally,
                    load.log,
                )
            steps = TransactionSplitter(crew.chunks(), self._write)
            while True:
                connection_loader.load(steps.next_step(), barrier)
                followers = crew.shares(lambda: barrier.check_free(session)) if barrier else []
                load.tally.check()
                self._record_rivals(plan, connection_loader, followers)
                stored = [share.extremes for share in (connection_loader.share, *followers)]
                if steps.more:
                    table_setup.advance_sequences(plan, stored)
                else:
                    self._refuse_emptying()
                    table_setup.close(plan, stored)
                commit_step(
                    load,
                    session,
                    plan,
                    transaction,
                    connection_loader,
                    followers,
                    barrier,
                    last=not steps.more,
                )
                if not steps.more:
                    return
                transaction = self._next_step(plan)
                connection_loader = ConnectionLoader(session, plan, load.tally, transaction.id)

    def _record_rivals(
        self, plan: Plan, connection_loader: ConnectionLoader, followers: list[TransactionResult]
    ) -> None:
        tally = self._load.tally
        if (
            connection_loader.merge
            and tally.file
            and tally.counts.bad_rows
            and self._write.write_op != "delete"
        ):
            from ybload.loader.rivals import record_rivals

            record_rivals(self._session, plan, connection_loader.merge, followers, tally.file)

    def _refuse_emptying(self) -> None:
        if self._emptied_by and not self._write.allow_empty and not self._load.tally.counts.bytes_written:
            raise SourceError(
                f"The sources hold no rows to load, so {self._emptied_by} would empty the table",
                ["Give --allow-empty if that is meant."],
            )

    def _next_step(self, plan: Plan) -> Transaction:
        """The locks went with the last commit, so anything may have happened since."""
        load, session, table = self._load, self._session, plan.target.table
        transaction = self._begin()
        if not reopen_table(load, session, table):
            raise MismatchError(f"Table {table.name} was altered between two of the load's transactions")
        if (
            load.record
            and load.settings.job.skip_loaded
            and files.latest_load(session, table.oid) != load.record.id
        ):
            raise RetryLoad("Another load has written to the table. Looking again at what is left to load")
        return transaction
