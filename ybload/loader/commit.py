"""Beginning and committing the leader's transaction. Its followers commit when it does."""

from ybload.errors import UnknownOutcome
from ybload.loader.context import LoadContext
from ybload.loader.finish import Step
from ybload.loader.repair import repair
from ybload.loader.resume import unknown_commit, unknown_step
from ybload.postgres.barrier import CommitBarrier, FollowerLost
from ybload.postgres.catalog import find_query
from ybload.postgres.session import Session
from ybload.postgres.transactions import Transaction, commit, lost_followers
from ybload.sql import table_name

# How long a follower on a busy machine may take to report why its transaction ended.
EXPLAIN_TIMEOUT = 3.0


def begin(load: LoadContext, session: Session) -> Transaction:
    if load.settings.write.dryrun:
        session.begin()
        return Transaction(0, "")
    if load.record:
        load.record.hold(session)
    session.read_ahead(find_query(table_name(load.settings.write.table)))
    transaction = Transaction.begin(session)
    load.commits.transaction = transaction.id
    return transaction


def commit_nothing(load: LoadContext, session: Session, transaction: Transaction) -> None:
    load.reporter.passed_checks()
    cause = "Every source has been loaded before" if load.sources else "There is no source"
    load.count_sources(0)
    if load.sources and load.settings.rows.where:
        cause = "No source that --where admits is left to load"
    load.log.info("nothing_to_load", f"{cause}, so the table is left as it is")
    if load.record:
        load.record.save(session, load.tally.counts, state="succeeded", progress=1, **_source_counts(load))
        if session.nested:
            _leave_to_owner(load, session)
        else:
            with load.cancel_token.committing(last=True), session.cancel_token.committing(last=True):
                commit(session, transaction)
    load.commits.finished = True


def commit_step(load: LoadContext, session: Session, transaction: Transaction, step: Step) -> None:
    log, tally, commits, table = load.log, load.tally, load.commits, step.plan.target.table
    assert tally.file
    number, counts, ranges = commits.count + 1, tally.counts, step.ranges
    rows = counts.rows_loaded - tally.committed.rows_loaded
    message = f"Committing {rows} rows into transaction #{number} for {table.name} ..."
    if not session.nested:
        log.info("committing", message, rows=rows, transaction=number)
    if load.record:
        ending = (
            {"state": "succeeded", "progress": 1.0}
            if step.last
            else {"progress": load.reporter.fraction_done}
        )
        load.record.hand_over(session)
        load.record.save(
            session,
            counts,
            bad_row_file=tally.path,
            first_bad_row=tally.first_bad_row,
            **ending,
            **_source_counts(load),
        )
    if session.nested:
        _leave_to_owner(load, session)
        if not load.job:
            log.info(
                "uncommitted", f"The {rows} rows are in the caller's transaction, which decides", rows=rows
            )
        return
    # Nothing that could wait comes between seeing the followers at the barrier and the commit.
    ids = [result.transaction for result in step.followers]
    if step.barrier:
        _await_followers(session, step.barrier, ids)
    with load.cancel_token.committing(last=step.last), session.cancel_token.committing(last=step.last):
        try:
            commit(session, transaction)
            tally.mark_committed(counts)
            commits.count, commits.finished = number, step.last
            commits.rows |= ranges
            tally.file.outcome("committed")
            lost = lost_followers(session, ids)
        except UnknownOutcome as unknown:
            if not step.last:
                raise unknown_step(load, unknown, ranges) from None
            pending = {result.transaction: result.good for result in step.followers}
            raise unknown_commit(load, unknown, pending) from None
        if lost:
            repair(load, step.plan, [result for result in step.followers if result.transaction in lost])
    log.info(
        "committed",
        f"Committed transaction #{number} after a total of {counts.bytes_written} bytes "
        f"and {counts.rows_loaded} good rows for {table.name}",
        transaction=number,
        bytes=counts.bytes_written,
        rows=counts.rows_loaded,
    )


def _leave_to_owner(load: LoadContext, session: Session) -> None:
    """Release the load's savepoint. The `.bad` file's outcome is left open until the owner commits."""
    if load.job:
        session.commit()
    else:
        with load.cancel_token.committing(last=True), session.cancel_token.committing(last=True):
            session.commit()
        load.tally.mark_committed(load.tally.counts)
    load.commits.finished = True


def _source_counts(load: LoadContext) -> dict[str, int]:
    return {"sources_read": load.reporter.sources_read, "sources_skipped": load.reporter.sources_skipped}


def _await_followers(session: Session, barrier: CommitBarrier, ids: list[int]) -> None:
    try:
        while not barrier.all_waiting(session, ids):
            session.cancel_token.sleep(0.001)
    except FollowerLost:
        # The follower's own error ends this sleep. If it was a deadlock's victim, the load can start again.
        session.cancel_token.sleep(EXPLAIN_TIMEOUT)
        raise
