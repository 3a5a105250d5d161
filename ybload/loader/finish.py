"""All that a transaction does between its last row and its commit, in order."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from ybload.errors import DatabaseError, SourceError
from ybload.history.files import record_files
from ybload.history.row_filters import record_filter
from ybload.history.syncs import note_cascades, note_other_load
from ybload.loader.context import LoadContext
from ybload.loader.plan.plan import Plan
from ybload.loader.retry import Precaution, RetryLoad
from ybload.loader.workers.connection_loader import ConnectionLoader
from ybload.loader.workers.protocol import TransactionResult
from ybload.loader.write.table_setup import TableSetup, run_statements
from ybload.postgres.barrier import CommitBarrier
from ybload.postgres.errors import ConnectionLost
from ybload.postgres.session import Session
from ybload.postgres.transactions import savepoint_id
from ybload.row_ranges import RowRanges


class Step(NamedTuple):
    """The uncommitted rows of one step, on the leader and its followers. Most loads are a single step."""

    plan: Plan
    leader: ConnectionLoader
    followers: Sequence[TransactionResult]
    barrier: CommitBarrier | None
    last: bool

    @property
    def results(self) -> list[TransactionResult]:
        return [self.leader.result, *self.followers]

    @property
    def ranges(self) -> RowRanges:
        return RowRanges(row_range for result in self.results for row_range in result.ranges)


def finish_step(
    load: LoadContext, session: Session, step: Step, setup: TableSetup, emptied_by: str | None
) -> None:
    """Check the rows, finish the table and write history. `emptied_by` is the option that emptied it."""
    plan, leader, tally, write = step.plan, step.leader, load.tally, load.settings.write
    table, counts = plan.target.table, tally.counts
    assert tally.file
    tally.check()
    setup.confirm_partitions(step.last)
    if leader.merge and counts.bad_rows:
        from ybload.loader.rivals import record_keys

        first = not tally.committed.bad_rows
        record_keys(session, plan, leader.merge, step.followers, tally.file, first=first)

    after_sql = write.after_sql if step.last and not load.job else ()
    if step.last:
        if emptied_by and not write.allow_empty and not counts.bytes_written:
            cause = "No row meets --where" if plan.target.where else "The sources hold no rows to load"
            raise SourceError(
                f"{cause}, so {emptied_by} would empty the table",
                ["Give --allow-empty if that is meant."],
            )
        constraints_hold = setup.check_deferred(plan)
        setup.build_indexes(plan)
        if not constraints_hold:
            _satisfy_constraints(session, after_sql)
            after_sql = ()
    # A sequence never rolls back, so it moves after every check that can come first. --after-sql may use it.
    extremes = [result.extremes for result in step.results]
    if after_sql:
        load.check_sources(step.ranges)
        setup.advance_sequences(plan, extremes)
        run_statements(session, "--after-sql", after_sql)
    # A job runs --after-sql later, and that may be meant to satisfy the constraint.
    if not (load.job and write.after_sql) and session.finds_deferred():
        raise _checking_early()
    if step.last:
        setup.analyse(plan)
        rows = counts.rows_loaded - tally.committed.rows_loaded
        where = f"transaction #{load.commits.count + 1} for {table.name}"
        message = f"Flushing last {rows} rows (of {counts.rows_loaded} total) in {where}"
        load.log.info("flushing", message, rows=rows)
    session.check_constraints()

    if session.nested and counts.bad_rows:
        load.commits.transaction = savepoint_id(session)
    if counts.bad_rows:
        from ybload.loader.plan.notation_scan import shown_mark

        tally.file.note_marks(partial(shown_mark, plan, session.cancel_token.check))
    tally.file.flush(load.commits.transaction)
    if load.record:
        with_rows = {index for result in step.results for index in result.sources_with_rows}
        note = "" if load.settings.cron.sync else note_other_load(table, bad_rows=load.reloads)
        sources = load.sources_of(step.ranges)
        record_files(session, load.record.id, table.oid, sources, load.digests, with_rows, also=note)
        # Version 1 of the history schema has no syncs.
        if (table.referenced_by or table.kind == "v") and load.record.version > 1:
            deleted, updated = bool(counts.rows_deleted), counts.rows_updated > counts.rows_unchanged
            # A view may rename the keys.
            keys = [] if table.kind == "v" else plan.target.keys
            note_cascades(session, table.oid, keys, deleted=deleted, updated=updated)
        record_filter(session, load.record.id, load.sources_of(step.ranges).values(), plan.target.row_filter)
        leader.record(load.record.id, leader.result.ranges)
    # This comes after the digests, which read the sources too.
    load.check_sources(step.ranges)
    if not after_sql:
        setup.advance_sequences(plan, extremes)


def _satisfy_constraints(session: Session, after_sql: Sequence[str]) -> None:
    """The rows break a deferred constraint, which --after-sql may be meant to put right."""
    try:
        run_statements(session, "--after-sql", after_sql)
        session.check_constraints()
    except ConnectionLost:
        raise
    except DatabaseError:
        raise _checking_early() from None


def _checking_early() -> RetryLoad:
    reason = "A deferred constraint is not met. Loading again to find the rows that break it"
    return RetryLoad(reason, Precaution.CHECK_CONSTRAINTS_EARLY)
