"""The end of a transaction: all that must be true before it commits."""

from collections.abc import Sequence

from ybload.errors import UnknownOutcome
from ybload.history.files import record_files
from ybload.loader.plan.plan import Plan
from ybload.loader.repair import repair
from ybload.loader.resume import how_to_finish, in_doubt
from ybload.loader.state import Load
from ybload.loader.workers.connection_loader import ConnectionLoader, TransactionResult
from ybload.postgres.barrier import CommitBarrier, FollowerLost
from ybload.postgres.session import Session
from ybload.postgres.transactions import Transaction, commit, lost_followers
from ybload.row_ranges import RowRanges

# How long a follower on a busy machine may take to report why its transaction ended.
EXPLAIN_SECONDS = 3.0


def commit_nothing(load: Load, session: Session, transaction: Transaction) -> None:
    load.passed_checks()
    cause = "Every source has been loaded before" if load.sources else "There is no source"
    load.log.info("nothing_to_load", f"{cause}, so the table is left as it is")
    if load.record:
        load.record.save(session, load.tally.counts, state="succeeded", progress=1)
        with load.cancel_token.committing(last=True), session.cancel_token.committing(last=True):
            commit(session, transaction)
    load.finished = True


def commit_step(
    load: Load,
    session: Session,
    plan: Plan,
    transaction: Transaction,
    connection_loader: ConnectionLoader,
    followers: Sequence[TransactionResult],
    barrier: CommitBarrier | None,
    *,
    last: bool,
) -> None:
    log, tally, table, number = load.log, load.tally, plan.target.table, load.transactions + 1
    assert tally.file
    shares = [connection_loader.share, *followers]
    ranges = RowRanges(row_range for share in shares for row_range in share.ranges)
    counts = tally.counts
    rows, where = counts.rows_loaded - tally.committed.rows_loaded, f"transaction #{number} for {table.name}"
    if last:
        log.info(
            "flushing", f"Flushing last {rows} rows (of {counts.rows_loaded} total) in {where}", rows=rows
        )
    session.run("SET CONSTRAINTS ALL IMMEDIATE")
    tally.file.flush(transaction.id)
    if load.record:
        with_rows = {index for share in shares for index in share.sources_with_rows}
        record_files(session, load.record.id, table.oid, load.sources_of(ranges), load.digests, with_rows)
        connection_loader.record(load.record.id, connection_loader.share.ranges)
    # After the digests, which read the sources too.
    load.check_sources(ranges)
    log.info("committing", f"Committing {rows} rows into {where} ...", rows=rows, transaction=number)
    if load.record:
        ending = {"state": "succeeded", "progress": 1.0} if last else {"progress": load.share}
        load.record.save(
            session, counts, bad_row_file=load.bad_row_file, first_bad_row=tally.first_bad_row, **ending
        )
        load.record.hand_over(session)
    # Nothing that could wait comes between seeing the followers at the gate and the commit.
    ids = [share.transaction for share in followers]
    if barrier:
        _await_followers(session, barrier, ids)
    with load.cancel_token.committing(last=last), session.cancel_token.committing(last=last):
        try:
            commit(session, transaction)
            tally.mark_committed(counts)
            load.transactions, load.finished = number, last
            load.committed |= ranges
            tally.file.outcome("committed")
            lost = lost_followers(session, ids)
        except UnknownOutcome as unknown:
            if not last:
                raise _step_in_doubt(load, unknown, ranges) from None
            raise in_doubt(load, unknown, {share.transaction: share.good for share in followers}) from None
        if lost:
            repair(load, plan, [share for share in followers if share.transaction in lost])
    log.info(
        "committed",
        f"Committed transaction #{number} after a total of {counts.bytes_written} bytes "
        f"and {counts.rows_loaded} good rows for {table.name}",
        transaction=number,
        bytes=counts.bytes_written,
        rows=counts.rows_loaded,
    )


def _await_followers(session: Session, barrier: CommitBarrier, ids: list[int]) -> None:
    try:
        while not barrier.all_waiting(session, ids):
            session.cancel_token.sleep(0.001)
    except FollowerLost:
        # The follower's own error ends this sleep. If it was a deadlock's victim, the load can start again.
        session.cancel_token.sleep(EXPLAIN_SECONDS)
        raise


def _step_in_doubt(load: Load, unknown: UnknownOutcome, step: RowRanges) -> UnknownOutcome:
    finish = how_to_finish(load, load.wanted - load.committed - step)
    without = " leave out --before-sql and" if load.settings.write.before_sql else ""
    return UnknownOutcome(unknown.message, [*unknown.details, f"If that step committed,{without} {finish}"])
