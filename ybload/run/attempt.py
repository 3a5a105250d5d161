"""One try at a load, as its leading connection sees it."""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ybload.database.failures import DEADLOCK, LOCK_TIMEOUT, ConnectionLost, ServerError
from ybload.database.gate import Entangled, Gate
from ybload.database.outcome import Transaction
from ybload.database.session import Session
from ybload.errors import MismatchError, SourceError
from ybload.feed.steps import Steps
from ybload.history import files
from ybload.plan.parallelism import Parallelism, choose_parallelism
from ybload.plan.plan import Plan
from ybload.plan.spans import Spans
from ybload.run.commit import commit_nothing, commit_step
from ybload.run.crew import Crew
from ybload.run.dry import dry_run
from ybload.run.follower import Orders
from ybload.run.lane import Lane, Share
from ybload.run.load import Load
from ybload.run.prepare import (
    announce,
    no_such_table,
    open_table,
    prepare,
    reopen_table,
    rows_left,
    turn_across_steps,
)
from ybload.stop import Stop
from ybload.write.surround import ConstraintBroken, IndexRefused, Surround, run_statements

if TYPE_CHECKING:
    from ybload.cluster.crew import ClusterCrew

SLOT_SECONDS = 2.0


@dataclass
class Again(Exception):
    """The attempt has rolled back, and another can succeed."""

    reason: str
    one_connection: bool = False
    keep_indexes: bool = False
    check_early: bool = False


def attempt(load: Load, earlier: list[Again]) -> None:
    # A follower's failure ends this attempt, but not always the load.
    stop = Stop()
    with (
        load.stop.waking(lambda: stop.request(load.stop.cause or Exception())),
        _connect(load, stop, before=bool(earlier or load.record)) as session,
    ):
        _Attempt(load, session, earlier).run()


def _connect(load: Load, stop: Stop, *, before: bool) -> Session:
    """A connection that the load made `before` may take a moment to give up the role's last slot."""
    deadline = time.monotonic() + SLOT_SECONDS * before
    while True:
        try:
            return Session(load.endpoint, stop)
        except ConnectionLost:
            if time.monotonic() >= deadline:
                raise
            stop.sleep(0.05)


class _Attempt:
    def __init__(self, load: Load, session: Session, earlier: list[Again]) -> None:
        self._load, self._session, self._earlier = load, session, earlier
        self._write = load.settings.write
        self._cluster: ClusterCrew | None = None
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
        surround = Surround(
            session, load.log, created=oid is None, keep_indexes=keep_indexes, check_early=check_early
        )
        if not write.dryrun and not load.transactions:
            plan = self._open(plan, surround, before, wanted)
        lane = Lane(session, plan, load.tally, transaction.id, defer=surround.defers(plan))
        parallelism = self._parallelism(plan, wanted, transaction, created=oid is None)
        load.passed_checks()
        if write.dryrun:
            dry_run(load, plan, wanted, parallelism.threads)
            return
        if load.record:
            load.digests.start(plan.inputs)
        try:
            self._transfer(plan, wanted, parallelism, surround, transaction, lane)
        except IndexRefused as refusal:
            raise Again(f"{refusal}. Loading again with the indexes in place", keep_indexes=True) from None
        except ConstraintBroken:
            reason = "A deferred constraint is not met. Loading again to find the rows that break it"
            raise Again(reason, check_early=True) from None
        except (Entangled, ServerError) as error:
            # In a merge, our own connections may wait for each other for the whole of a long statement.
            ours = (DEADLOCK, LOCK_TIMEOUT) if plan.intent.keys else (DEADLOCK,)
            tangled = isinstance(error, Entangled) or error.code in ours
            if not tangled or parallelism.connections == 1 or load.finished:
                raise
            timed_out = isinstance(error, ServerError) and error.code == LOCK_TIMEOUT
            met = "may have waited for each other" if timed_out else "met on the same key or lock"
            raise Again(f"Two connections {met}. Loading again over one", one_connection=True) from None

    def _begin(self) -> Transaction:
        if self._write.dryrun:
            self._session.begin()
            return Transaction(0, "")
        transaction = Transaction.begin(self._session)
        self._load.transaction = transaction.id
        return transaction

    def _open(self, plan: Plan, surround: Surround, before: tuple[str, ...], wanted: Spans) -> Plan:
        surround.empty_table(plan)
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
        surround.drop_indexes(plan)
        return plan

    def _has_rows(self, plan: Plan) -> bool:
        table = plan.intent.table
        return "SELECT" in table.privileges and self._session.value(
            f"SELECT EXISTS (SELECT FROM {table.sql})"
        )

    def _parallelism(
        self, plan: Plan, wanted: Spans, transaction: Transaction, *, created: bool
    ) -> Parallelism:
        obstacle = "only one can see the new table" if created else None
        if any(each.one_connection for each in self._earlier):
            obstacle = "several would wait for each other"
        if self._load.settings.parallel.dask_scheduler is not None:
            from ybload.cluster.enlist import enlist

            self._cluster = enlist(self._load, self._session, plan, wanted, Gate(transaction.id), obstacle)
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
        wanted: Spans,
        parallelism: Parallelism,
        surround: Surround,
        transaction: Transaction,
        lane: Lane,
    ) -> None:
        load, session = self._load, self._session
        gate = Gate(transaction.id) if parallelism.connections > 1 else None
        with self._cluster or Crew(plan, wanted, parallelism, session.stop) as crew:
            if gate:
                gate.open(session)
                crew.recruit(
                    Orders(load.endpoint, plan, gate, load.record.id if load.record else None),
                    load.tally,
                    load.log,
                )
            steps = Steps(crew.chunks(), self._write)
            while True:
                lane.load(steps.next_step(), gate)
                followers = crew.shares(lambda: gate.check_free(session)) if gate else []
                load.tally.check()
                self._record_rivals(plan, lane, followers)
                stored = [share.extremes for share in (lane.share, *followers)]
                if steps.more:
                    surround.advance_sequences(plan, stored)
                else:
                    self._refuse_emptying()
                    surround.close(plan, stored)
                commit_step(load, session, plan, transaction, lane, followers, gate, last=not steps.more)
                if not steps.more:
                    return
                transaction = self._next_step(plan)
                lane = Lane(session, plan, load.tally, transaction.id)

    def _record_rivals(self, plan: Plan, lane: Lane, followers: list[Share]) -> None:
        tally = self._load.tally
        if lane.merge and tally.file and tally.counts.bad_rows and self._write.write_op != "delete":
            from ybload.run.rivals import record_rivals

            record_rivals(self._session, plan, lane.merge, followers, tally.file)

    def _refuse_emptying(self) -> None:
        if self._emptied_by and not self._write.allow_empty and not self._load.tally.counts.bytes_written:
            raise SourceError(
                f"The sources hold no rows to load, so {self._emptied_by} would empty the table",
                ["Give --allow-empty if that is meant."],
            )

    def _next_step(self, plan: Plan) -> Transaction:
        """The locks went with the last commit, so anything may have happened since."""
        load, session, table = self._load, self._session, plan.intent.table
        transaction = self._begin()
        if not reopen_table(load, session, table):
            raise MismatchError(f"Table {table.name} was altered between two of the load's transactions")
        if (
            load.record
            and load.settings.job.skip_loaded
            and files.latest_load(session, table.oid) != load.record.id
        ):
            raise Again("Another load has written to the table. Looking again at what is left to load")
        return transaction
